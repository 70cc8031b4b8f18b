"""Calls that make a tensor on a named or default device. They run on the CPU, and their result is tagged."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils._device import DeviceContext, _device_constructors

from devlint.live.origin import How, capture
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import CPU, PINNED, Tag, storage_of, tag_of, tensors_in
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops import devices
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, argument, run
from devlint.simulator.ops.moves import all_moved, copy_to, device_of

# These take their device from a tensor among their data, and all but `tensor` may share memory with it.
_FROM_DATA: set[Function] = {
    torch.tensor,
    torch.as_tensor,
    torch.asarray,
    torch.sparse_coo_tensor,
    torch.sparse_compressed_tensor,
    torch.sparse_csr_tensor,
    torch.sparse_csc_tensor,
    torch.sparse_bsr_tensor,
    torch.sparse_bsc_tensor,
}
_ORIGIN = "_devlint_origin"
_FOLLOW_DEFAULT_DEVICE: set[Function] = set(_device_constructors())


def make(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """Handles the factories, and any other call that has a `device` or `pin_memory` argument."""
    __tracebackhide__ = True
    kwargs = dict(kwargs)
    pinned = kwargs.pop("pin_memory", False)
    device, how = _choose_device(function, args, kwargs)
    follows = next(tensors_in(args), None) if pinned and device is None else None
    if pinned and (device or (CPU if follows is None else device_of(follows))).type == "cuda":
        raise RuntimeError("Only dense CPU tensors can be pinned")
    if device is None:
        result = run(function, args, kwargs)
    elif function in _FROM_DATA:
        result = _from_data(function, args, kwargs, device, how)
    else:
        target = _target(device, how)
        if how is not How.DEFAULT:
            kwargs["device"] = devices.real(device)
        result = run(function, args, kwargs, target)
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in(result):
                if tag_of(tensor).origin is None or tag_of(tensor).doubt:
                    set_tag(tensor, target)
    if pinned:
        torch.cuda._lazy_init()
        setattr(storage_of(result), PINNED, True)
    return result


def _choose_device(function: Function, args: Args, kwargs: Kwargs) -> tuple[torch.device | None, How]:
    """None where the result simply follows a tensor argument."""
    named = kwargs.get("device")
    if named is not None:
        is_device = isinstance(named, str | torch.device) or devices.is_index(named)
        return devices.parse(named) if is_device else None, How.NAMED
    if function not in _FACTORIES or kwargs.get("out") is not None:
        return None, How.DEFAULT
    if function in _FOLLOW_DEFAULT_DEVICE and (context := _device_context()) is not None:
        return context.device, How.DEFAULT_DEVICE
    if function in _FROM_DATA and any(isinstance(value, Tensor) for value in (*args, *kwargs.values())):
        return None, How.DEFAULT
    if machines[-1].cuda_made_default_type:
        return devices.parse("cuda"), How.DEFAULT_DEVICE
    return CPU, How.DEFAULT


def _device_context() -> DeviceContext | None:
    """set_default_device puts its mode at the bottom of the stack, so it has not had its turn yet."""
    bottom = torch._C._get_function_stack_at(0) if torch._C._len_torch_function_stack() else None
    return bottom if isinstance(bottom, DeviceContext) else None


def note_default_device(initialise: Function, context: DeviceContext, device: Any) -> None:
    """Stands in for the constructor of a DeviceContext."""
    initialise(context, device)
    setattr(context, _ORIGIN, capture(How.NAMED))


def _target(device: torch.device, how: How) -> Tag:
    __tracebackhide__ = True
    tag = devices.tag_for(device, how)
    if how is not How.DEFAULT_DEVICE or tag.origin is None:
        return tag
    chosen = getattr(_device_context(), _ORIGIN, machines[-1].cuda_made_default_type)
    return Tag(tag.device, tag.origin._replace(default_set=chosen))


def _from_data(function: Function, args: Args, kwargs: Kwargs, device: torch.device, how: How) -> Any:
    __tracebackhide__ = True
    kwargs["device"] = devices.real(device)
    data = argument(args, kwargs, 0, "obj")
    if kwargs.get("copy") is False:
        source = device_of(data) if isinstance(data, Tensor) else CPU
        if source != device and "cuda" in (source.type, device.type):
            raise ValueError(f"can't alias tensor from device '{source}' to '{device}'.")
    if any(isinstance(value, Tensor) for value in (*args, *kwargs.values())):
        return run(function, *all_moved((args, kwargs), device))
    target = _target(device, how)
    result = run(function, args, kwargs, target)
    if target.on_gpu and function is not torch.tensor and result.layout is torch.strided:
        # It may share memory with a NumPy array, which a tensor on a GPU cannot.
        set_tag(result, Tag(CPU))
        return copy_to(result.detach(), target).requires_grad_(result.requires_grad)
    set_tag(result, target)
    return result


def _new_tensor(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    if kwargs.get("device") is None and isinstance(argument(args, kwargs, 1, "data"), Tensor):
        kwargs = {**kwargs, "device": device_of(args[0])}  # Not that of the data.
    return make(function, args, kwargs)


def _new(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    if len(args) == 2 and isinstance(args[1], Tensor):
        expected, got = (device_of(tensor).type for tensor in args)
        if {expected, got} == {"cpu", "cuda"}:
            error = TypeError(f"expected TensorOptions(device={expected}) (got TensorOptions(device={got}))")
            fail(error, Failure("", {"the tensor": args[0], "the data": args[1]}, operation="new"))
            args = all_moved(args, device_of(args[0]))
    return make(function, args, kwargs) if kwargs else run(function, args, kwargs)


_FACTORIES = {*_FOLLOW_DEFAULT_DEVICE - {torch.vander, torch.nested.nested_tensor}, *_FROM_DATA}
HANDLERS: dict[Function, Handler] = {
    **dict.fromkeys(_FACTORIES, make),
    Tensor.new_tensor: _new_tensor,
    Tensor.new: _new,
}
