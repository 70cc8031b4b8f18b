"""Running one call from Python into torch, so that the operators inside it know what it was asked to do."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from devlint.live.frames import user_site
from devlint.simulator.core.machine import Call, address_of, gpu_generators, machines, thread
from devlint.simulator.core.tagging import set_tag, tag_new
from devlint.simulator.core.tags import CPU, FIRM, GUESS, Tag, common_tag, tag_of, tensors_in

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Handler = Callable[[Function, Args, Kwargs], Any]
NO_KWARGS: Kwargs = {}
_STORAGES = (torch.UntypedStorage, torch.TypedStorage)
_NAMES = (str, torch.device)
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


def only_we_are_watching() -> bool:
    machine = machines[-1]
    must_see_all = machine.layers or machine.in_bad_fork or machine.has_saved_tensor_hooks
    return not must_see_all and torch._C._len_torch_dispatch_stack() == 1


def run(function: Function, args: Args, kwargs: Kwargs, target: Tag | None = None) -> Any:
    """`target` is the tag for whatever the call allocates, if it names a device."""
    __tracebackhide__ = True
    activity = thread.activity
    outer = activity.call
    activity.call = (function, args, target)
    try:
        if machines and not machines[-1].touched_gpu:
            lead = _lead_on_cpu(args, kwargs) if outer is None and target is None else None
            result = function(*args, **kwargs) if lead is None else _without_the_mode(function, args, kwargs, lead)
        elif activity.lifted_mode is not None and not torch._C._len_torch_dispatch_stack():
            result = _with_the_mode(function, args, kwargs)
        elif _casts_on_cpu():
            result = _beside_cpu_autocast(function, args, kwargs)
        else:
            result = function(*args, **kwargs)
    finally:
        activity.call = outer
    if activity.guessed and outer is None:
        activity.guessed = False
        settle(result)
    return result


def _lead_on_cpu(args: Args, kwargs: Kwargs) -> Tag | None:
    """The tag for the results, if the call has only plain CPU tensors, and neither names a GPU nor adopts a storage."""
    if not only_we_are_watching() or any(machine.touched_gpu for machine in machines):
        return None
    if any(map(_may_place, (*args, *kwargs.values()))):
        return None
    with torch._C.DisableTorchFunction():
        lead = common_tag(args, kwargs)
    return lead if lead is not None and lead.device is CPU and not lead.doubt else None


def _may_place(value: Any) -> bool:
    if isinstance(value, torch._C.Generator):
        return address_of(value) in gpu_generators
    return isinstance(value, _STORAGES) or (isinstance(value, _NAMES) and "cuda" in str(value))


def _without_the_mode(function: Function, args: Args, kwargs: Kwargs, lead: Tag) -> Any:
    """Under any dispatch mode torch takes other ways, which round differently and skip some version counts.

    So until a GPU is used, calls on the CPU run as they would with no simulator, and only their results are tagged.
    """
    __tracebackhide__ = True
    activity = thread.activity
    mode = activity.lifted_mode = torch._C._pop_torch_dispatch_stack(None)
    try:
        result = function(*args, **kwargs)
    finally:
        activity.lifted_mode = None
        torch._C._push_on_torch_dispatch_stack(mode)
    with torch._C.DisableTorchFunction():
        tag_new(result, Tag(CPU, lead.origin, FIRM, user_site(sys._getframe())))
    return result


def _with_the_mode(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """A hook has used a GPU in the middle of such a call."""
    __tracebackhide__ = True
    torch._C._push_on_torch_dispatch_stack(thread.activity.lifted_mode)
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._pop_torch_dispatch_stack(None)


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
