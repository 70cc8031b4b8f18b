"""Raising, or passing over, a failure that CUDA would have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, NoReturn

import torch

from devlint.live import findings, frames, raised
from devlint.live.findings import Finding
from devlint.live.frames import Stop
from devlint.live.origin import Origin
from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tags import Tag, tag_of
from devlint.simulator.explain import report


class Failure(NamedTuple):
    """What is known where a failure is noticed. The diagnosis fills in what is left empty."""

    message: str
    suspects: Mapping[str, torch.Tensor] = {}  # By torch's name for each, which is shown if the program has none.
    code: str = ""
    advice: str = ""
    operation: str = ""
    expected: Tag | None = None  # Where the result was to be, if no operand shows that.
    events: tuple[tuple[str, Origin], ...] = ()  # Other lines that played a part, each with a label.


def fail(error: Exception, failure: Failure) -> None:
    """Raise `error` with a report. Returns only under keep_going: the caller then carries on as if all were well."""
    __tracebackhide__ = True
    machine = machines[-1]
    if not machine.options.keep_going:
        abort(error, failure)
    # Explaining is slow, and a training loop meets the same bug at every step.
    with torch._C.DisableTorchFunction():
        origins = [tag_of(tensor).origin for tensor in failure.suspects.values()]
    route = (failure.code, frames.route(), *origins)
    if route in machine.explained:  # A loop over a tensor's elements comes here too often to look at each frame.
        return
    machine.explained.add(route)
    stack = list(frames.stack())
    occasion = (failure.code, *(stop.site for stop in report.shown(stack)), *origins)
    if occasion not in machine.explained:
        machine.explained.add(occasion)
        record(failure, stack, passed_over=True)


def abort(error: Exception, failure: Failure) -> NoReturn:
    """For a failure that cannot be passed over."""
    __tracebackhide__ = True
    attach(error, record(failure, list(frames.stack())))
    if thread.activity.in_script:
        thread.activity.script_error = error
    raise error


def record(failure: Failure, stack: list[Stop], passed_over: bool = False) -> Finding:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        mismatch = report.build(failure, stack, passed_over)
    if machines and mismatch.cause not in machines[-1].mismatches:
        machines[-1].mismatches[mismatch.cause] = mismatch
        machines[-1].on_mismatch(mismatch)
    return mismatch


def attach(error: BaseException, mismatch: Finding) -> None:
    """As a note, the report follows the exception into tracebacks, test reports and parent processes."""
    findings.attach(error, [mismatch])
    vars(error).setdefault("__notes__", []).append(f"\n{mismatch.report}")
    raised.announce(error)
