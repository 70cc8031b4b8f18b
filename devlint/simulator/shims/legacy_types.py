"""`torch.cuda.FloatTensor`, `torch.FloatTensor`, `torch.Tensor(2, 3)` and their kin, which bypass the function mode."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devlint.live.origin import How, capture
from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import CPU
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops import devices
from devlint.simulator.ops.call import Args, Kwargs, run
from devlint.simulator.ops.moves import copy_to, device_of

_DTYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_NAMES = [f"{dtype}Tensor" for dtype in _DTYPES]


class _LegacyType(type):
    """A reference to one of these may outlive the simulation. It then acts as the type that it replaced."""

    _replaced: Any
    _on_cpu: Any
    is_cuda: bool

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not machines:
            return cls._replaced(*args, **kwargs)
        return _construct(cls._on_cpu, "cuda" if cls.is_cuda else "cpu", args, kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        if not machines:
            return isinstance(value, cls._replaced)
        return isinstance(value, cls._on_cpu) and (device_of(value).type == "cuda") == cls.is_cuda

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or kind is cls._replaced

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._on_cpu, name)


def _stand_in(module: Any, name: str) -> _LegacyType:
    facts = {"_replaced": getattr(module, name), "_on_cpu": getattr(torch, name), "is_cuda": module is torch.cuda}
    # Tensor.type() goes by the name that a class was made with.
    kind = _LegacyType(f"{module.__name__}.{name}", (), {**facts, "__module__": module.__name__})
    kind.__qualname__ = name
    return kind


_STAND_INS = [(module, name, _stand_in(module, name)) for module in (torch, torch.cuda) for name in _NAMES]


def _construct(make: Callable[..., Tensor], device_type: str, args: Args, kwargs: Kwargs) -> Tensor:
    __tracebackhide__ = True
    kwargs = dict(kwargs)
    named = kwargs.pop("device", None)
    device = devices.parse(device_type if named is None else named)
    if device.type != device_type:
        raise RuntimeError(
            f"legacy constructor expects device type: {device_type} but device type: {device.type} was passed"
        )
    if len(args) == 1 and isinstance(args[0], Tensor | torch.UntypedStorage | torch.TypedStorage):
        if isinstance(args[0], Tensor) and (found := device_of(args[0])).type != device_type:
            error = TypeError(f"expected TensorOptions(device={device_type}) (got TensorOptions(device={found}))")
            message = f"a legacy {device_type} constructor is given a tensor on {found}"
            advice = "convert a tensor with .to(device, dtype) or .float(), not with a constructor"
            fail(error, Failure(message, {"the tensor": args[0]}, "DVL011" if found is CPU else "DVL016", advice))
            return copy_to(make(*args, **kwargs), devices.tag_for(device, How.MOVED))
        return make(*args, **kwargs)
    target = devices.tag_for(device, How.DEFAULT if device.type == "cpu" else How.NAMED)
    with torch._C.DisableTorchFunction():
        result: Tensor = run(make, args, kwargs, target)
        if target.on_gpu and type(result) is Tensor:
            return copy_to(result, target)  # It may share memory with a NumPy array.
        set_tag(result, target)
    return result


def _new_tensor(kind: type[Tensor], *args: Any, **kwargs: Any) -> Tensor:
    __tracebackhide__ = True
    make = functools.partial(torch._C.TensorBase.__new__ if kind is Tensor else _new_subclass, kind)
    if not machines or (len(args) == 1 and isinstance(args[0], Tensor)):
        return make(*args, **kwargs)
    return _construct(make, "cuda" if machines[-1].cuda_made_default_type else "cpu", args, kwargs)


def _new_subclass(kind: type[Tensor], *args: Any, **kwargs: Any) -> Tensor:
    __tracebackhide__ = True
    with torch._C._DisableTorchDispatch():  # A tensor that a mode has seen is a plain Tensor for good.
        return torch._C.TensorBase.__new__(kind, *args, **kwargs)


def _sparse_on_gpu(make: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    device = next((value.device for value in args if isinstance(value, Tensor) and value.is_cuda), "cuda")
    return make(*args, **kwargs).to(device)


def _set_default_type(set_type: Callable[[Any], None], kind: Any) -> None:
    is_ours = isinstance(kind, _LegacyType)
    on_gpu = getattr(kind, "is_cuda", False) is True
    if on_gpu:
        torch.cuda._lazy_init()
    set_type(kind._on_cpu if is_ours else kind)
    machines[-1].cuda_made_default_type = capture(How.NAMED) if on_gpu else None


def install(patches: Patches) -> None:
    for module, name, kind in _STAND_INS:
        patches.set(module, name, kind)
    for name in _NAMES:
        if hasattr(torch.sparse, name):
            patches.replace(torch.cuda.sparse, name, functools.partial(_sparse_on_gpu, getattr(torch.sparse, name)))
    patches.set(Tensor, "__new__", staticmethod(_new_tensor))
    patches.wrap(torch._C, "_set_default_tensor_type", _set_default_type)
