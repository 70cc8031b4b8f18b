"""Which GPU is used, whether one is needed at all, and from which process."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static.checks.placement import device_text, symbol_kind
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic
from devlint.static.flow import facts
from devlint.static.flow.conditions import FALSE, FLAG
from devlint.static.flow.events import (
    CudaUsed,
    CurrentGpuUsed,
    DeviceChosen,
    DeviceDefaulted,
    HiddenGpuUsed,
    VisibleDevicesSet,
)
from devlint.static.flow.machine import alternatives
from devlint.static.flow.values import DeviceValue


def check(run: Run) -> Iterator[Diagnostic | None]:
    yield from (_late_mask(run, event) for event in run.events(VisibleDevicesSet))
    yield from (_hidden(run, event) for event in run.events(HiddenGpuUsed))
    yield from (_defaulted(run, event) for event in run.events(DeviceDefaulted))
    yield from (_current(run, event) for event in run.events(CurrentGpuUsed))
    yield from (_in_worker(run, event) or _hard_coded(run, event) for event in run.events(CudaUsed))


def _late_mask(run: Run, event: VisibleDevicesSet) -> Diagnostic | None:
    firm = run.never(run.reach(event.point), event.first_use, lambda one: one is None, FLAG)
    for when, use in run.markers(event.point, event.first_use):
        if run.happens(run.reach(event.point), when, firm):
            message = "CUDA_VISIBLE_DEVICES is set after CUDA has read it, so it is ignored"
            related = [(use.site, "CUDA reads it here, once")]
            remedy = "set it before any CUDA call, `torch.cuda.is_available()` included"
            return run.report("DVL010", message, event.point, "too late", related, remedy, cause=event.point.site)
    return None


def _hidden(run: Run, event: HiddenGpuUsed) -> Diagnostic | None:
    if not run.happens(run.reach(event.point)):
        return None
    message = "this GPU number is the one from before CUDA_VISIBLE_DEVICES, which renumbers the GPUs from 0"
    related = [(event.masked, "the first GPU listed here becomes cuda:0")]
    remedy = "use cuda:0 after masking, or do not set the variable"
    return run.report("DVL022", message, event.point, "no such GPU is visible", related, remedy, severity="error")


def _defaulted(run: Run, event: DeviceDefaulted) -> Diagnostic | None:
    default = event.default
    if not isinstance(default, DeviceValue) or default.device.kind != "cuda" or event.point.site.path != run.path:
        return None
    reach = run.reach(event.point)
    for when, own in alternatives(event.device):
        if isinstance(own, DeviceValue) and own.device.kind in ("cpu", "mps", "symbolic"):
            if own.device.kind == "symbolic":
                when = run.logic.unless(when, facts.equals(run.machine, own.device.which, "cuda"))  # type: ignore[arg-type]
            if run.happens(reach, when) and not (symbol_kind(own.device) == "input" and run.superseded(event.point)):
                return run.report(
                    "DVL020",
                    f"`{event.available}` is not passed to `{event.callee}`, which falls back to cuda",
                    event.point,
                    f"the caller's device can be {'cpu' if own.device.kind == 'symbolic' else device_text(own.device)}",
                    [(event.parameter, "defaults to cuda")],
                    f"pass `{event.parameter_name}={event.available}`",
                    cause=event.point.site,
                )
    return None


def _current(run: Run, event: CurrentGpuUsed) -> Diagnostic | None:
    if event.point.site.path != run.path or not run.happens(run.reach(event.point)):
        return None
    message = f"{event.what} is for the current GPU, but this code works on `{event.device}`"
    label = "GPU 0, unless the caller has set another"
    return run.report("DVL022", message, event.point, label, [], f"pass `device={event.device}`")


def _in_worker(run: Run, event: CudaUsed) -> Diagnostic | None:
    if event.in_worker is None or not run.happens(run.reach(event.point), event.when):
        return None
    message = "CUDA is used in a forked DataLoader worker, where it cannot start"
    related = [(event.in_worker, "runs the dataset and `collate_fn` in worker processes")]
    remedy = "return CPU tensors, and move each batch in the training loop"
    return run.report("DVL017", message, event.point, "runs in a worker", related, remedy, cause=event.point.site)


def _hard_coded(run: Run, event: CudaUsed) -> Diagnostic | None:
    point = event.point
    if not event.fixed or event.in_worker is not None:
        return None
    no_gpu = run.logic.negate(facts.has_gpu(run.machine))
    for choice in run.events(DeviceChosen):
        if choice.point.entry.number != point.entry.number:
            continue
        chosen = run.all_of(no_gpu, choice.not_cuda, choice.point.guard)
        # A call under any option is taken to be guarded by it, so it must run in every case of that choice.
        unguarded = run.logic.unless(chosen, run.logic.both(point.guard, event.when)) == FALSE
        if chosen != FALSE and unguarded and run.happens(chosen, run.reach(point)):
            return run.report(
                "DVL021",
                f"{event.what} needs CUDA, though the program can choose another device",
                point,
                "fails on a machine without a GPU",
                [(choice.point.site, "the device is chosen here")],
                'use the chosen device, or run this only if `device.type == "cuda"`',
                cause=point.site,
            )
    return None
