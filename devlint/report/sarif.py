"""SARIF 2.1.0, for code scanning services."""

from __future__ import annotations

import os
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from devlint import __version__
from devlint.knowledge import catalog
from devlint.report.finding import Finding, Fix, Place
from devlint.report.gitlab import fingerprints
from devlint.report.json import document
from devlint.report.style import Style, relative

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def render(findings: Sequence[Finding], style: Style) -> str:
    codes = sorted({finding.code for finding in findings})
    notifications = [{"level": "warning", "message": {"text": warning}} for warning in style.unchecked]
    run = {
        "tool": {"driver": {"name": "devlint", "version": __version__, "rules": [_rule(code) for code in codes]}},
        "invocations": [{"executionSuccessful": style.is_complete, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": [
            _result(finding, codes.index(finding.code), fingerprint)
            for finding, fingerprint in zip(findings, fingerprints(findings), strict=True)
        ],
    }
    return document({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(code: str) -> dict[str, object]:
    rule = catalog.rules()[code]
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": rule.summary},
        "help": {"text": rule.page, "markdown": rule.page},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: Finding, rule_index: int, fingerprint: str) -> dict[str, object]:
    result: dict[str, object] = {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": finding.message + (f"\nhelp: {finding.help}" if finding.help else "")},
        "locations": [_location(finding.place, finding.label)],
        "relatedLocations": [
            {"id": index, **_location(related.place, related.message)}
            for index, related in enumerate(finding.related, 1)
        ],
        "partialFingerprints": {"devlint/v1": fingerprint},
    }
    if finding.fix and not finding.fix.edits[0].place.cell:
        result["fixes"] = [_fix(finding.fix)]
    return result


def _location(place: Place, message: str) -> dict[str, object]:
    physical: dict[str, object] = {"artifactLocation": _artifact(place.path), "region": _region(place)}
    location: dict[str, object] = {"physicalLocation": physical}
    if place.cell:  # A cell's rows are not rows of the file.
        physical["region"] = {"startLine": 1}
        location["properties"] = {"cell": place.cell, "region": _region(place)}
        message = f"cell {place.cell}, line {place.row}{': ' if message else ''}{message}"
    return location | ({"message": {"text": message}} if message else {})


def _artifact(path: str) -> dict[str, str]:
    name = relative(path)
    return {"uri": Path(path).as_uri() if os.path.isabs(name) else urllib.parse.quote(os.fsencode(name))}


def _region(place: Place) -> dict[str, int]:
    return {
        "startLine": place.row,
        "startColumn": place.column,
        "endLine": place.end_row,
        "endColumn": place.end_column,
    }


def _fix(fix: Fix) -> dict[str, object]:
    replacements = [
        {"deletedRegion": _region(edit.place), "insertedContent": {"text": edit.content}} for edit in fix.edits
    ]
    return {
        "description": {"text": fix.message},
        "artifactChanges": [{"artifactLocation": _artifact(fix.path), "replacements": replacements}],
        "properties": {"applicability": "safe" if fix.safe else "unsafe"},
    }
