"""Code that only ever runs with a GPU as the default device, since every program that imports it makes it so.

A file's own result, which is cached, never depends on its importers. They only decide whether a second result counts.
"""

from __future__ import annotations

import contextlib
import re

from devlint.report.finding import Finding
from devlint.static.diagnostic import GpuDefault
from devlint.static.driver.checker import Checker
from devlint.static.driver.importers import Importers
from devlint.static.source.file import Unreadable

_MAIN_TEST = re.compile(rb"""^if\b.*\b__name__\b""", re.MULTILINE)


def under_their_default_device(findings: list[Finding], importers: Importers, checker: Checker) -> list[Finding]:
    """Less those that are gone once the file is checked with the default device that its entry points set."""
    paths = sorted({finding.place.path for finding in findings if finding.cause and finding.place.path.endswith(".py")})
    defaults = {path: gpu_default(path, importers, checker) for path in paths}
    kept = {
        (finding.code, finding.place)
        for path, default in defaults.items()
        if default
        for finding in checker.given(default).results([path])[0].findings
    }
    return [
        one for one in findings if not (one.cause and defaults.get(one.place.path)) or (one.code, one.place) in kept
    ]


def gpu_default(path: str, importers: Importers, checker: Checker) -> GpuDefault:
    if not (suspects := importers.naming_default_device(path)):
        return ""
    users = importers.all_of([path])
    programs = [one for one in (path, *users) if not importers.is_imported(one) or _is_script(one, checker)]
    # The search by text spares checking the importers in nearly every project.
    if not programs or not {*suspects, *importers.all_of(suspects)}.issuperset(programs):
        return ""
    setters = [one.path for one in checker.results(suspects) if one.gpu_default == "on import" and one.path != path]
    rest = sorted(set(programs) - set(importers.all_of(setters)) - set(setters))
    if path in rest:
        return ""  # Its own check has seen what it sets, and when.
    if not all(result.gpu_default for result in checker.results(rest)):
        return ""
    # A program's imports run before its own first line, so what they make at once is still on the CPU.
    return "on import" if not rest and set(programs).isdisjoint(setters) else "when run"


def _is_script(path: str, checker: Checker) -> bool:
    with contextlib.suppress(Unreadable):
        return _MAIN_TEST.search(checker.disk.read(path)) is not None
    return False
