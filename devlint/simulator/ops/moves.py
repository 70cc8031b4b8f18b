"""`to`, `cuda`, `cpu`, `type` and `type_as`. A move is a copy with a new tag."""

from __future__ import annotations

import functools
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from devlint.live.origin import How
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import CPU, LAST_COPY, META, PINNED, Tag, storage_of, tag_of
from devlint.simulator.ops import devices
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, argument, run

_to = torch._C.TensorBase.to
MOVES = "devlint.moves"  # In the metadata of a node that autograd takes for a mere copy.


def device_of(tensor: Tensor) -> torch.device:
    with torch._C.DisableTorchFunction():
        tag = tag_of(tensor)
        return tag.device if tag.on_gpu else META if tensor.is_meta else CPU if tensor.is_cpu else tensor.device


def move(
    tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None, how: How = How.MOVED, **options: Any
) -> Tensor:
    """As `tensor.to(device, dtype, **options)`. Call it from a handler of the function mode."""
    __tracebackhide__ = True
    source = device_of(tensor)
    if devices.resolve(device) == source:
        return cast(Tensor, run(_to, (tensor,), {"dtype": dtype, **options}))
    target = devices.tag_for(device, how, source)
    options = {**options, "device": devices.real(device), "dtype": dtype, "copy": True}
    moved: Tensor = run(_to, (tensor,), options, target)
    with torch._C.DisableTorchFunction():
        set_tag(moved, target)
        if target.device is CPU and source.type == "cuda" and options.get("non_blocking"):
            setattr(storage_of(moved), PINNED, True)
        storage = storage_of(tensor)
        if storage is not None:
            setattr(storage, LAST_COPY, target)
        if moved.grad_fn is not None:
            moved.grad_fn.metadata[MOVES] = True  # type: ignore[index]
            moved.grad_fn.register_hook(functools.partial(_move_gradient_back, Tag(source, tag_of(tensor).origin)))
    return moved


def all_moved(values: Any, device: torch.device) -> Any:
    """The same arguments, with every tensor that has data on this device."""
    return tree_map_only(Tensor, lambda tensor: tensor if device_of(tensor) is META else move(tensor, device), values)


def copy_to(tensor: Tensor, tag: Tag) -> Tensor:
    """A differentiable copy with this tag."""
    with torch._C.DisableTorchFunction():
        copy: Tensor = run(_to, (tensor,), {"device": devices.real(tag.device), "copy": True}, tag)
        set_tag(copy, tag)
    return copy


def _move_gradient_back(source: Tag, gradients: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    # To autograd the move went from the CPU to the CPU, so its backward does nothing.
    return tuple(None if gradient is None else copy_to(gradient, source) for gradient in gradients)


def _stays_on_cpu(tensor: Tensor, device: torch.device) -> bool:
    """Such a call is left as it was written, for a tracer to record."""
    return device.type == "cpu" and device_of(tensor) is CPU


def _tensor_to(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    tensor, *rest = args
    options = dict(kwargs)
    first = rest[0] if rest else options.pop("device", None)
    if first is None and not rest:
        first = options.pop("tensor", None)
    if first is None or isinstance(first, torch.dtype | type):
        return run(function, args, kwargs)
    if isinstance(first, Tensor):
        device, names = device_of(first), ["non_blocking", "copy"]
        options["dtype"] = first.dtype
    elif isinstance(first, str | torch.device) or devices.is_index(first):
        device, names = devices.parse(first), ["dtype", "non_blocking", "copy"]
    else:
        return run(function, args, kwargs)
    given = dict(zip(names, rest[1:], strict=False))
    if len(rest) > len(names) + 1 or given.keys() & options.keys() or (rest and "device" in options):
        return run(function, args, kwargs)  # torch rejects these arguments in its own words.
    return run(function, args, kwargs) if _stays_on_cpu(tensor, device) else move(tensor, device, **given, **options)


def _tensor_cuda(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    named = argument(args, kwargs, 1, "device")
    device = devices.parse("cuda" if named is None else named)
    if device.type != "cuda":
        raise RuntimeError("Invalid device, must be cuda device")
    return move(args[0], device, **{k: v for k, v in kwargs.items() if k not in ("device", "async")})


def _tensor_cpu(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    return run(function, args, kwargs) if _stays_on_cpu(args[0], CPU) else move(args[0], CPU, **kwargs)


def _tensor_type(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    tensor, wanted = args[0], argument(args, kwargs, 1, "dtype")
    source = device_of(tensor)
    if wanted is None:
        name = function(tensor)
        return name.replace("torch.", "torch.cuda.", 1) if source.type == "cuda" else name
    if wanted is Tensor:
        wanted = (
            torch.empty(0).type().replace("torch.", "torch.cuda." if machines[-1].cuda_made_default_type else "torch.")
        )
    name = f"{wanted.__module__}.{wanted.__qualname__}" if isinstance(wanted, type) else wanted
    if not isinstance(name, str):
        return run(function, args, kwargs)
    if source is CPU and not name.startswith("torch.cuda."):
        return run(function, (tensor, name, *args[2:]), {k: v for k, v in kwargs.items() if k != "dtype"})
    dtype = function(torch.empty(0, device=CPU), name.replace("torch.cuda.", "torch.").replace(".sparse", "")).dtype
    if not name.startswith("torch.cuda."):
        return move(tensor, CPU, dtype, How.CPU_TYPE)
    return move(tensor, source if source.type == "cuda" else devices.parse("cuda"), dtype)


def _tensor_type_as(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    other = argument(args, kwargs, 1, "other")
    if not isinstance(other, Tensor) or _stays_on_cpu(args[0], device_of(other)):
        return run(function, args, kwargs)
    return move(args[0], device_of(other), other.dtype)


HANDLERS: dict[Function, Handler] = {
    Tensor.to: _tensor_to,
    Tensor.cuda: _tensor_cuda,
    Tensor.cpu: _tensor_cpu,
    Tensor.type: _tensor_type,
    Tensor.type_as: _tensor_type_as,
}
