"""What the report says of the user's lines: those that never ran, and those that wait for a GPU."""

from __future__ import annotations

import collections
import os

from devlint.live import frames
from devlint.live.frames import Place
from devlint.rehearse.phases import listed
from devlint.rehearse.runs import Runs, Section
from devlint.reporting.placing import placing_lines_by_file
from devlint.text import counted


def never_ran(runs: Runs) -> Section:
    ran: dict[str, set[int]] = collections.defaultdict(set)
    for filename, line in runs.notes("ran").values():
        if frames.author(filename) == "user":
            ran[os.path.abspath(filename)].add(line)
    program = runs.request.options.program
    imported = {program, *ran, *(file for files in runs.notes("files").values() for file in files)}
    # The nearer a file is to what did run, the likelier its lines are to run in the real job.
    paths = sorted(imported, key=lambda path: (path != program, path not in ran, path))
    lines = [each for path in paths if path.lower().endswith((".py", ".ipynb")) for each in placing_lines_by_file(path)]
    missed = [Place(path, each.line) for path, each in lines if not each.ran(ran[path])]
    total = f"{counted(len(lines), 'line')} that make or move a tensor"
    if not missed:
        return Section(f"All {total} ran" if len(lines) > 1 else "")
    title = f"Never ran: {len(missed):,} of the {total}" if len(lines) > 1 else "Never ran"
    return Section(listed(title, [(str(place), place.source()) for place in missed], runs.request.verbose))


def waits(runs: Runs) -> Section:
    places = sorted({Place(*place) for each in runs.first.ledger.notes("waits").values() for place in each})
    rows: list[tuple[str, ...]] = [(str(place), place.source()) for place in places]
    return Section(
        listed("Advice: these wait for the GPU in every step, which leaves it idle", rows, runs.request.verbose)
    )
