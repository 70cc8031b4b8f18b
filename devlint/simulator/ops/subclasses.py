"""Tensor subclasses with their own `__torch_dispatch__`, such as DTensor and jagged tensors.

Their code is written for real devices, so it runs as the program's own does: it sees simulated devices, and may name
them. The plain operators that it runs are checked and tagged as usual.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch._ops import OpOverload

from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tags import tag_of, tensors_in
from devlint.simulator.ops import function_mode
from devlint.simulator.ops.call import Args, Kwargs


def hand_over(mode: Any, overload: OpOverload, args: Args, kwargs: Kwargs) -> Any:
    """Called by the dispatch mode, which can reach the subclass only by returning NotImplemented.

    That would leave no moment to turn the function mode off again. So the operator is issued a second time, from here.
    """
    __tracebackhide__ = True
    activity = thread.activity
    pending = activity.handing_over
    # torch may ask the subclass other things on the way, or the same thing twice. What the subclass issues is a call.
    if overload in pending and activity.call is None:
        pending[overload]()
        return NotImplemented
    if not machines or not machines[-1].touched_gpu or not isinstance(overload, OpOverload):
        return NotImplemented
    kwargs = _with_simulated_device(args, kwargs)
    subclasses_see_functions = torch._C._is_torch_function_enabled()
    with contextlib.ExitStack() as scope:

        def arrive() -> None:
            scope.enter_context(torch._C._EnableTorchFunction())
            if not subclasses_see_functions:
                scope.enter_context(torch._C.DisableTorchFunctionSubclass())

        scope.enter_context(function_mode.resumed())
        scope.enter_context(torch._C.DisableTorchFunction())
        torch._C._push_on_torch_dispatch_stack(mode)
        activity.handing_over = {**pending, overload: arrive}
        try:
            return overload._op(*args, **kwargs)
        finally:
            activity.handing_over = pending
            torch._C._pop_torch_dispatch_stack(None)


def _with_simulated_device(args: Args, kwargs: Kwargs) -> Kwargs:
    """The "cpu" that an operator is given stands for the device that the call named, or else for the operand's."""
    if getattr(kwargs.get("device"), "type", None) != "cpu":
        return kwargs
    call = thread.activity.call
    with torch._C.DisableTorchFunction():
        tag = (call and call[2]) or next(map(tag_of, tensors_in(args)), None)
    return {**kwargs, "device": tag.device} if tag and tag.on_gpu else kwargs
