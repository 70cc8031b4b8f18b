"""The parts of the report that follow the findings, in order."""

from __future__ import annotations

from collections.abc import Callable

from devlint.rehearse import invented, lines, memory, phases, ranks
from devlint.rehearse.runs import Runs, Section

SECTIONS: list[Callable[[Runs], Section]] = [
    invented.section,
    ranks.section,
    phases.reached,
    phases.files,
    phases.shortened,
    phases.changes,
    memory.will_it_fit,
    lines.never_ran,
    lines.waits,
]
