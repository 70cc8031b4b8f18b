"""Run the abstract interpreter over one file, and let every rule judge what it saw."""

from __future__ import annotations

from devlint.static import entries
from devlint.static.checks import CHECKS
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Analysis, Diagnostic, GpuDefault, Label, Site, Sources
from devlint.static.interpreter.conditions import TooComplexError
from devlint.static.interpreter.heap import Unit
from devlint.static.interpreter.machine import Machine, Program
from devlint.static.interpreter.values import Value
from devlint.static.models.domain import DEVICES
from devlint.static.models.pytorch import reveal
from devlint.static.trace.events import GpuMadeDefault

# Two tensors made without a device are two mistakes, even where they fail together.
_EACH_NEEDS_ITS_FIX = frozenset(["DVL012"])


def analyse(path: str, sources: Sources, given: GpuDefault = "", *, with_devices: bool = False) -> Analysis:
    """Check the file at this absolute path. The result depends on it and on what it imports, and on nothing else.

    `given` says that other files have set the default device: before this one is imported, or before it is used.
    """
    module = sources.module(path)
    if module is None or not module.body:
        return Analysis((), ())
    program = Program(Unit(path, module, lazy=False), sources, DEVICES)
    devices: dict[Site, set[str]] = {}

    def observe(m: Machine, site: Site, value: Value) -> None:
        if site.path == path and (names := reveal.places(m, value)):
            devices.setdefault(site, set()).update(names)

    program.observer = observe if with_devices else None
    entries.run_file(program, given)
    run = Run(path, program.events, program.logic)
    found: list[Diagnostic] = []
    for check in CHECKS:
        program.logic.renew_budget()
        try:
            found += filter(None, check(run))
        except TooComplexError:
            start = Site(path, module.body[0].id)
            program.gave_up.setdefault(start, "this file's conditions are too complex for some of the rules")
    program.logic.discard()
    by_site = tuple((site, tuple(sorted(names))) for site, names in sorted(devices.items()))
    gave_up = tuple(Label(site, message) for site, message in sorted(program.gave_up.items()))
    notes = {*program.notes, *(Label(site, why) for site, (_, why) in program.unfollowed.items())}
    unfollowed = tuple(kind for kind, _ in program.unfollowed.values())
    whens = {event.when for event in run.events(GpuMadeDefault)}
    default: GpuDefault = "on import" if "on import" in whens else "when run" if whens else ""
    return Analysis(_one_for_each_mistake(found), tuple(sorted(notes)), gave_up, unfollowed, default, by_site)


def _one_for_each_mistake(found: list[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Keep the first place that shows a cause, and the first cause at a place. Errors come before warnings."""
    seen: set[tuple[str, str, Site]] = set()
    kept = []
    for diagnostic in sorted(found, key=lambda diagnostic: diagnostic.severity != "error"):
        keys = {(diagnostic.code, "cause", diagnostic.cause), (diagnostic.code, "place", diagnostic.primary.site)}
        if diagnostic.code in _EACH_NEEDS_ITS_FIX:
            keys = {(diagnostic.code, "cause", diagnostic.cause)}
        if seen.isdisjoint(keys):
            kept.append(diagnostic)
        seen |= keys
    return tuple(kept)
