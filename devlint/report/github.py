"""GitHub Actions workflow commands, which become annotations on a pull request."""

from __future__ import annotations

from collections.abc import Sequence

from devlint.report.finding import Finding
from devlint.report.style import Style, explanation, relative, where
from devlint.text import harmless

_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


def render(findings: Sequence[Finding], style: Style) -> str:
    return "".join(map(_command, findings))


def _command(finding: Finding) -> str:
    place = finding.place
    properties: dict[str, object] = {"title": f"devlint ({finding.code})", "file": relative(place.path)}
    if not place.cell:  # A cell's rows are not rows of the file.
        properties |= {"line": place.row, "col": place.column, "endLine": place.end_row}
        if place.row == place.end_row:  # GitHub takes no range of columns over several lines.
            properties["endColumn"] = place.end_column
    listed = ",".join(f"{key}={harmless(str(value).translate(_PROPERTY))}" for key, value in properties.items())
    message = "\n".join([f"{where(place)}: {finding.code} {harmless(finding.message)}", *explanation(finding)])
    return f"::{finding.severity} {listed}::{message.translate(_DATA)}\n"
