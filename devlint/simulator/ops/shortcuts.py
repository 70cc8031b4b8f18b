"""Frequent calls that can skip the dispatch mode, whose round trip through C++ costs more than a small kernel does.

If all the arguments of one of these functions are on one device, nothing inside it can mismatch.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional

from devlint.live.frames import user_site
from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tagging import tag_new
from devlint.simulator.core.tags import FIRM, Tag, common_tag
from devlint.simulator.ops import half_precision, kernels
from devlint.simulator.ops.call import NO_KWARGS, Args, Function, Handler, Kwargs, only_we_are_watching, run


def _without_tensors(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if not only_we_are_watching():
        return run(function, args, kwargs)
    with torch._C._DisableTorchDispatch():
        return function(*args, **kwargs)


def _item(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return (_without_tensors if type(args[0]) is Tensor else run)(function, args, kwargs)


def cast(tensor: Tensor, dtype: torch.dtype) -> Any:
    """For autocast, which runs inside another call."""
    __tracebackhide__ = True
    return _on_one_device(Tensor.to, (tensor, dtype), NO_KWARGS, _directly)


def lowered_layer(layer: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The same, for a layer whose operands it has cast."""
    __tracebackhide__ = True
    whole = functools.partial(half_precision.run_whole, layer)
    return _on_one_device(whole, args, kwargs, lambda *_: layer(*args, **kwargs))


def _directly(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)


def _on_one_device(function: Function, args: Args, kwargs: Kwargs, otherwise: Handler = run) -> Any:
    __tracebackhide__ = True
    # Forward-mode AD makes tensors besides the result, and those need tags too.
    is_simple = machines and only_we_are_watching() and forward_ad._current_level < 0
    with torch._C.DisableTorchFunction():
        lead = common_tag(args, kwargs) if is_simple else None
    if lead is None or lead.doubt:
        return otherwise(function, args, kwargs)
    try:
        with torch._C._DisableTorchDispatch():
            result = function(*args, **kwargs)
    except RuntimeError as error:
        if lead.on_gpu:
            kernels.refuse_if_out_of_memory(error)
        raise
    thread.activity.last_device = lead.device
    if not args or result is not args[0]:
        with torch._C.DisableTorchFunction():
            tag_new(result, Tag(lead.device, lead.origin, FIRM, user_site(sys._getframe(2))))
    return result


def _layer(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        is_usual = args and getattr(args[0], "dtype", None) in (torch.float32, torch.float64)
    return (_on_one_device if is_usual and not torch._C._is_any_autocast_enabled() else run)(function, args, kwargs)


def _loss(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    # The tensors that it saves for backward get no tag, which a hook would notice. Half precision may need the mode.
    with torch._C.DisableTorchFunction():
        is_simple = not machines[-1].must_follow_backward and args and getattr(args[0], "dtype", None) is torch.float32
    is_altered = torch._C._get_deterministic_algorithms() or torch._C._is_any_autocast_enabled()
    return (_on_one_device if is_simple and not is_altered else run)(function, args, kwargs)


_LOSSES = "cross_entropy nll_loss mse_loss binary_cross_entropy_with_logits"
LAYERS = "linear conv1d conv2d conv3d"
_ACTIVATIONS = "relu gelu silu"
_OPTIMIZER_STEPS = "add_ mul_ div_ lerp_ addcmul_ addcdiv_ sqrt"

HANDLERS: dict[Function, Handler] = {
    Tensor.item: _item,
    torch.ops.profiler._record_function_enter_new: _without_tensors,
    torch.ops.profiler._record_function_exit._RecordFunction: _without_tensors,
    **{getattr(functional, name): _layer for name in LAYERS.split()},
    **{getattr(functional, name): _on_one_device for name in _ACTIVATIONS.split()},
    **{getattr(functional, name): _loss for name in _LOSSES.split()},
    **{getattr(torch, f"_foreach_{name}"): _on_one_device for name in _OPTIMIZER_STEPS.split()},
}
