"""Calls that need host memory: NumPy, DLPack and pinning."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.tags import CPU, PINNED, Tag, storage_of, tag_of
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops import waiting
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, run
from devlint.simulator.ops.moves import copy_to, move
from devlint.simulator.ops.queries import getter


def need_cpu(tensor: Any, role: str, user: str, error: Exception, advice: str = "") -> None:
    """Fail with `error` if this is a GPU tensor."""
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        if isinstance(tensor, Tensor) and (tag := tag_of(tensor)).on_gpu and not tag.doubt:
            message = f"{user} needs a CPU tensor, and got one on {tag.device}"
            fail(error, Failure(message, {role: tensor}, "DVL016", advice))


def _numpy(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    tensor, *rest = args
    tag = tag_of(tensor)
    if tag.on_gpu:
        if not kwargs.get("force"):
            words = f"can't convert {tag.device} device type tensor to numpy. "
            words += "Use Tensor.cpu() to copy the tensor to host memory first."
            advice = "call .cpu() on it first, or .item() if it is a single number"
            need_cpu(tensor, "the tensor", "NumPy", TypeError(words), advice)
        tensor = move(tensor, CPU)
    return run(function, (tensor, *rest), kwargs)


def _tolist(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    if tag_of(args[0]).on_gpu and args[0].numel():
        waiting.wait_for_gpu()
    return run(function, args, kwargs)


def _element_by_element(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    name = function.__name__
    for tensor in args:
        need_cpu(tensor, "the tensor", f"{name}()", TypeError(f"{name} is only implemented on CPU tensors"))
    return run(function, args, kwargs)


def _pin_memory(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    tensor = args[0]
    torch.cuda._lazy_init()
    if tag_of(tensor).on_gpu:
        kind = tensor.type().replace("torch.", "torch.cuda.")
        error = RuntimeError(f"cannot pin '{kind}' only dense CPU tensors can be pinned")
        advice = "let the dataset return CPU tensors and move each batch in the loop, or pass pin_memory=False"
        need_cpu(tensor, "the tensor", "pin_memory()", error, advice)
        return tensor
    if _is_pinned(function, args, kwargs):
        return tensor
    pinned = copy_to(tensor, Tag(CPU, tag_of(tensor).origin))
    setattr(storage_of(pinned), PINNED, True)
    return pinned


def _is_pinned(function: Function, args: Args, kwargs: Kwargs) -> bool:
    return getattr(storage_of(args[0]), PINNED, False)


def _cuda_array_interface(function: Function, args: Args, kwargs: Kwargs) -> Any:
    # Libraries probe for this attribute with hasattr(), which must not raise anything else.
    if tag_of(args[0]).on_gpu:
        raise AttributeError(str(cannot_simulate("handing GPU memory to another library")))
    return run(function, args, kwargs)


def _dlpack(function: Function, args: Args, kwargs: Kwargs) -> Any:
    if tag_of(args[0]).on_gpu:
        raise cannot_simulate("handing GPU memory to another library")
    return run(function, args, kwargs)


HANDLERS: dict[Function, Handler] = {
    Tensor.numpy: _numpy,
    Tensor.__array__: _numpy,
    Tensor.tolist: _tolist,
    Tensor.apply_: _element_by_element,
    Tensor.map_: _element_by_element,
    Tensor.map2_: _element_by_element,
    Tensor.__dlpack__: _dlpack,
    Tensor.pin_memory: _pin_memory,
    Tensor.is_pinned: _is_pinned,
    getter("__cuda_array_interface__"): _cuda_array_interface,
}
