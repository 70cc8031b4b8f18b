"""What checking one file gives. It holds every rule's findings, so it stays valid whatever the settings are."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from devlint.report.finding import Edit, Finding, Fix, Place, Related
from devlint.static.driver.disk import Dependencies


class Unused(NamedTuple):
    """One code in a suppression comment, which silences nothing in its own file."""

    offset: int
    code: str  # Empty for a comment that names no rule.
    finding: Finding


class FileResult(NamedTuple):
    path: str
    read: Dependencies
    findings: tuple[Finding, ...] = ()  # Less the suppressed ones.
    unused: tuple[Unused, ...] = ()
    used_elsewhere: tuple[tuple[str, int], ...] = ()  # The suppressions in other files that silenced a finding here.
    notes: tuple[Related, ...] | None = None  # None unless they were asked for: placing them takes time.
    unchecked: tuple[Related, ...] = ()  # Code that was passed over or given up on, and why.
    failure: str = ""  # An internal error.


def failed(path: str, failure: str) -> FileResult:
    return FileResult(path, Dependencies({}, {}, {}), notes=(), failure=failure)


def dump(result: FileResult) -> bytes:
    return json.dumps(result, separators=(",", ":")).encode()


def load(data: bytes) -> FileResult:
    path, read, findings, unused, used_elsewhere, notes, unchecked, failure = json.loads(data)
    return FileResult(
        path,
        Dependencies(*read),
        tuple(map(_finding, findings)),
        tuple(Unused(offset, code, _finding(finding)) for offset, code, finding in unused),
        tuple(map(tuple, used_elsewhere)),
        None if notes is None else _related(notes),
        _related(unchecked),
        failure,
    )


def _place(fields: Any) -> Place:
    return Place._make([*fields[:-1], tuple(fields[-1])])


def _related(items: Any) -> tuple[Related, ...]:
    return tuple(Related(_place(place), message) for place, message in items)


def _finding(fields: Any) -> Finding:
    code, severity, message, place, label, related, advice, cause, fix, scope = fields
    if fix is not None:
        fix = Fix(fix[0], fix[1], tuple(Edit(_place(at), content) for at, content in fix[2]), tuple(fix[3]))
    return Finding(
        code, severity, message, _place(place), label, _related(related), advice, cause and _place(cause), fix, scope
    )
