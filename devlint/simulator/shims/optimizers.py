"""The grouping of tensors by device that foreach and fused optimizers, and gradient clipping, begin with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.patches import Patches
from devlint.simulator.core.tags import GUESS, Tag, tag_of
from devlint.simulator.explain.failure import Failure, Suspect, fail
from devlint.simulator.ops import function_mode

Lists = Sequence[Sequence[Tensor | None]]


def install(patches: Patches) -> None:
    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", _group)


def _group(group: Callable[..., Any], lists: Lists, with_indices: bool = False) -> Any:
    """torch's version is C++ and sees one device, so it is given one simulated device's tensors at a time."""
    __tracebackhide__ = True
    if not lists or not lists[0] or not function_mode.is_on_stack():
        return group(lists, with_indices)
    with torch._C.DisableTorchFunction():
        filled = [tensors for tensors in lists if tensors]
        if any(len(tensors) != len(lists[0]) for tensors in filled):
            return group(lists, with_indices)
        positions: dict[torch.device | None, list[int]] = {}
        for position, (first, *others) in enumerate(zip(*filled, strict=True)):
            if first is None:
                return group(lists, with_indices)
            tag = tag_of(first)
            positions.setdefault(tag.device if tag.on_gpu else None, []).append(position)
            for other in others:
                if other is not None and (other_tag := tag_of(other)).device is not tag.device:
                    _check_apart(first, other, other_tag)
        groups = {}
        for device, chosen in positions.items():
            part = [[tensors[position] for position in chosen] if tensors else [] for tensors in lists]
            for (real_device, dtype), (grouped, indices) in group(part, with_indices).items():
                groups[device or real_device, dtype] = grouped, [chosen[index] for index in indices]
        return groups


def _check_apart(first: Tensor, other: Tensor, tag: Tag) -> None:
    __tracebackhide__ = True
    # The exemption is meant for `step`, but torch lets any such tensor through.
    if tag.doubt == GUESS or (not tag.on_gpu and other.dtype in (torch.float32, torch.float64)):
        return
    error = RuntimeError(
        "Tensors of the same index must be on the same device and the same dtype except `step` tensors that can be CPU "
        "and float32/64 notwithstanding"
    )
    fail(error, Failure("", (Suspect("the parameter", first), Suspect("its state", other)), operation="step"))
