"""The lines at which an invented value decided something, and what in the verdict rests on them."""

from __future__ import annotations

import os
from collections.abc import Sequence

from devlint.live.findings import Finding
from devlint.live.frames import Place, author
from devlint.rehearse import flow
from devlint.rehearse.runs import Runs, Section
from devlint.text import counted, harmless, table

_LISTED = 10
_OUT_OF_MEMORY = "DVL040"


def section(runs: Runs) -> Section:
    if not runs.first.options.is_hollow:
        return Section()
    branches: list[flow.Branch] = []
    sizes: dict[tuple[Place, ...], bool] = {}
    for use, rows, in_training in runs.notes("invented").values():  # Each is a hollow.reads.Read.
        stack = tuple(Place(*row) for row in rows)
        if use == "size":
            sizes[stack] = sizes.get(stack, False) or in_training
        elif use != "argument":
            branches += flow.branches(stack, is_condition=use == "truth")
    lines = dict(_row("branch", (each.place, *each.callers)) for each in branches)
    lines |= dict(_row("size", stack) for stack in sizes)
    if not lines:
        return Section("Large tensors had no values, and no branch or size was seen to depend on one.")

    found = {finding.cause: finding for run in runs.all for finding in run.seen.findings}.values()
    unsure = {each.cause: (each, place) for each in found if (place := _decided_at(each, branches, list(sizes)))}
    doubts = [f"{each.code} may come from a value that was invented at {place}" for each, place in unsure.values()]
    doubts += [
        f"the memory that training needs depends on a size that was invented at {_own(stack)}"
        for stack in [stack for stack, in_training in sizes.items() if in_training][:1]
    ]
    shown = [lines[key] for key in sorted(lines)][: None if runs.request.verbose else _LISTED]
    more = [f"  ... and {len(lines) - len(shown)} more (-v lists them)"] if len(shown) < len(lines) else []
    title = "Large tensors had no values. Invented ones decided these lines, which a real run may take otherwise"
    text = "\n".join(map(harmless, [title, *table(shown, "  "), *more]))
    caveat = f"The verdict rests on invented values at {counted(len({at for at, _ in lines}), 'line')}"
    return Section(text, doubts, unsure=list(unsure), caveats=[f"{caveat} (--values computes them)"])


def _own(stack: Sequence[Place]) -> Place:
    return next((place for place in stack if author(place.filename) == "user"), stack[0])


def _row(what: str, stack: Sequence[Place]) -> tuple[tuple[Place, str], tuple[str, str, str]]:
    """One for each of the user's lines, however often a library below it decides."""
    own, inner = _own(stack), stack[0]
    below = "" if own == inner else f"  (in {os.path.basename(inner.filename)}:{inner.line})"
    return (own, what), (what, str(own), own.source() + below)


def _decided_at(finding: Finding, branches: list[flow.Branch], sizes: list[tuple[Place, ...]]) -> Place | None:
    """The line whose invented value may be all that brought this finding about."""
    if finding.code == _OUT_OF_MEMORY and sizes:
        return _own(sizes[0])
    for branch in branches:
        if any(place.filename == branch.place.filename and place.line in branch.decides for place in finding.stack):
            return branch.place
    return None
