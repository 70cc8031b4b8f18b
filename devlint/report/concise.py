"""One line for each finding: `path:line:col: CODE message`."""

from __future__ import annotations

from collections.abc import Sequence

from devlint.report.finding import Finding
from devlint.report.style import SEVERITY_COLORS, Style, where
from devlint.text import harmless


def render(findings: Sequence[Finding], style: Style) -> str:
    lines = []
    for finding in findings:
        code = style.paint(finding.code, SEVERITY_COLORS[finding.severity])
        mark = f" [{style.paint('*', 'cyan')}]" if style.would_fix(finding) else ""
        lines.append(f"{style.paint(where(finding.place))}: {code}{mark} {harmless(finding.message)}\n")
    return "".join(lines)
