"""Frequent calls that can skip the dispatch mode, whose round trip through C++ costs more than a small kernel does.

If all the arguments of one of these functions are on one device, nothing inside it can mismatch.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.origin import user_site
from devlint.simulator.core.tags import FIRM, Tag, common_tag, tag_new
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, run


def _only_we_are_watching() -> bool:
    return torch._C._len_torch_dispatch_stack() == 1 and not machines[-1].in_bad_fork


def _without_tensors(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if not _only_we_are_watching():
        return run(function, args, kwargs)
    with torch._C._DisableTorchDispatch():
        return function(*args, **kwargs)


def _item(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return (_without_tensors if type(args[0]) is Tensor else run)(function, args, kwargs)


def _on_one_device(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    # Autocast and forward-mode AD make tensors besides the result, and those need tags too.
    is_simple = _only_we_are_watching() and not torch.is_autocast_enabled("cuda") and forward_ad._current_level < 0
    with torch._C.DisableTorchFunction():
        lead = common_tag(args, kwargs) if is_simple else None
    if lead is None or lead.doubt:
        return run(function, args, kwargs)
    with torch._C._DisableTorchDispatch():
        result = function(*args, **kwargs)
    thread.activity.last_device = lead.device
    if not args or result is not args[0]:
        with torch._C.DisableTorchFunction():
            tag_new(result, Tag(lead.device, lead.origin, FIRM, user_site(sys._getframe(2))))
    return result


_LAYERS = "linear conv1d conv2d conv3d relu gelu silu"
_OPTIMIZER_STEPS = "add_ mul_ div_ lerp_ addcmul_ addcdiv_ sqrt"

HANDLERS: dict[Function, Handler] = {
    Tensor.item: _item,
    torch.ops.profiler._record_function_enter_new: _without_tensors,
    torch.ops.profiler._record_function_exit._RecordFunction: _without_tensors,
    **{getattr(functional, name): _on_one_device for name in _LAYERS.split()},
    **{getattr(torch, f"_foreach_{name}"): _on_one_device for name in _OPTIMIZER_STEPS.split()},
}
