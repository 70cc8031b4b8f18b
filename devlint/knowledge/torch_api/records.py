"""The terms in which the generated tables describe an operation."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

# Where an operation's name is looked up.
NAMESPACES = (
    "torch",
    "torch.nn.functional",
    "torch.linalg",
    "torch.fft",
    "torch.special",
    "torch.sparse",
    "torch.Tensor",
)

Slot = int | str  # An argument's position or keyword. A method's receiver is at 0.
Accepts = Literal["none", "scalar", "any"]  # Which CPU tensors an operation takes in this place beside a GPU one.
DtypeKind = Literal["", "float64", "bool", "integer"]  # Empty for any other.
ResultDtype = Literal["same", "other", "bool", "integer"]
Shape = Literal[
    "same",  # As many dimensions as the operands have.
    "kept",  # The same, and at least one.
    "some",  # At least one.
    "grown",  # No fewer than its first argument.
    "reduced",  # None, unless `dim` is given.
    "reshaped",  # As many as the size that it is given.
    "unsqueezed",  # One more.
    "parts",  # A tuple of tensors.
    "extreme",  # `max` and its kin, whose result depends on the arguments.
    "unknown",
]


class Operation(NamedTuple):
    shape: Shape
    dtype: ResultDtype = "same"
    # The arguments that must share a device, which is the result's. If there are none, it follows the first.
    operands: Mapping[Slot, Accepts] = MappingProxyType({})
    only_tensors: tuple[int, ...] = ()  # The positions after the first at which no number will do, nor None.
    dim: int = 1  # The position of a reduction's `dim`.
