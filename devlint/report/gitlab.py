"""GitLab's Code Quality report."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

from devlint.report.finding import Finding
from devlint.report.json import document
from devlint.report.style import Style, explanation, relative

_SEVERITIES = {"error": "major", "warning": "minor"}


def render(findings: Sequence[Finding], style: Style) -> str:
    return document([_issue(*pair) for pair in zip(findings, fingerprints(findings), strict=True)])


def fingerprints(findings: Sequence[Finding]) -> Iterator[str]:
    """Unique, and the same after lines are added above, so that a server can follow a finding between commits."""
    seen = Counter[str]()
    for finding in findings:
        key = ascii((relative(finding.place.path), finding.code, [line.strip() for line in finding.place.lines]))
        seen[key] += 1
        yield hashlib.sha256(f"{key}{seen[key]}".encode()).hexdigest()[:32]


def _issue(finding: Finding, fingerprint: str) -> dict[str, object]:
    place = finding.place
    begin, end = {"line": place.row, "column": place.column}, {"line": place.end_row, "column": place.end_column}
    if place.cell:  # A cell's rows are not rows of the file.
        begin = end = {"line": 1, "column": 1}
    in_cell = f" (cell {place.cell}, line {place.row})" if place.cell else ""
    return {
        "check_name": finding.code,
        "description": f"{finding.code}: {finding.message}{in_cell}",
        "content": {"body": "\n".join(explanation(finding))},
        "severity": _SEVERITIES[finding.severity],
        "fingerprint": fingerprint,
        "location": {"path": relative(place.path), "positions": {"begin": begin, "end": end}},
    }
