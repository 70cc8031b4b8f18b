"""Mistakes around DataParallel and DistributedDataParallel."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static.checks.placement import device_text, find_clash, tensors_in, why
from devlint.static.checks.run import Run
from devlint.static.checks.witness import graded, unless_left_to_caller
from devlint.static.diagnostic import Diagnostic
from devlint.static.interpreter import facts
from devlint.static.interpreter.conditions import OPAQUE, TRUE, Condition
from devlint.static.trace.events import (
    CudaUsed,
    GpuCountOption,
    Operand,
    Point,
    Replicated,
    TrainedUnhooked,
    WrapperRead,
)
from devlint.static.trace.values import Device


def check(run: Run) -> Iterator[Diagnostic | None]:
    yield from (_unhooked(run, event) for event in run.events(TrainedUnhooked))
    yield from (_read(run, event) for event in run.events(WrapperRead))
    yield from (_replicated(run, event) for event in run.events(Replicated))


def _unhooked(run: Run, event: TrainedUnhooked) -> Diagnostic | None:
    for _, change in run.markers(event.point, event.change):
        return run.report(
            "DVL008",
            f"the model is {change.what} after DistributedDataParallel wraps it, so gradients are no longer averaged",
            event.point,
            "drops DDP's gradient hooks, and undoing it does not restore them",
            [(event.wrapper, "wrapped here"), (event.point.site, "other ranks then wait here, or drift apart")],
            "move and cast before wrapping; to save, `model.module.state_dict()` needs no move",
            site=change.site,
            cause=change.site,
        )
    return None


def _gpu_if_required(run: Run, point: Point) -> Condition:
    """Code that always uses CUDA has no need to allow for a count of zero GPUs."""
    entries = (point.entry.number, point.entry.constructor)
    always = (
        use.fixed and use.when == use.point.guard == TRUE
        for use in run.events(CudaUsed)
        if use.point.entry.number in entries
    )
    if not any(always):
        return TRUE
    counts = [event.option for event in run.events(GpuCountOption) if {0, 1} <= event.option.exceeds.keys()]
    return run.all_of(run.file.has_gpu, *(facts.exceeds(run, one, 0) for one in counts))


def _read(run: Run, event: WrapperRead) -> Diagnostic | None:
    reach = run.logic.both(run.reach(event.point), _gpu_if_required(run, event.point))
    firm = run.logic.negate(run.logic.for_some(run.logic.both(reach, event.otherwise), OPAQUE))
    if event.point.entry.number and not event.kind:  # Earlier calls, which are not seen, may have wrapped it.
        firm = run.logic.both(firm, run.logic.for_all(event.when, OPAQUE))
    if not run.happens(reach, event.when, firm):
        return None
    remedy = 'unwrap where there is a wrapper: `getattr(model, "module", model)`'
    if event.kind:
        message = f"`{event.name}` belongs to the model, and {event.kind} does not pass attributes on"
        related = [(event.wrapper, "wrapped here")]
    else:
        message = "`.module` is read on a path where nothing has wrapped the model"
        related = [(event.wrapper, "wrapped only here" if event.otherwise else "built here, and never wrapped")]
    found = run.report("DVL024", message, event.point, "raises AttributeError", related, remedy, cause=event.point.site)
    return unless_left_to_caller(run, found, run.logic.both(event.when, event.point.guard), event.wrapper)


def _replicated(run: Run, event: Replicated) -> Diagnostic | None:
    weights = Operand(event.weights, None)
    clash = find_clash(run, event.point, weights, Operand(event.expected, None))
    if clash is None:
        return None
    actual, expected = (clash.stray, clash.other) if clash.stray_operand is weights else (clash.other, clash.stray)
    if actual.device.kind == "cpu" and any(one.device.kind != "cpu" for _, one in tensors_in(event.weights)):
        return None  # The CPU was asked for; what that means for the wrapper is the user's business.
    if actual.device == Device("cuda", 0) and getattr(expected.device.which, "source", "") == "rank":
        message, label = "every rank puts the model on cuda:0", "each rank names its own GPU here"
        remedy = "call `torch.cuda.set_device(local_rank)` first, or move the model to `local_rank`"
        return run.report("DVL025", message, event.point, label, [why(actual)], remedy, cause=event.wrapper)
    message = (
        f"the model is on {device_text(actual.device)}, but {event.kind} needs it on {device_text(expected.device)}"
    )
    related = [why(actual), (event.wrapper, "`device_ids[0]` is set here")]
    remedy = "move the model to `device_ids[0]`, or list its GPU first in `device_ids`"
    found = run.report("DVL025", message, event.point, "checked here", related, remedy, cause=event.wrapper)
    return graded(found, event.point, clash.other.device)
