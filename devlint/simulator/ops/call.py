"""Running one call from Python into torch, so that the operators inside it know what it was asked to do."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from devlint.live.frames import user_site
from devlint.simulator.core.machine import Call, thread
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import CPU, FIRM, GUESS, Tag, tag_of, tensors_in

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Handler = Callable[[Function, Args, Kwargs], Any]
NO_KWARGS: Kwargs = {}
_CPU_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
_casts_on_cpu = functools.partial(torch.is_autocast_enabled, "cpu")


class Argument(NamedTuple):
    """A tensor that an operator is given."""

    name: str
    tensor: torch.Tensor
    tag: Tag
    written: bool
    keyword_only: bool
    position: int | None  # Within a list.

    @property
    def device(self) -> torch.device:
        return self.tag.device


def run(function: Function, args: Args, kwargs: Kwargs, target: Tag | None = None) -> Any:
    """`target` is the tag for whatever the call allocates, if it names a device."""
    __tracebackhide__ = True
    activity = thread.activity
    outer = activity.call
    activity.call = (function, args, target)
    try:
        result = _beside_cpu_autocast(function, args, kwargs) if _casts_on_cpu() else function(*args, **kwargs)
    finally:
        activity.call = outer
    if activity.guessed and outer is None:
        activity.guessed = False
        settle(result)
    return result


def _beside_cpu_autocast(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """`autocast("cpu")` leaves a GPU's tensors alone."""
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        is_on_gpu = any(tag_of(tensor).on_gpu for tensor in tensors_in([args, [*kwargs.values()]]))
    with torch._C._ExcludeDispatchKeyGuard(_CPU_AUTOCAST) if is_on_gpu else contextlib.nullcontext():
        return function(*args, **kwargs)


def guess_for(call: Call) -> Tag:
    """Where C++ means to put a tensor that it allocates during this call: beside the call's main argument."""
    tensors = list(tensors_in(call[1]))
    # A 0-dim argument may be a number in disguise, as in `x * scale` or `x.view(n)`.
    main = next((t for t in tensors if t.dim()), None)
    tags = [tag_of(t) for t in (tensors if main is None else [main])]
    tag = next((tag for tag in tags if tag.on_gpu), Tag(CPU) if main is None else tags[0])
    return Tag(tag.device if tag.on_gpu else CPU, tag.origin, GUESS)


def argument(args: Args, kwargs: Kwargs, position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def settle(result: Any) -> None:
    """Make the guessed tags in a result firm."""
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(result):
            tag = tag_of(tensor)
            if tag.doubt == GUESS:
                set_tag(tensor, Tag(tag.device, tag.origin, FIRM, user_site(sys._getframe())))
