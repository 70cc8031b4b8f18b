"""Which GPU is used, whether one is needed at all, and from which process."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from devlint.static.checks.run import Run
from devlint.static.checks.witness import graded
from devlint.static.diagnostic import Diagnostic, Site
from devlint.static.interpreter.conditions import DATA, FALSE, FLAG, TRUE, Condition
from devlint.static.interpreter.values import alternatives
from devlint.static.trace import roles
from devlint.static.trace.events import (
    ComparedWithText,
    CudaUsed,
    CurrentGpuUsed,
    DeviceChosen,
    DeviceDefaulted,
    Handled,
    HiddenGpuUsed,
    ProcessStarted,
    SettingDropped,
    VisibleDevicesSet,
)
from devlint.static.trace.evidence import symbol_kind
from devlint.static.trace.values import CPU, DeviceValue, is_kind


def check(run: Run) -> Iterator[Diagnostic | None]:
    yield from (_late_mask(run, event) for event in _masks_for_no_child(run))
    yield from (_hidden(run, event) for event in run.events(HiddenGpuUsed))
    yield from (_defaulted(run, event) for event in run.events(DeviceDefaulted))
    yield from (_dropped(run, event) for event in run.events(SettingDropped))
    yield from (_compared(run, event) for event in run.events(ComparedWithText))
    yield from (_current(run, event) for event in run.events(CurrentGpuUsed))
    choices: dict[tuple[int, Condition, bool], DeviceChosen] = {}
    for choice in run.events(DeviceChosen):
        if choice.point.site.path == run.path:  # What a library allows for says nothing of the program.
            choices.setdefault((choice.point.entry.number, choice.not_cuda, choice.is_used), choice)
    explained = set()  # The loaders in whose workers a use has been found.
    for use in run.events(CudaUsed):
        if use.in_worker is None:
            yield _hard_coded(run, use, choices.values())
        elif use.point.site not in explained and (found := _in_worker(run, use, *use.in_worker)):
            explained.add(use.in_worker[0])
            yield found


def _masks_for_no_child(run: Run) -> list[VisibleDevicesSet]:
    """A late CUDA_VISIBLE_DEVICES still works for a process that starts after it."""
    masks: list[VisibleDevicesSet] = []
    for event in run.in_order:
        if isinstance(event, VisibleDevicesSet):
            masks.append(event)
        elif isinstance(event, ProcessStarted):
            masks = [mask for mask in masks if mask.point.entry != event.point.entry]
    return masks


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
    point = event.point
    if point.site.path != run.path:
        return None
    for when, default in alternatives(DeviceValue(CPU) if event.is_lost and not event.default else event.default):
        for also, own in alternatives(event.device):
            if not isinstance(default, DeviceValue) or not isinstance(own, DeviceValue):
                continue
            # A CPU default is often meant, as for a checkpoint. It is not for a model, when the caller has a device.
            if (
                default.device.kind != "cuda"
                and not event.is_lost
                and not (event.places_model and "." not in event.available.removeprefix("self."))
            ):
                continue
            if default.device.kind == "cpu" and not event.is_lost and Handled(point.site) in run.events(Handled):
                continue  # The caller moves what was built.
            if own.device.kind == "unknown" or (symbol_kind(own.device) == "input" and run.superseded(point)):
                continue
            if run.happens(
                run.reach(point), when, run.logic.unless(also, is_kind(run, own.device, default.device.kind))
            ):
                is_picked = event.default is not None and default is not event.default
                instead = "picks its own" if is_picked else f"falls back to {default.device.kind}"
                return run.report(
                    "DVL020",
                    f"`{event.available}` is not passed to `{event.callee}`, which {instead}",
                    point,
                    "the two devices can differ",
                    [(event.parameter, "this default is used")],
                    f"pass `{event.parameter_name}={event.available}`",
                    cause=point.site,
                )
    return None


def _dropped(run: Run, event: SettingDropped) -> Diagnostic | None:
    point = event.point
    if (
        (event.setting and event.setting.role is not roles.DEVICE)
        or point.site.path != run.path
        or not run.happens(run.reach(point))
    ):
        return None
    message = f"`{event.available}` is not passed to {event.callee}, which falls back to its default"
    related = [(event.parameter, "this default is used")]
    remedy = f"pass `{event.parameter_name}={event.available}`"
    return run.report("DVL020", message, point, "the two devices can differ", related, remedy, cause=point.site)


def _compared(run: Run, event: ComparedWithText) -> Diagnostic | None:
    point, name = event.point, event.device or "device"
    if point.site.path != run.path or not run.happens(run.reach(point)):
        return None
    message = f'`{name}` is a `torch.device`, which never equals the string "{event.text}"'
    remedy = f"compare `str({name})`" if ":" in event.text else f"compare `{name}.type`"
    return run.report("DVL037", message, point, "the same answer on every device", [], remedy)


def _current(run: Run, event: CurrentGpuUsed) -> Diagnostic | None:
    if event.point.site.path != run.path or not run.happens(run.reach(event.point)):
        return None
    message = f"{event.what} is for the current GPU, but this code works on `{event.device}`"
    label = "GPU 0, unless the caller has set another"
    return run.report("DVL022", message, event.point, label, [], f"pass `device={event.device}`")


def _in_worker(run: Run, event: CudaUsed, loader: Site, forked: Condition) -> Diagnostic | None:
    if not run.happens(run.reach(event.point), event.when, forked, run.file.has_gpu):
        return None
    message = "CUDA is used in a forked DataLoader worker, where it cannot start"
    related = [(loader, "runs the dataset and `collate_fn` in worker processes")]
    remedy = "return CPU tensors, and move each batch in the training loop"
    found = run.report("DVL017", message, event.point, "runs in a worker", related, remedy, cause=event.point.site)
    return graded(found, event.point, event.device)


def _hard_coded(run: Run, event: CudaUsed, choices: Iterable[DeviceChosen]) -> Diagnostic | None:
    point = event.point
    if not event.fixed or point.entry.may_be_skipped or run.superseded(point):
        return None
    no_gpu = run.logic.negate(run.file.has_gpu)
    guard = run.logic.for_some(point.guard, DATA, up_to=DATA)
    for choice in choices:
        # A fallback for machines without a GPU speaks for the whole file, unless it is one function's own.
        is_shared = not choice.point.entry.number or choice.point.entry.name == "__init__"
        is_fallback = is_shared and not run.logic.overlap(run.file.has_gpu, choice.not_cuda)
        is_own = choice.is_used and choice.point.entry.number in (point.entry.number, point.entry.constructor)
        if not is_own and not (is_fallback and point.entry.number and not point.entry.is_for_gpus):
            continue
        chosen = run.all_of(no_gpu, choice.not_cuda, choice.point.guard)
        # A call under any option is taken to be guarded by it, so it must run in every case of that choice.
        unguarded = not run.logic.overlap(chosen, run.logic.negate(run.logic.both(guard, event.when)))
        # A use that runs only where the CPU was chosen is the other half of staging data there.
        is_staged = not run.logic.overlap(point.guard, run.logic.negate(choice.not_cuda)) and choice.not_cuda != TRUE
        if chosen != FALSE and unguarded and not is_staged and run.happens(chosen, run.reach(point)):
            return run.report(
                "DVL021",
                f"{event.what} needs CUDA, though the program can choose another device",
                point,
                "fails on a machine without a GPU",
                [(choice.point.site, "the device is chosen here")],
                'use the chosen device, or run this only if `device.type == "cuda"`',
                cause=point.site if is_own else point.entry.function,  # Another's choice is cited once.
            )
    return None
