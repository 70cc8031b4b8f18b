"""What one rank does and the others do not, and which GPU each takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from devlint.knowledge.torch_api.ranks import BARRIERS, GOES_FIRST
from devlint.static.checks.placement import cpu_alternatives, name_of, tensors_in, why
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic
from devlint.static.interpreter.conditions import FALSE, FLAG, OPAQUE, Condition
from devlint.static.interpreter.values import alternatives
from devlint.static.trace.events import Collective, GpuNumbered, OneNode, RankGiven, RankStep, Sides
from devlint.static.trace.values import Device, Tensor

Side = Literal["", "first", "others"]

_WHO = {"first": "only rank 0", "others": "every rank but 0"}
_FIRST_GPU = Device("cuda", 0)


def check(run: Run) -> Iterator[Diagnostic | None]:
    yield from (_on_cpu(run, event) or _on_first_gpu(run, event) for event in run.events(Collective))
    yield from (_for_any_backend(run, event) for event in run.events(Collective) if event.backend is None)
    if not run.events(OneNode):
        uses = [event for event in run.events(GpuNumbered) if _is_global(run, event)]
        yield from (_global_rank(run, event) for event in uses[:1])  # The other uses have the same cure.
    steps = run.events(RankStep)
    for at, step in enumerate(steps):
        if step.kind in _JUDGES and (side := _side(run, step.point.guard, step.sides)) and _is_firm(run, step):
            later = [one for one in steps[at + 1 :] if one.point.entry == step.point.entry]
            yield _JUDGES[step.kind](run, step, side, later)


def _on_cpu(run: Run, event: Collective) -> Diagnostic | None:
    for also, backend in run.markers(event.point, event.backend):
        for when, tensor in cpu_alternatives(run, event.point, event.operand) if backend.what == "nccl" else ():
            chosen = tensor.origin.how in ("moved", "chosen") and not tensor.origin.fixed
            if not chosen and run.happens(when, also, run.file.has_gpu):
                name, remedy = name_of(event.operand, "this tensor"), "make it on this rank's GPU, with `device=`"
                if event.operand.role == "weights":
                    name, remedy = "the model", "move the model to this rank's GPU before wrapping it"
                message = f"{name} is on cpu, but NCCL's `{event.operation}` needs it on cuda"
                related = [why(tensor), (backend.site, "the backend is NCCL")]
                return run.report("DVL018", message, event.point, "NCCL takes CUDA tensors only", related, remedy)
    return None


def _for_any_backend(run: Run, event: Collective) -> Diagnostic | None:
    for when, tensor in () if event.point.entry.host_side else cpu_alternatives(run, event.point, event.operand):
        if tensor.origin.how == "factory" and run.happens(when, run.file.has_gpu):
            name = name_of(event.operand, "this tensor")
            message = f"{name} is on cpu, so `{event.operation}` fails if the backend is NCCL"
            label, remedy = "NCCL takes CUDA tensors only", "make it on this rank's GPU, with `device=`"
            return run.report("DVL018", message, event.point, label, [why(tensor)], remedy, severity="warning")
    return None


def _on_first_gpu(run: Run, event: Collective) -> Diagnostic | None:
    reach, value = run.logic.both(run.reach(event.point), event.shares_node), event.operand.tensor
    firm = run.never(reach, value, lambda one: not isinstance(one, Tensor) or one.device != _FIRST_GPU, FLAG)
    for when, tensor in tensors_in(value):
        if tensor.device == _FIRST_GPU and any(
            backend.what == "nccl" and run.happens(reach, when, also, firm)
            for also, backend in run.markers(event.point, event.backend)
        ):
            what = "the model" if event.operand.role == "weights" else "this tensor"
            return run.report(
                "DVL022",
                f"every rank puts {what} on cuda:0",
                event.point,
                "NCCL refuses two ranks on one GPU",
                [why(tensor)],
                "call `torch.cuda.set_device(local_rank)` first, and name no GPU by a literal number",
            )
    return None


def _is_global(run: Run, event: GpuNumbered) -> bool:
    is_global = event.number.name == "rank" or RankGiven(event.number) in run.events(RankGiven)
    return is_global and run.happens(run.reach(event.point))


def _global_rank(run: Run, event: GpuNumbered) -> Diagnostic | None:
    return run.report(
        "DVL032",
        "the global rank is used as the number of a GPU",
        event.point,
        "on a second node there is no such GPU",
        [],
        'use the local rank: `int(os.environ["LOCAL_RANK"])`',
    )


def _side(run: Run, guard: Condition, sides: Sides) -> Side:
    """Which ranks can be here, if not all."""
    first, others = run.logic.overlap(guard, sides.first), run.logic.overlap(guard, sides.others)
    return "" if first == others else "first" if first else "others"


def _is_firm(run: Run, step: RankStep) -> bool:
    """A function that one rank calls may have been told to keep to itself, by something that was not understood."""
    guard, outer, call = step.point.guard, None, step.point.calls
    while call is not None and _side(run, call.guard, step.sides):
        outer, call = call.guard, call.outer
    in_job = run.logic.both(run.reach(step.point), run.logic.either(*step.sides))
    if outer is None:
        return run.happens(in_job)
    return run.happens(in_job, run.logic.for_all(run.logic.given(guard, outer), FLAG))


def _family(step: RankStep) -> str:
    return "barrier" if step.operation in BARRIERS else step.operation


def _is_partner(run: Run, step: RankStep, side: Side, other: RankStep) -> bool:
    """Whether the ranks that skip a call may make it at this other place."""
    if other.kind not in ("waits", "may wait") or _family(other) not in ("", _family(step)):
        return False
    guard = other.point.guard
    if theirs := _side(run, guard, other.sides):
        return theirs != side
    # A test that was not understood may be one of the rank. Barriers are paired across functions too.
    own = run.logic.given(guard, step.point.guard)
    is_near = other.point.entry == step.point.entry and _family(other) != ""
    return (is_near or _family(other) == "barrier") and run.logic.for_some(own, FLAG if is_near else OPAQUE) != own


def _waits_alone(run: Run, step: RankStep, side: Side, later: list[RankStep]) -> Diagnostic | None:
    if any(_is_partner(run, step, side, other) for other in run.events(RankStep)):
        return None
    call = step.point.calls
    while call is not None and call.outer is not None and _side(run, call.outer.guard, step.sides):
        call = call.outer
    entered = call.site if call is not None and _side(run, call.guard, step.sides) else None
    return run.report(
        "DVL033",
        f"{_WHO[side]} calls `{step.operation}`, which waits for all the ranks",
        step.point,
        "the job hangs here, or at the next collective",
        [(entered, f"{_WHO[side]} makes this call")],
        "call it on every rank, and keep only what follows it, such as writing or printing, to one",
        cause=entered or step.point.site,
    )


def _by_the_rest(run: Run, step: RankStep, side: Side, later: list[RankStep]) -> Iterator[RankStep]:
    """The later steps that the ranks which skipped this one can take."""
    for one in later:
        if run.logic.both(one.point.guard, one.sides.others if side == "first" else one.sides.first) != FALSE:
            yield one


def _runs_alone(run: Run, step: RankStep, side: Side, later: list[RankStep]) -> Diagnostic | None:
    """The broadcast of buffers pairs up with the others' next forward pass, but with nothing else."""
    following = next((one for one in _by_the_rest(run, step, side, later) if one.kind not in ("reads", "unread")), None)
    if following is None or following.kind != "waits" or _side(run, following.point.guard, following.sides):
        return None
    return run.report(
        "DVL033",
        f"{_WHO[side]} runs this DistributedDataParallel model, whose forward pass broadcasts its buffers",
        step.point,
        "waits for all the ranks",
        [(following.point.site, f"the others are in `{following.operation}` instead")],
        "run `model.module` where only one rank does",
        cause=step.point.site,
    )


def _restores_alone(run: Run, step: RankStep, side: Side, later: list[RankStep]) -> Diagnostic | None:
    loads = [one for one in run.events(RankStep) if one.kind == "restores" and one.subject is step.subject]
    # State that is not from a file, or is loaded again, may only be swapped in for a while.
    if not step.operation or any(one.point.site != step.point.site for one in loads):
        return None
    if any(_side(run, one.point.guard, one.sides) != side for one in loads):  # The ranks take turns.
        return None
    for one in _by_the_rest(run, step, side, later):
        wraps_again = one.operation == "DistributedDataParallel" and step.operation == "weights"
        is_handed_over = one.kind == "unread" and one.subject is True
        if one.kind == "may wait" or one.operation.startswith("broadcast") or wraps_again or is_handed_over:
            return None
        if one.kind == "trains":
            return run.report(
                "DVL034",
                f"{_WHO[side]} loads the {step.operation}, so the replicas differ from here on",
                step.point,
                "the ranks share gradients, and never this",
                [(one.point.site, "all the ranks train here")],
                "load the checkpoint on every rank",
                cause=step.point.site,
            )
    return None


def _writes_alone(run: Run, step: RankStep, side: Side, later: list[RankStep]) -> Diagnostic | None:
    held_back = (
        one.operation in GOES_FIRST or _side(run, one.point.guard, one.sides) not in ("", side)
        for one in run.events(RankStep)
        if one.kind in ("waits", "may wait") and one.point.entry == step.point.entry
    )
    for one in () if any(held_back) else _by_the_rest(run, step, side, later):
        if one.kind in ("waits", "may wait", "trains", "runs", "unread"):
            return None
        if one.kind == "reads" and any(file == step.subject for _, file in alternatives(one.subject)):
            # In a loop's next pass, or under a test of the file, the read is not of this save.
            always = not run.logic.overlap(step.point.guard, run.logic.negate(one.point.guard))
            if not always or one.point.site == step.point.site:
                return None
            return run.report(
                "DVL034",
                f"every rank reads a file that {_WHO[side]} writes, and none waits for it",
                one.point,
                "the file may be missing, old or half written",
                [(step.point.site, "written here")],
                "call `torch.distributed.barrier()` on every rank between the save and the load",
                cause=one.point.site,
            )
    return None


_JUDGES = {"waits": _waits_alone, "runs": _runs_alone, "restores": _restores_alone, "writes": _writes_alone}
