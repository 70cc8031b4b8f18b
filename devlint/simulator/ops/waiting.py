"""`torch.cuda.set_sync_debug_mode`: a warning or an error for each call that makes the host wait for a GPU."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from devlint.simulator.core.layers import Layer, Step
from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tags import CPU, GUESS, Tag, tag_of, tensors_in
from devlint.simulator.cuda_kernels import probed
from devlint.simulator.ops.call import argument
from devlint.simulator.ops.operators import describe

_WORDS = "called a synchronizing CUDA operation"
_WARN = 1
_MASKS = (torch.bool, torch.uint8)
# The arguments that are read as a number.
_READ_A_NUMBER = {"masked_fill": slice(2, 3), "index_fill": slice(3, 4), "linspace": slice(2), "logspace": slice(2)}


class Listener(Layer):
    """Hears of each wait, except for the plain copy to a GPU that every batch needs."""

    def __init__(self, on_wait: Callable[[], None]) -> None:
        self.on_wait = on_wait

    def execute(self, step: Step, proceed: Callable[[Step], Any]) -> Any:
        __tracebackhide__ = True
        is_upload = step.operator is torch.ops.aten._to_copy.default and step.tag is not None and step.tag.on_gpu
        if not is_upload and _waits(step):
            self.on_wait()
        return proceed(step)


class _Watch(Layer):
    """It is among the machine's layers only while the mode is on."""

    def __init__(self, mode: int) -> None:
        self.mode = mode

    def execute(self, step: Step, proceed: Callable[[Step], Any]) -> Any:
        __tracebackhide__ = True
        if _waits(step):
            _object()
        return proceed(step)


def mode() -> int:
    return next((layer.mode for layer in machines[-1].layers if isinstance(layer, _Watch)), 0) if machines else 0


def set_mode(new: int) -> None:
    if new not in (0, 1, 2):
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    others = [layer for layer in machines[-1].layers if not isinstance(layer, _Watch)]
    machines[-1].layers = [_Watch(new), *others] if new else others


def wait_for_gpu() -> None:
    """For a wait that is no operator."""
    __tracebackhide__ = True
    for layer in machines[-1].layers if machines else ():
        if isinstance(layer, Listener):
            layer.on_wait()
    _object()


def _object() -> None:
    __tracebackhide__ = True
    if mode() == _WARN:
        warnings.warn(_WORDS, stacklevel=1)
    elif mode():
        raise RuntimeError(_WORDS)


def _waits(step: Step) -> bool:
    operator, args, call = describe(step.operator), step.args, thread.activity.call
    tensors = list(tensors_in(args))
    if operator is None or not tensors or not all(tensor.numel() for tensor in tensors):
        return False
    name, first = operator.kernel_name, tag_of(tensors[0])
    called = getattr(call[0], "__name__", "") if call else ""

    def is_on_host(tensor: torch.Tensor) -> bool:
        # Brackets make a CPU tensor of a list or a number.
        tag = tag_of(tensor)
        return called in ("__getitem__", "__setitem__") if tag.doubt == GUESS else tag.device is CPU

    if name == "_to_copy":
        return not step.kwargs.get("non_blocking") and step.tag is not None and _crosses_bus(first, step.tag)
    if name == "copy":
        source = Tag(CPU) if is_on_host(tensors[-1]) else tag_of(tensors[-1])
        return not argument(args, step.kwargs, 2, "non_blocking") and _crosses_bus(source, first)
    if name == "lift_fresh":  # Python's data is copied over.
        return step.tag is not None and step.tag.on_gpu and step.tag.doubt != GUESS
    if name in _READ_A_NUMBER:
        numbers = [tag_of(value) for value in args[_READ_A_NUMBER[name]] if isinstance(value, torch.Tensor)]
        return any(tag.on_gpu and tag.doubt != GUESS for tag in numbers)
    if not first.on_gpu or first.doubt == GUESS:
        return False
    if name in ("index", "index_put", "_index_put_impl"):
        indices = [index for index in args[1] if index is not None]
        if name != "index" and is_on_host(args[2]):  # With one mask it is a masked_fill. Otherwise it is copied over.
            return not (len(indices) == 1 and indices[0].dtype in _MASKS and args[2].numel() == 1)
        return any(index.dtype in _MASKS or is_on_host(index) for index in indices)
    if name == "repeat_interleave":
        return step.kwargs.get("output_size") is None
    if name == "equal":
        return bool(args[0].shape == args[1].shape)
    if name == "histc":  # It looks for the range if it is given none.
        return argument(args, {}, 2, "min") in (0, None) and not argument(args, {}, 3, "max")
    return name in probed.WAITS and called != "one_hot"  # Only on the CPU does that check its values.


def _crosses_bus(source: Tag, destination: Tag) -> bool:
    is_known = GUESS not in (source.doubt, destination.doubt)
    return is_known and source.on_gpu != destination.on_gpu and CPU in (source.device, destination.device)
