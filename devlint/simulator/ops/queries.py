"""What a tensor says about its device.

These answers come from the function mode, as the handling of `device="cuda"` does. So wherever that mode is off (inside
torch's Python functions, in a custom operator's kernel), a tensor says "cpu", which is harmless to pass on.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.tags import tag_of
from devlint.simulator.ops import devices, waiting
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, run
from devlint.simulator.ops.moves import device_of

# The device of the tensor whose repr is being built.
_being_printed: ContextVar[torch.device | None] = ContextVar("_being_printed", default=None)


def getter(name: str) -> Function:
    """The function that a mode is given when this attribute is read."""
    return getattr(Tensor, name).__get__  # type: ignore[no-any-return]


def _on_gpu(answer: Function) -> Handler:
    def handler(function: Function, args: Args, kwargs: Kwargs) -> Any:
        tag = tag_of(args[0])
        return answer(tag.device) if tag.on_gpu else function(*args, **kwargs)

    return handler


def _repr(function: Function, args: Args, kwargs: Kwargs) -> Any:
    device = device_of(args[0])
    if device.type == "cuda":
        waiting.wait_for_gpu()
    token = _being_printed.set(device if device.type == "cuda" else None)
    try:
        return run(function, args, kwargs)
    finally:
        _being_printed.reset(token)


def with_device_suffix(add_suffixes: Function, text: str, suffixes: list[str], *args: Any, **kwargs: Any) -> Any:
    """Stands in for the step of a tensor's repr that appends `dtype=...` and the like."""
    device = _being_printed.get()
    if device is not None:
        suffixes = [f"device='{device}'", *(suffix for suffix in suffixes if not suffix.startswith("device="))]
    return add_suffixes(text, suffixes, *args, **kwargs)


def _device(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if len(args) == 1 and not kwargs and devices.is_index(args[0]):
        return devices.parse(args[0])
    return function(*args, **kwargs)


def _parse_to(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if args and isinstance(args[0], Tensor):
        return (device_of(args[0]), *function(*args, **kwargs)[1:])
    if args and devices.is_index(args[0]):
        args = (devices.parse(args[0]), *args[1:])
    if devices.is_index(kwargs.get("device")):
        kwargs = {**kwargs, "device": devices.parse(kwargs["device"])}
    return function(*args, **kwargs)


HANDLERS: dict[Function, Handler] = {
    getter("device"): _on_gpu(lambda device: device),
    getter("is_cuda"): _on_gpu(lambda device: True),
    getter("is_cpu"): _on_gpu(lambda device: False),
    Tensor.get_device: _on_gpu(lambda device: device.index),
    torch.get_device: _on_gpu(lambda device: device.index),
    Tensor.is_shared: _on_gpu(lambda device: True),
    Tensor.record_stream: _on_gpu(lambda device: None),
    Tensor.__repr__: _repr,
    Tensor.__format__: _repr,
    torch.device: _device,
    torch._C._nn._parse_to: _parse_to,
}

# Questions that have nothing to do with devices, and are asked so often that they skip all bookkeeping.
INDIFFERENT: list[Function] = [
    *map(getter, ["dtype", "shape", "ndim", "layout", "requires_grad", "is_sparse", "is_leaf", "is_nested"]),
    *(Tensor.dim, Tensor.size, Tensor.numel, Tensor.stride, Tensor.__len__, Tensor.__hash__, Tensor.is_contiguous),
    *(Tensor.is_complex, Tensor.is_floating_point, torch.is_complex, torch.is_floating_point),
    torch._C._set_grad_enabled,
]
