"""What checking one file gives. It holds every rule's findings, so it stays valid whatever the settings are."""

from __future__ import annotations

from typing import NamedTuple

from devlint.report.finding import Edit, Finding, Fix, Place, Related
from devlint.static.diagnostic import GpuDefault
from devlint.static.driver.codec import Codec
from devlint.static.driver.disk import Dependencies, nothing_read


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
    unfollowed_calls: int = 0
    unfollowed_models: int = 0
    unread_imports: tuple[Related, ...] = ()  # The project's files that it needed and that cannot be parsed, and why.
    gpu_default: GpuDefault = ""
    # The dependencies of the shared indexes that were made for it, by their digest. They are not cached with it.
    new_shared: tuple[tuple[str, Dependencies], ...] = ()
    failure: str = ""  # An internal error.


def failed(path: str, failure: str) -> FileResult:
    return FileResult(path, nothing_read(), notes=(), failure=failure)


RESULTS = Codec([FileResult, Dependencies, Unused, Finding, Place, Related, Fix, Edit])
