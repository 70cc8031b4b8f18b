"""A JSON list, with ruff's keys and `related`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from devlint.report.finding import Finding, Fix, Place
from devlint.report.style import Style, relative, rule_name
from devlint.text import escape

_SURROGATE = re.compile("[\ud800-\udfff]")


def render(findings: Sequence[Finding], style: Style) -> str:
    return document([_finding(finding) for finding in findings])


def document(value: object) -> str:
    """Pure ASCII, and without the "##[" that a GitHub runner would take for a command."""
    # Strict parsers reject half a character, which is how Python holds a byte of a name that it cannot decode.
    whole = _SURROGATE.sub(lambda found: "\\" + escape(found), json.dumps(value, ensure_ascii=False))
    return json.dumps(json.loads(whole), indent=2).replace("##[", "##\\u005b") + "\n"


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "code": finding.code,
        "name": rule_name(finding.code),
        "severity": finding.severity,
        "message": finding.message,
        **_place(finding.place),
        "related": [{**_place(related.place), "message": related.message} for related in finding.related],
        "help": finding.help or None,
        "fix": finding.fix and _fix(finding.fix),
    }


def _place(place: Place) -> dict[str, object]:
    return {
        "filename": relative(place.path),
        "cell": place.cell or None,
        "location": {"row": place.row, "column": place.column},
        "end_location": {"row": place.end_row, "column": place.end_column},
    }


def _fix(fix: Fix) -> dict[str, object]:
    return {
        "applicability": "safe" if fix.safe else "unsafe",
        "message": fix.message,
        "edits": [{"content": edit.content, **_place(edit.place)} for edit in fix.edits],
    }
