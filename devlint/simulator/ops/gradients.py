"""The places where Python gets to see a gradient.

The autograd engine moves gradients between devices in ways that leave no trace on a CPU, so their tags are provisional
while they are inside it. Each way out settles the tag, since a gradient is always on its tensor's device.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.machine import follow_every_backward
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import Tag, tag_of
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, argument, run
from devlint.simulator.ops.moves import copy_to, device_of
from devlint.simulator.ops.queries import getter


def settled(gradient: Any, owner: Tag) -> Any:
    """The gradient, firmly on its owner's device. It is copied rather than moved, as others may hold it too."""
    if not isinstance(gradient, Tensor):
        return gradient
    with torch._C.DisableTorchFunction():
        tag = tag_of(gradient)
        if tag.device is not owner.device and (tag.on_gpu or owner.on_gpu):
            return copy_to(gradient, owner)
        if tag.doubt:
            set_tag(gradient, owner)
    return gradient


def _get_grad(function: Function, args: Args, kwargs: Kwargs) -> Any:
    gradient = function(*args)
    if gradient is not None and tag_of(gradient).doubt:
        set_tag(gradient, tag_of(args[0]))
    return gradient


def _set_grad(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    tensor, gradient = args
    if isinstance(gradient, Tensor) and not tag_of(gradient).doubt:
        expected, got = device_of(tensor), device_of(gradient)
        if expected != got and "cuda" in (expected.type, got.type):
            words = (
                f"attempting to assign a gradient located on device with index '{got.index}' to a tensor located on "
                f"device with index '{expected.index}'"
                if expected.type == got.type
                else f"attempting to assign a gradient with device type '{got.type}' to a tensor with device type "
                f"'{expected.type}'"
            )
            error = RuntimeError(f"{words}. Please ensure that the gradient and the tensor are on the same device")
            suspects = {"the tensor": tensor, "the gradient": gradient}
            fail(error, Failure(f"a gradient on {got} is assigned to a tensor on {expected}", suspects))
            gradient = settled(gradient, tag_of(tensor))
    return function(tensor, gradient)


def _set_data(function: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, data = args
    if isinstance(data, Tensor) and tensor.requires_grad and tensor.is_leaf and type(data) is Tensor:
        _get_grad(getter("grad"), (tensor,), {})
        changes_device = tag_of(tensor).device is not tag_of(data).device
        if changes_device and data.layout is torch.strided and data.is_cpu and tensor.is_cpu:
            # A change of device or dtype discards the gradient accumulator, and DDP's hooks with it.
            other_dtype = torch.float32 if tensor.dtype is torch.float64 else torch.float64
            function(tensor, torch.empty(0, dtype=other_dtype, device="cpu"))
    return function(tensor, data)


def _register_hook(function: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, hook = args[0], argument(args, kwargs, 1, "hook")
    follow_every_backward()
    # A leaf may be moved later on. Any other tensor stays where it is, and must not be kept alive by its hook.
    leaf, tag = tensor if tensor.is_leaf else None, tag_of(tensor)

    @functools.wraps(hook)
    def with_settled_gradient(gradient: Tensor | None) -> Any:
        with torch._C.DisableTorchFunction():
            owner = tag if leaf is None else tag_of(leaf)
        return hook(settled(gradient, owner))

    return run(function, (tensor, with_settled_gradient), {})


def _get_grad_fn(function: Function, args: Args, kwargs: Kwargs) -> Any:
    node = function(*args)
    if node is not None:
        follow_every_backward()
    return node


def _retain_grad(function: Function, args: Args, kwargs: Kwargs) -> Any:
    follow_every_backward()
    return run(function, args, kwargs)


def _setter(name: str) -> Function:
    return getattr(Tensor, name).__set__  # type: ignore[no-any-return]


HANDLERS: dict[Function, Handler] = {
    getter("grad"): _get_grad,
    getter("_grad"): _get_grad,
    _setter("grad"): _set_grad,
    _setter("data"): _set_data,
    getter("grad_fn"): _get_grad_fn,
    Tensor.retain_grad: _retain_grad,
    Tensor.register_hook: _register_hook,
}
