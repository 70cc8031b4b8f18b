"""Trying one call with its tensors in chosen places."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from devlint.knowledge.torch_api.records import Accepts, DtypeKind, Slot

CPU = torch.device("cpu")
GPU = torch.device("cuda:1")  # Not the current one, so that a result which lands there has followed its operand.
FAILED = object()

Function = Callable[..., Any]


class Sample(NamedTuple):
    """The arguments of a call, by position or keyword."""

    arguments: dict[Slot, Any]

    def tensors(self) -> dict[Slot, Tensor]:
        return {slot: value for slot, value in self.arguments.items() if isinstance(value, Tensor)}

    def with_value(self, slot: Slot, value: Any) -> Sample:
        return Sample({**self.arguments, slot: value})

    def converted(self, convert: Callable[[Tensor], Tensor]) -> Sample:
        def visit(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(visit, value))
            return convert(value) if isinstance(value, Tensor) else value

        return Sample({slot: visit(value) for slot, value in self.arguments.items()})

    def on(self, device: torch.device) -> Sample:
        return self.converted(lambda tensor: tensor.to(device, copy=True))


def sample(*args: Any, **kwargs: Any) -> Sample:
    return Sample({**dict(enumerate(args)), **kwargs})


def attempt(function: Function, call: Sample) -> Any:
    """The result, or FAILED."""
    args = [value for slot, value in call.arguments.items() if isinstance(slot, int)]
    kwargs = {slot: value for slot, value in call.arguments.items() if isinstance(slot, str)}
    try:
        return function(*args, **kwargs)
    except Exception:
        return FAILED


def works(function: Function, call: Sample) -> bool:
    return attempt(function, call) is not FAILED


def fitting(function: Function, calls: Iterable[Sample]) -> Iterator[Sample]:
    return (call for call in calls if works(function, call.on(CPU)))


def parts_of(result: Any) -> list[Tensor]:
    """The tensors in a result."""
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in parts_of(part)]
    return [result] if isinstance(result, Tensor) else []


def is_on(device: torch.device, result: Any) -> bool:
    return {tensor.device for tensor in parts_of(result)} == {device}


def first_element(tensor: Tensor) -> Tensor:
    return tensor.to_dense().flatten()[0].clone()


def accepted_from_cpu(function: Function, call: Sample, slot: Slot) -> Accepts:
    """Which CPU tensors may stand in this slot while the others are on a GPU. The call works on one device."""
    tensor = call.arguments[slot]
    if tensor.numel() > 1 and works(function, call.on(GPU).with_value(slot, tensor.clone())):
        return "any"
    is_beside_more = any(other.dim() for at, other in call.tensors().items() if at != slot)
    alone_on_gpu = call.on(CPU).with_value(slot, first_element(tensor).to(GPU))
    if is_beside_more and is_on(CPU, attempt(function, alone_on_gpu)):
        return "any"  # It is read as a number, so it does not bind the others to its GPU.
    # Some functions take a 0-dim tensor only beside others of its shape.
    for others in (call, call.converted(first_element)):
        if works(function, others.on(GPU).with_value(slot, first_element(tensor))):
            return "scalar"
    return "none"


def kind_of(dtype: torch.dtype) -> DtypeKind:
    if dtype is torch.bool:
        return "bool"
    if dtype is torch.float64:
        return "float64"
    return "" if dtype.is_floating_point or dtype.is_complex else "integer"


def real(*shape: int) -> Tensor:
    """Values between 0 and 1. A 4x4 matrix is symmetric and positive definite."""
    return torch.full(shape, 0.1) + (torch.eye(4) * 0.8 if shape == (4, 4) else 0.1)


def index(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.long)


def mask(*shape: int) -> Tensor:
    return torch.ones(shape, dtype=torch.bool)
