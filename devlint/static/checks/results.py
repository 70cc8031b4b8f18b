"""A function that works on its input's device, and gives its result on the CPU."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from devlint.static.checks.placement import cpu_alternatives, is_real, name_of, on_accelerator, tensors_in, why
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic, Site
from devlint.static.interpreter.conditions import FALSE, Condition
from devlint.static.trace.events import Filled, Handled, Returned
from devlint.static.trace.evidence import symbol_kind
from devlint.static.trace.values import Tensor


def check(run: Run) -> Iterator[Diagnostic | None]:
    following: dict[Hashable, Site] = {}
    for event in run.events(Returned):
        if any(_follows_input(run, event, one) != FALSE for _, one in tensors_in(event.result.tensor)):
            following.setdefault(event.slot, event.point.site)
    filled = {event.made: event.site for event in run.events(Filled)}
    excused = run.explained | {event.made for event in run.events(Handled)}
    for event in run.events(Returned):
        for when, stray in cpu_alternatives(run, event.point, event.result):
            origin = stray.origin
            is_new = origin.how == "factory" and origin.entry == event.point.entry.number and not origin.defaulted
            if not is_new or origin.made in excused or not _has_gpu_input(run, event, when):
                continue
            if origin.made in filled:
                yield _report(run, event, stray, (filled[origin.made], "filled from the input here"))
            elif following.get(event.slot, event.point.site) != event.point.site:
                yield _report(run, event, stray, (following[event.slot], "this result is on the input's device"))
            elif event.through_host and stray.rank != 0:
                yield _report(run, event, stray, (None, ""))


def _follows_input(run: Run, event: Returned, tensor: Tensor) -> Condition:
    if symbol_kind(tensor.device) not in ("input", "module"):
        return FALSE
    real = is_real(run, run.reach(event.point), tensor)
    return run.logic.both(real, on_accelerator(run, event.point, tensor.device))


def _has_gpu_input(run: Run, event: Returned, when: Condition) -> bool:
    return any(
        run.happens(when, present, also, _follows_input(run, event, tensor))
        for present, given in event.inputs
        for also, tensor in tensors_in(given)
    )


def _report(run: Run, event: Returned, stray: Tensor, sign: tuple[Site | None, str]) -> Diagnostic | None:
    message = f"{name_of(event.result, 'this result')} is returned on cpu, whatever device the input is on"
    remedy = "make it with the input's device, as in `device=x.device`, or return `.to(x.device)`"
    return run.report("DVL031", message, event.point, "on cpu for a GPU input too", [why(stray), sign], remedy)
