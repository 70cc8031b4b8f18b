"""What the report says of the job's phases and files, and of how the rehearsal differed from the real job."""

from __future__ import annotations

import os

from devlint.launch import verdict
from devlint.launch.ledger import Count
from devlint.live.frames import Place
from devlint.live.writes import scratch
from devlint.rehearse.runs import Runs, Section
from devlint.report.style import relative
from devlint.text import counted, table

_MOST_SHOWN = 5


def listed(title: str, rows: list[tuple[str, ...]], verbose: bool) -> str:
    """A title over a table, which is cut short without `-v`."""
    shown = rows if verbose or len(rows) <= _MOST_SHOWN + 1 else rows[:_MOST_SHOWN]
    more = [f"  ... and {len(rows) - len(shown)} more, which -v lists"] if len(shown) < len(rows) else []
    return "\n".join([title, *table(shown, "  "), *more]) if rows else ""


def reached(runs: Runs) -> Section:
    first, doubts = runs.first, []
    ranks = sum(bool(counts[Count.STEPS]) for counts in first.seen.processes)
    training = counted(first.steps, "step") + (f" on each of {ranks} ranks" if ranks > 1 else "")
    if not first.steps and first.ledger.notes("optimizer") and not first.failed and not first.interrupted:
        doubts.append("the job built an optimizer, and took no step")
    if runs.resumed and not runs.resumed.loaded and not runs.resumed.failed and not runs.resumed.interrupted:
        doubts.append("with --resume-args the job loaded nothing that it had saved")
    if runs.request.resume_arguments is not None and not runs.resumed and not first.failed and not first.interrupted:
        doubts.append("--resume-args was given, and the job saved nothing to resume from")
    places = [str(Place(*place)) for place in runs.notes("evaluated").values() if place]
    evaluation = f"at {', '.join(places[:2])}" if places else "reached"
    checkpoints = sum(each.is_checkpoint for each in runs.saved)
    rows = [
        ("training", training if first.steps else "not reached: no optimizer took a step"),
        ("evaluation", evaluation if runs.notes("evaluated") else "not seen: no trained model ran in eval mode"),
        ("saving", counted(checkpoints, "file") if checkpoints else "not reached: no checkpoint was written"),
        ("resuming", _resuming(runs) if checkpoints else "not tried: there is no checkpoint"),
    ]
    return Section("\n".join(["Phases", *table(rows, "  ")]), doubts)


def _resuming(runs: Runs) -> str:
    if runs.first.interrupted:
        return "not tried"
    if runs.resumed is None:
        return "not reached: run again, the job loaded no checkpoint. Give its flags for that with --resume-args"
    if not (loaded := runs.resumed.loaded):
        return "not reached: no checkpoint was loaded"
    others = f" and {counted(len(loaded) - 1, 'other file')}" if len(loaded) > 1 else ""
    steps = counted(runs.resumed.steps, "step") if runs.resumed.steps else "no step, so its state was never used"
    return f"loaded {relative(loaded[0])}{others}, then took {steps}"


def files(runs: Runs) -> Section:
    rows: list[tuple[str, ...]] = [(relative(each.path), each.verdict) for each in reversed(runs.saved)]
    return Section(listed("Saved files", rows, runs.request.verbose))


def changes(runs: Runs) -> Section:
    rows: list[tuple[str, ...]] = [("turned off", name) for name in runs.notes("turned off")]
    rows += [("refused", f"{what}; `--allow uploads` sends it") for what in runs.notes("refused")]
    rows += [("skipped", f"{what}; `--allow commands` runs it") for what in runs.notes("skipped")]
    rows += [
        ("unchecked", text) for text in dict.fromkeys(t for run in runs.all for t in verdict.unchecked(run.ledger))
    ]
    if runs.request.keep_files:
        which = " (only text, and checkpoints without values: --values keeps all)" * runs.first.options.is_hollow
        rows.insert(0, ("files", f"are in {os.path.join(runs.first.options.scratch, scratch.MIRROR)}{which}"))
    return Section(listed("Unlike the real job", rows, verbose=True))


def shortened(runs: Runs) -> Section:
    texts = runs.notes("shortened") | runs.first.ledger.notes("shortened")  # A resumed loop has fewer turns in all.
    rows: list[tuple[str, ...]] = [(text,) for text in dict.fromkeys(texts.values())]
    return Section(listed("Shortened", rows, runs.request.verbose))
