"""What the report says of GPU memory: each GPU's peak, what holds it, and whether the job fits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from devlint.knowledge import gpus
from devlint.knowledge.gpus import size_text
from devlint.live import usage
from devlint.live.findings import Event, Finding
from devlint.live.usage import Growth, Unseen, Usage
from devlint.rehearse.runs import Run, Runs, Section
from devlint.text import counted, harmless, table

Verdict = Literal["fits", "too close to tell", "does not fit"]

_ERROR = 0.02  # Allowed for the count itself.
_NCCL_BUFFERS = gpus.GIB  # An allowance: their size depends on the machine's links.
_LONGEST_JOB = 1_000_000  # In steps. Slower growth is told, but is no finding.
_MUCH_MORE = 1.1
_NO_LIMIT = Section("For a verdict, give --gpu-memory or --gpu-model.")


class Process(NamedTuple):
    """What one of them has noted of one GPU."""

    usage: Usage
    began: float
    ended: float
    uses_nccl: bool
    uncounted: list[str]
    node: str = ""
    unseen: Sequence[Unseen] = ()  # Largest first.


class Load(NamedTuple):
    """One GPU, in one run."""

    run: Run
    processes: list[Process]  # The one that needs most, and then those that ran beside it.

    @property
    def main(self) -> Usage:
        return self.processes[0].usage

    def bounds(self, total: int) -> tuple[int, int]:
        """The least and the most that a real GPU would have to hold. The processes' peaks may or may not coincide."""
        context = gpus.context(total)
        others = sum(share.size for each in self.processes[1:] for share in each.usage.resting)
        least = self.main.allocated + others + context.least * len(self.processes)
        most = 0
        for each in self.processes:
            beside = context.most + (_NCCL_BUFFERS if each.uses_nccl and context.most else 0)
            most += int(each.usage.needed * (1 + _ERROR)) + each.usage.margin + beside
            most += sum(it.kept for it in each.unseen) + max((it.size - it.kept for it in each.unseen), default=0)
        return least, most

    def verdict(self, total: int) -> Verdict:
        least, most = self.bounds(total)
        is_full = not self.main.has_recovered
        if least > total or (is_full and (self.run.failed or _never_stepped(self.run))):
            return "does not fit"
        return "too close to tell" if is_full or most > total else "fits"

    def filled_at(self, total: int, growth: Growth) -> int:
        return self.main.steps + max(total - self.bounds(total)[0], 0) // growth.per_step + 1


def will_it_fit(runs: Runs) -> Section:
    options = runs.request.options
    total = gpus.choose(options.gpu_model, options.gpu_memory).total_memory
    loads = [load for run in runs.all for load in _loads(run)]
    if not loads:
        return Section()
    worst = max(loads, key=lambda load: (get_args(Verdict).index(load.verdict(total)), load.bounds(total)[1]))
    holders = [(label, str(place), place.source()) for label, place in usage.largest(worst.main.shares) if place]
    lines = ["Peak GPU memory", *table(map(_row, loads), "  "), f"What holds it on {_name(worst)}"]
    lines += [*table(usage.chart(worst.main.shares), "  "), *table(holders, "  ")]
    growths = {growth.kept_at or growth.made_at: (growth, load) for load in loads for growth in load.main.growths}
    parts = [_growing(growth, load.filled_at(total, growth), total) for growth, load in growths.values()]
    parts.append(_judged(worst, runs, total) if options.limits_memory else _NO_LIMIT)
    lines += [harmless(part.text) for part in parts if part.text]
    if uncounted := list(dict.fromkeys(what for load in loads for what in _uncounted(load))):
        lines.append(harmless(f"Not counted: {'; '.join(uncounted)}."))
    findings = [*_kept_checkpoints(loads), *(finding for part in parts for finding in part.findings)]
    return Section("\n".join(lines), parts[-1].doubts, findings)


def _judged(load: Load, runs: Runs, total: int) -> Section:
    verdict = load.verdict(total)
    text = f"Verdict: {verdict}. {_reason(load, total)}"
    if verdict == "does not fit":
        return Section(text, findings=[] if _is_reported(load.run) else [_overfull(load, total)])
    if any(run.failed or run.interrupted or run.ledger.findings("limit met") for run in runs.all):
        return Section("No verdict on memory, since part of the job did not run.")
    if verdict == "too close to tell":
        advice = " --no-shortening runs every turn, and so can tell." * bool(_unseen(load, total))
        return Section(text + advice, [f"it is too close to tell whether the job fits in {size_text(total)}"])
    filled_at = min((load.filled_at(total, growth) for growth in load.main.growths), default=_LONGEST_JOB)
    return Section(text + f" If it goes on growing, that holds until step {filled_at:,}." * (filled_at < _LONGEST_JOB))


def _loads(run: Run) -> list[Load]:
    """Where there are several nodes, the one that needs most of a GPU stands for all."""
    by_gpu = defaultdict(list)
    for usages, began, ended, uses_nccl, uncounted, node, rows in run.ledger.notes("memory").values():
        for each in map(Usage.from_json, usages):
            unseen = [it for it in map(Unseen._make, rows) if it.gpu == each.gpu]
            by_gpu[each.gpu].append(Process(each, began, ended, uses_nccl, uncounted, node, unseen))
    loads = []
    for _, processes in sorted(by_gpu.items()):
        main, *others = sorted(processes, key=lambda each: (each.usage.has_recovered, -each.usage.needed))
        beside = [it for it in others if it.node == main.node and it.began < main.ended and main.began < it.ended]
        loads.append(Load(run, [main, *beside]))
    return loads


def _is_reported(run: Run) -> bool:
    """Whether the error got out of the job. Its finding may have been suppressed."""
    entries = [*run.seen.errors, *run.seen.waived]
    return any(isinstance(entry.about, Finding) and entry.about.code == "DVL040" for entry in entries)


def _never_stepped(run: Run) -> bool:
    """As when a loop skips each batch that runs out."""
    return not run.steps and bool(run.ledger.notes("optimizer"))


def _name(load: Load) -> str:
    return f"cuda:{load.main.gpu}{', resumed' * load.run.options.resuming}"


def _row(load: Load) -> tuple[str, ...]:
    usages = [each.usage for each in load.processes]
    remarks = [f"in {len(usages)} processes"] if len(usages) > 1 else []
    if failures := sum(each.failures for each in usages):
        remarks.append(f"after running out {counted(failures, 'time')}" if load.main.has_recovered else "and ran out")
    allocated, reserved = sum(each.allocated for each in usages), sum(each.reserved for each in usages)
    return _name(load), f"{size_text(allocated)} allocated", f"{size_text(reserved)} reserved", ", ".join(remarks)


def _reason(load: Load, total: int) -> str:
    if not load.main.has_recovered:
        sequel = "" if _is_reported(load.run) else " The job caught the error, and took no step afterwards."
        return f"{'On resuming, ' * load.run.options.resuming}cuda:{load.main.gpu} ran out of memory.{sequel}"
    least, most = load.bounds(total)
    context = gpus.context(total)
    allowed = [f"{size_text(context.least)} to {size_text(context.most)} for the CUDA context"] if context.most else []
    allowed += [f"up to {size_text(load.main.margin)} for cuDNN"] if load.main.margin else []
    allowed += [f"up to {size_text(_NCCL_BUFFERS)} for NCCL"] if context.most and load.processes[0].uses_nccl else []
    reason = f"It needs {size_text(least)} to {size_text(most)} of {size_text(total)}"
    reason += f", with {', and '.join(allowed)}." if allowed else "."
    reason += " No GPU is so small, so nothing is set aside for the CUDA context." * (not context.most)
    return " ".join([reason, *map(_allowed_for, _unseen(load, total))])


def _unseen(load: Load, total: int) -> list[Unseen]:
    """Those that are worth a sentence."""
    return [each for process in load.processes for each in process.unseen if each.size > _ERROR * total][:2]


def _allowed_for(unseen: Unseen) -> str:
    turns = "the unknown number of turns" if unseen.turns is None else f"the {counted(unseen.turns, 'turn')}"
    grows = f"what {unseen.made_at} makes piles up" if unseen.made_at else "its tensors grow from turn to turn"
    why = "its batches differ in size" if unseen.is_varied else grows
    return f"Up to {size_text(unseen.size)} is for {turns} that {unseen.what} skipped, since {why}."


def _uncounted(load: Load) -> Iterator[str]:
    options = load.run.options
    if not options.limits_memory:
        yield "the CUDA context"
    for process in load.processes:
        yield from ["cuDNN's workspace"] * bool(process.usage.margin) + ["NCCL's buffers"] * process.uses_nccl
        yield from process.uncounted
    if load.run.ending.stopped_by:
        yield "what would have followed the stop"
    if load.run.ledger.notes("shortened") and not options.limits_memory:
        yield "larger batches, or a growing cache, in what was skipped"


def _growing(growth: Growth, filled_at: int, total: int) -> Section:
    words = (
        f"grows by {size_text(growth.per_step)} a step, and would fill {size_text(total)} at about step {filled_at:,}"
    )
    # A kept loss may be small, but its graph fills the host's memory too.
    if growth.may_end or not growth.kept_at or (filled_at > _LONGEST_JOB and not growth.has_graph):
        what = (
            f"`{growth.name}` ({growth.kept_at})" if growth.kept_at else f"What {growth.made_at or 'a library'} makes"
        )
        return Section(f"{what} {words}{', unless it is emptied first' * growth.may_end}.")
    remedy = "keep .item() or .detach().cpu() instead" + ": a tensor keeps its whole graph too" * growth.has_graph
    trail = [Event("kept", growth.kept_at)] + [Event("made", growth.made_at)] * (growth.made_at != growth.kept_at)
    return Section(findings=[_finding("DVL041", f"GPU memory that `{growth.name}` keeps {words}", remedy, trail)])


def _kept_checkpoints(loads: list[Load]) -> Iterator[Finding]:
    fresh = {load.main.gpu: load.main for load in loads if not load.run.options.resuming}
    for resumed in (load.main for load in loads if load.run.options.resuming and load.main.gpu in fresh):
        before = fresh[resumed.gpu]
        always = {share.place for share in before.resting if share.role == "loaded checkpoints"}  # Data, perhaps.
        kept = [share for share in resumed.resting if share.role == "loaded checkpoints" and share.place not in always]
        size = sum(share.size for share in kept)
        if kept and min(resumed.allocated, before.allocated + size) >= _MUCH_MORE * before.allocated:
            summary = (
                f"the resumed job needs {size_text(resumed.allocated)} where a fresh one needs "
                f"{size_text(before.allocated)}, because {size_text(size)} of the checkpoint stays on the GPU"
            )
            remedy = 'load it with map_location="cpu", or `del` it once the state has been restored'
            yield _finding("DVL042", summary, remedy, [Event("loaded", kept[0].place)])


def _overfull(load: Load, total: int) -> Finding:
    """For when no error got out of the job."""
    if not load.main.has_recovered:
        summary = (
            f"cuda:{load.main.gpu} runs out of its {size_text(total)}. The job catches the error, and cannot go on"
        )
        return _finding("DVL040", summary, usage.remedy(load.main.shares), usage.largest(load.main.shares))
    least = size_text(load.bounds(total)[0])
    summary = f"{len(load.processes)} processes share cuda:{load.main.gpu}, and need {least} of its {size_text(total)}"
    remedy = 'give each process a GPU of its own with torch.cuda.set_device(), and load with map_location="cpu"'
    return _finding("DVL040", summary, remedy, usage.largest(load.processes[-1].usage.shares))


def _finding(code: str, summary: str, remedy: str, trail: list[Event]) -> Finding:
    """It stands at the trail's first line."""
    at = [event.place for event in trail[:1] if event.place]
    severity: Literal["error", "warning"] = "error" if code == "DVL040" else "warning"
    return Finding(code, summary, remedy, (), trail[len(at) :], severity, None, at, root=repr((code, at)))
