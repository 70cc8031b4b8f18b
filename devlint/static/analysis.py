"""Run the abstract interpreter over one file, and let every rule judge what it saw."""

from __future__ import annotations

from devlint.static.checks import CHECKS
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Analysis, Diagnostic, Site, Sources
from devlint.static.flow import entries
from devlint.static.flow.conditions import TRUE, TooComplexError
from devlint.static.flow.heap import Unit
from devlint.static.flow.machine import Machine


def analyse(path: str, sources: Sources) -> Analysis:
    """Check the file at this absolute path. The result depends on it and on what it imports, and on nothing else."""
    module = sources.module(path)
    if module is None or not module.body:
        return Analysis((), ())
    machine = Machine(Unit(path, module, lazy=False), sources)
    entries.run_file(machine)
    machine.guard = TRUE
    run = Run(machine)
    # One finding for each mistake: the first place that shows it, or the first that shows it to be an error.
    found: dict[tuple[str, Site], Diagnostic] = {}
    for check in CHECKS:
        machine.logic.renew_budget()
        try:
            for diagnostic in filter(None, check(run)):
                earlier = found.setdefault((diagnostic.code, diagnostic.cause), diagnostic)
                if earlier.severity == "warning" and diagnostic.severity == "error":
                    found[diagnostic.code, diagnostic.cause] = diagnostic
        except TooComplexError:
            machine.note(Site(path, module.body[0].id), "this file's conditions are too complex for some of the rules")
    return Analysis(tuple(found.values()), machine.labels())
