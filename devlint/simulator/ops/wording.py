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


def two_devices(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    return f"{_SAME_DEVICE} found at least two devices, {lead.device} and {stray.device}!"


def generated_check(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    # The check takes its device from the first argument, whichever of them is the misplaced one.
    first = arguments[0]
    other = next(argument for argument in arguments if argument.device is not first.device)
    method = generated_checks.strict_operators().get(operator.overload_name, f"wrapper_CUDA__{operator.name}")
    if _NAMES_THE_ARGUMENT_FIRST:
        return (
            f"{_SAME_DEVICE} got {other.name} is on {other.device}, different from other tensors on {first.device} "
            f"(when checking argument in method {method})"
        )
    where = f"(when checking argument for argument {other.name} in method {method})"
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
    found = f"mask on {arguments[1].device} and self on {arguments[0].device}"
    return f"expected self and mask to be on the same device, but got {found}"


def lengths(operator: Operator, arguments: Sequence[Argument], lead: Argument, stray: Argument) -> str:
    return (
        f"'lengths' argument should be a 1D CPU int64 tensor, but got {stray.tensor.dim()}D {stray.device} Long tensor"
    )


def _type_name(argument: Argument) -> str:
    name = argument.tensor.type()
    return name.replace("torch.", "torch.cuda.") if argument.tag.on_gpu else name
