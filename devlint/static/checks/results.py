"""A function that works on its input's device, and gives its result on the CPU."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from devlint.static.checks.placement import (
    cpu_alternatives,
    device_text,
    is_real,
    name_of,
    on_accelerator,
    tensors_in,
    why,
)
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic, Site
from devlint.static.interpreter import facts
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import Unknown
from devlint.static.trace.events import Filled, Handled, Returned
from devlint.static.trace.evidence import symbol_kind
from devlint.static.trace.values import Tensor


def check(run: Run) -> Iterator[Diagnostic | None]:
    following: dict[Hashable, tuple[Site, Tensor]] = {}
    for event in run.events(Returned):
        for _, one in tensors_in(event.result.tensor):
            if _on_gpu(run, event, one) != FALSE:
                following.setdefault(event.slot, (event.point.site, one))
    filled: dict[Site | None, list[Filled]] = {}
    for fill in run.events(Filled):
        filled.setdefault(fill.made, []).append(fill)
    excused = run.explained | {event.made for event in run.events(Handled)}
    for event in run.events(Returned):
        for when, stray in cpu_alternatives(run, event.point, event.result):
            origin = stray.origin
            is_new = origin.how == "factory" and origin.entry == event.point.entry.number and not origin.defaulted
            if not is_new or origin.made in excused:
                continue
            site, other = following.get(event.slot, (event.point.site, stray))
            has_input = _has_gpu_input(run, event, when)
            # The device of a module, or a chosen one, is at hand whatever the input is.
            is_at_hand = symbol_kind(other.device) != "input" and run.happens(
                when, _is_given(run, other), _on_gpu(run, event, other)
            )
            fills = (one for one in filled.get(origin.made, ()) if run.happens(when, _on_gpu(run, event, one.source)))
            if (source := next(fills, None)) is not None:
                yield _report(run, event, stray, (source.site, f"filled from {device_text(source.source.device)} here"))
            elif site != event.point.site and (has_input or is_at_hand):
                yield _report(run, event, stray, (site, f"this result is on {device_text(other.device)}"))
            elif event.through_host and stray.rank != 0 and has_input:
                yield _report(run, event, stray, (None, ""))


def _on_gpu(run: Run, event: Returned, tensor: Tensor) -> Condition:
    if tensor.device.kind != "symbolic":
        return FALSE
    real = is_real(run, run.reach(event.point), tensor)
    return run.logic.both(real, on_accelerator(run, event.point, tensor.device))


def _is_given(run: Run, tensor: Tensor) -> Condition:
    """A caller who leaves the device out has asked for the default one."""
    symbol = tensor.device.which
    return run.logic.negate(facts.is_none(run, symbol)) if isinstance(symbol, Unknown) else TRUE


def _has_gpu_input(run: Run, event: Returned, when: Condition) -> bool:
    return any(
        run.happens(when, present, also, _on_gpu(run, event, tensor))
        for present, given in event.inputs
        for also, tensor in tensors_in(given)
    )


def _report(run: Run, event: Returned, stray: Tensor, sign: tuple[Site | None, str]) -> Diagnostic | None:
    message = f"{name_of(event.result, 'this result')} is returned on cpu, whatever device the function works on"
    remedy = "make it with that device, as in `device=x.device`, or return `.to(x.device)`"
    return run.report("DVL031", message, event.point, "on cpu when the rest is on a GPU", [why(stray), sign], remedy)
