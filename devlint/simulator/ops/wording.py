"""torch's own words for each kind of mismatch, so that a program that matches on them still works."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from devlint.simulator.ops import generated_checks
from devlint.simulator.ops.call import Argument


class Clash(NamedTuple):
    operator: str  # As `name.overload`.
    arguments: Sequence[Argument]
    lead: Argument  # The one that sets the device.
    stray: Argument  # The first that disagrees.


Words = Callable[[Clash], str]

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


def two_devices(clash: Clash) -> str:
    return f"{_SAME_DEVICE} found at least two devices, {clash.lead.device} and {clash.stray.device}!"


def generated_check(clash: Clash) -> str:
    # The check takes its device from the first argument, whichever of them is the misplaced one.
    first = clash.arguments[0]
    other = next(argument for argument in clash.arguments if argument.device is not first.device)
    operator = clash.operator.partition(".")[0]
    checked = _CHECKED_BY.get(operator, clash.operator)
    method = generated_checks.strict_operators().get(checked, f"wrapper_CUDA__{operator}")
    name = "index" if operator == "embedding" and other.name == "indices" else other.name
    if _NAMES_THE_ARGUMENT_FIRST:
        return (
            f"{_SAME_DEVICE} got {name} is on {other.device}, different from other tensors on {first.device} "
            f"(when checking argument in method {method})"
        )
    where = f"(when checking argument for argument {name} in method {method})"
    return f"{two_devices(clash._replace(lead=first, stray=other))} {where}"


def convolution(clash: Clash) -> str:
    data, *parameters = clash.arguments
    other = next((argument for argument in parameters if argument.device.type != data.device.type), None)
    if other is None:
        return generated_check(clash)
    words = f"Input type ({_type_name(data)}) and {other.name} type ({_type_name(other)}) should be the same"
    if data.tag.on_gpu:
        return words
    return f"{words} or input should be a MKLDNN tensor and {other.name} is a dense tensor"


def indices(clash: Clash) -> str:
    return f"indices should be either on cpu or on the same device as the indexed tensor ({clash.arguments[0].device})"


def mask(clash: Clash) -> str:
    own, of_mask = clash.arguments[0].device, clash.arguments[1].device
    if own is of_mask:
        return "masked_fill_: Expected inputs to be on same device"
    return f"expected self and mask to be on the same device, but got mask on {of_mask} and self on {own}"


def lengths(clash: Clash) -> str:
    found = f"{clash.stray.tensor.dim()}D {clash.stray.device} Long tensor"
    return f"'lengths' argument should be a 1D CPU int64 tensor, but got {found}"


def no_kernel(clash: Clash) -> str:
    name = clash.operator if "::" in clash.operator else f"aten::{clash.operator}"
    return f"Could not run '{name}' with arguments from the 'CUDA' backend."


def cuda_tensor(clash: Clash) -> str:
    return two_devices(clash) if clash.stray.tag.on_gpu else f"{clash.stray.name} must be a CUDA tensor"


def _type_name(argument: Argument) -> str:
    name = argument.tensor.type()
    return name.replace("torch.", "torch.cuda.") if argument.tag.on_gpu else name
