"""torch's own words for each kind of mismatch, so that a program that matches on them still works."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch

from devlint.simulator.ops import generated_checks

if TYPE_CHECKING:
    from devlint.simulator.ops.operators import Argument, Operator

# Given the operator, its tensor arguments, the one that sets the device, and the first that disagrees.
Words = Callable[["Operator", Sequence["Argument"], "Argument", "Argument"], str]

_SAME_DEVICE = "Expected all tensors to be on the same device, but"
_NAMES_THE_ARGUMENT_FIRST = torch.__version__ >= "2.8"
# Where the check is made by another operator that this one calls.
_CHECKED_BY = {
    "stack": "cat",
    "embedding": "index_select",
    "mv": "addmv_",
    "addr_": "addr.out",
    "complex": "complex.out",
    "polar": "polar.out",
    "masked_scatter": "masked_scatter_",
    "put": "put_",
    "linalg_lstsq": "linalg_lstsq.out",
}


def two_devices(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    return f"{_SAME_DEVICE} found at least two devices, {lead.device} and {stray.device}!"


def generated_check(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    # The check takes its device from the first argument, whichever of them is the misplaced one.
    first = arguments[0]
    other = next(argument for argument in arguments if argument.device is not first.device)
    checked = _CHECKED_BY.get(operator.name, operator.overload_name)
    method = generated_checks.strict_operators().get(checked, f"wrapper_CUDA__{operator.name}")
    name = "index" if operator.name == "embedding" and other.name == "indices" else other.name
    if _NAMES_THE_ARGUMENT_FIRST:
        return (
            f"{_SAME_DEVICE} got {name} is on {other.device}, different from other tensors on {first.device} "
            f"(when checking argument in method {method})"
        )
    where = f"(when checking argument for argument {name} in method {method})"
    return f"{two_devices(operator, arguments, first, other)} {where}"


def convolution(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    data, *parameters = arguments
    other = next((argument for argument in parameters if argument.device.type != data.device.type), None)
    if other is None:
        return generated_check(operator, arguments, lead, stray)
    words = f"Input type ({_type_name(data)}) and {other.name} type ({_type_name(other)}) should be the same"
    if data.tag.on_gpu:
        return words
    return f"{words} or input should be a MKLDNN tensor and {other.name} is a dense tensor"


def indices(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    return f"indices should be either on cpu or on the same device as the indexed tensor ({arguments[0].device})"


def mask(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    if arguments[0].device is arguments[1].device:
        return "masked_fill_: Expected inputs to be on same device"
    found = f"mask on {arguments[1].device} and self on {arguments[0].device}"
    return f"expected self and mask to be on the same device, but got {found}"


def lengths(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    return (
        f"'lengths' argument should be a 1D CPU int64 tensor, but got {stray.tensor.dim()}D {stray.device} Long tensor"
    )


def no_kernel(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    return f"Could not run '{operator.overload.name()}' with arguments from the 'CUDA' backend."


def _type_name(argument: Argument) -> str:
    name = argument.tensor.type()
    return name.replace("torch.", "torch.cuda.") if argument.tag.on_gpu else name
