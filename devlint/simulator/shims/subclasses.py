"""What wrapper subclasses and nested tensors do where no mode sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from devlint.live.origin import How
from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tagging import tag_storage
from devlint.simulator.core.tags import CPU
from devlint.simulator.ops import devices, fused_attention
from devlint.simulator.ops.call import argument
from devlint.simulator.ops.moves import device_of

_DEVICE = 7  # The position of that argument of _make_wrapper_subclass.


def install(patches: Patches) -> None:
    patches.set(Tensor, "_make_wrapper_subclass", staticmethod(_new_wrapper))
    patches.wrap(Tensor, "_reduce_ex_internal", _reduce)
    patches.on_import(
        "torch.nested._internal.ops", lambda ops: patches.wrap(ops, "jagged_scaled_dot_product_attention", _attention)
    )
    patches.on_import("torch.distributed.tensor._dispatch", functools.partial(_patch_dtensor, patches))


def _patch_dtensor(patches: Patches, dispatch: ModuleType) -> None:
    """Its operator for random numbers has a kernel in Python, but only for real CUDA tensors."""
    if hasattr(dispatch, "run_dtensor_rng_op"):
        patches.set(dispatch, "run_dtensor_rng_op", dispatch.run_dtensor_rng_op.py_kernels[torch._C.DispatchKey.CUDA])


def _new_wrapper(*args: Any, **kwargs: Any) -> Tensor:
    """A wrapper has no data, but a real CUDA device would still send torch to the driver."""
    __tracebackhide__ = True
    make: Callable[..., Tensor] = torch._C.TensorBase._make_wrapper_subclass
    named = argument(args, kwargs, _DEVICE, "device")
    if not machines or named is None or devices.parse(named).type != "cuda":
        return make(*args, **kwargs)
    tag = devices.tag_for(devices.parse(named), How.NAMED)
    if len(args) > _DEVICE:
        wrapper = make(*args[:_DEVICE], CPU, *args[_DEVICE + 1 :], **kwargs)
    else:
        wrapper = make(*args, **{**kwargs, "device": CPU})
    with torch._C.DisableTorchFunction():
        tag_storage(torch._C.TensorBase.untyped_storage(wrapper), tag)
    return wrapper


def _reduce(reduce: Callable[..., Any], tensor: Tensor, protocol: int) -> Any:
    rebuild, args = reduce(tensor, protocol)
    if rebuild is torch._utils._rebuild_wrapper_subclass:
        args = tuple(device_of(tensor) if isinstance(value, torch.device) else value for value in args)
    return rebuild, args


def _attention(attention: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    __tracebackhide__ = True
    operands = [argument(args, kwargs, position, name) for position, name in enumerate(["query", "key", "value"])]
    is_valid = all(isinstance(t, Tensor) and t.is_nested and t.device == operands[0].device for t in operands)
    is_fused = is_valid and operands[0].is_cuda and fused_attention.is_needed(operands[0])
    return (fused_attention.attend if is_fused else attention)(*args, **kwargs)
