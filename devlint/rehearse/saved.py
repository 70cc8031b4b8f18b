"""The files of tensors that a run wrote."""

from __future__ import annotations

import os
from collections.abc import Sequence

from devlint import checkpoint
from devlint.launch.ledger import Count
from devlint.live.writes import scratch
from devlint.rehearse.runs import Run, Saved


def saved_by(run: Run) -> list[Saved]:
    """Oldest first."""
    mirror = os.path.join(run.options.scratch, scratch.MIRROR)
    # A job that updates its weights by hand shows no first step.
    has_worked = run.seen.totals[Count.SAVES] or run.seen.totals[Count.BACKWARD_PASSES]
    began = min(run.ledger.notes("began").values(), default=0 if has_worked else float("inf"))
    saved = []
    for folder, _, names in os.walk(mirror):
        for place in (os.path.join(folder, name) for name in names):
            if inspection := _inspected(place):
                written = os.stat(place).st_mtime
                path = scratch.original_of(place, run.options.scratch)
                saved.append(Saved(path, written, inspection.verdict, written >= began, inspection.has_optimizer))
    return sorted(saved, key=lambda each: (each.written, each.path))


def _inspected(place: str) -> checkpoint.Inspection | None:
    if os.path.islink(place) or not os.path.isfile(place):
        return None
    try:
        inspection = checkpoint.inspect(place)
    except (checkpoint.UnreadableCheckpoint, OSError):  # A log, an image, or any other file.
        return None
    return inspection if inspection.devices else None


def filled_in(words: Sequence[str], saved: Sequence[Saved]) -> list[str]:
    """`--resume-args`, with the newest checkpoint that has an optimizer's state, or else the newest."""
    path = max(saved, key=lambda each: (each.is_checkpoint, each.has_optimizer, each.written)).path
    return [word.replace("{checkpoint}", path).replace("{folder}", os.path.dirname(path)) for word in words]
