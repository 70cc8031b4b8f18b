"""The mode that sees calls as Python makes them. It handles all that names a device or asks for one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tags import PLAIN_TYPES
from devlint.simulator.ops import (
    composites,
    factories,
    fourier,
    gradients,
    host,
    moves,
    plain_backward,
    queries,
    shortcuts,
)
from devlint.simulator.ops.call import NO_KWARGS, Args, Function, Handler, Kwargs, run

HANDLERS: dict[Function, Handler] = {
    **factories.HANDLERS,
    **moves.HANDLERS,
    **queries.HANDLERS,
    **host.HANDLERS,
    **gradients.HANDLERS,
    **composites.HANDLERS,
    **fourier.HANDLERS,
    **shortcuts.HANDLERS,
    **plain_backward.HANDLERS,
}
_INDIFFERENT = frozenset(queries.INDIFFERENT)


class FunctionMode(TorchFunctionMode):
    def __torch_function__(
        self, function: Function, types: tuple[type, ...], args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        __tracebackhide__ = True
        if function in _INDIFFERENT or not machines:
            return function(*args, **kwargs) if kwargs else function(*args)
        kwargs = kwargs or NO_KWARGS
        for kind in types:
            if kind not in PLAIN_TYPES and _overrides_functions(kind):
                # The subclass goes first, and sees the call as it was written. What it then calls comes back here.
                return NotImplemented
        handler = HANDLERS.get(function)
        if handler is not None:
            return handler(function, args, kwargs)
        if kwargs and ("device" in kwargs or "pin_memory" in kwargs):
            return factories.make(function, args, kwargs)
        return run(function, args, kwargs)


def _overrides_functions(kind: Any) -> bool:
    return (
        kind.__torch_function__ is not torch._C._disabled_torch_function_impl and torch._C._is_torch_function_enabled()
    )


# One for all threads. torch 2.6 crashes if its own stack holds the only reference to a mode.
MODE = FunctionMode()


@contextlib.contextmanager
def resumed() -> Iterator[None]:
    """For the program's own code, called back from inside a call to torch, where the mode is off."""
    activity = thread.activity
    call, activity.call = activity.call, None
    is_off = not is_on_stack()
    if is_off:
        torch._C._push_on_torch_function_stack(MODE)
    try:
        yield
    finally:
        activity.call = call
        if is_off:
            torch._C._pop_torch_function_stack()


def is_on_stack() -> bool:
    return any(torch._C._get_function_stack_at(i) is MODE for i in range(torch._C._len_torch_function_stack()))
