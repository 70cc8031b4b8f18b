"""Where each tensor of an optimizer's state may be. The checks and `move_optimizer` share these rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import ASGD, Optimizer

from devlint.knowledge.state_dicts import MOMENTS, READ_ON_HOST, SCALARS
from devlint.runtime.objects import CPU, tensors_in


class Slot(NamedTuple):
    """One tensor of an optimizer's state."""

    parameter: Tensor
    group: Mapping[str, Any]
    key: object
    subscripts: str  # Into the list or dict under `key`, if it holds one.
    tensor: Tensor


def slots(optimizer: Optimizer) -> Iterator[Slot]:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            # `state` is a defaultdict, and a key added by looking would end up in checkpoints.
            state = optimizer.state.get(parameter)
            for key, value in state.items() if isinstance(state, Mapping) else ():
                for subscripts, tensor in tensors_in(value):
                    yield Slot(parameter, group, key, subscripts, tensor)


def runs_on_device(group: Mapping[str, Any]) -> bool:
    """Read from the group, never from `defaults`: loading a checkpoint replaces the one and not the other."""
    return bool(group.get("fused") or group.get("capturable"))


def is_paged(tensor: Tensor) -> bool:
    """bitsandbytes keeps state in unified memory, which reports the CPU and works from any GPU."""
    return bool(getattr(tensor, "is_paged", False))


def breaks_step(slot: Slot, builtin: bool) -> bool:
    """Whether a step fails on this tensor, which is not on its parameter's device."""
    tensor, group = slot.tensor, slot.group
    if is_paged(tensor):
        return False
    if slot.key in SCALARS and tensor.numel() == 1:
        if tensor.device == CPU:
            return builtin and runs_on_device(group)
        # The loop over single tensors reads a counter from anywhere. On a GPU the default is foreach, which does not.
        foreach = slot.parameter.device != CPU if group.get("foreach") is None else group["foreach"]
        return slot.key != "step" or runs_on_device(group) or (builtin and bool(foreach))
    if builtin:
        return slot.key in MOMENTS  # Anything else was put there by the user, and the step never reads it.
    if tensor.device != CPU:
        return True
    return tensor.dim() > 0 and (slot.key in MOMENTS or tensor.shape == slot.parameter.shape)


def slows_step(slot: Slot, optimizer: Optimizer) -> bool:
    """Whether this is a counter that torch keeps on the CPU, and that something has put elsewhere."""
    if slot.key != "step" or slot.tensor.device == CPU or runs_on_device(slot.group):
        return False
    return not (isinstance(optimizer, ASGD) and slot.tensor.device == slot.parameter.device)


def home(optimizer: Optimizer, group: Mapping[str, Any], key: object, tensor: Tensor, to: torch.device) -> torch.device:
    """Where a state tensor belongs when the state as a whole goes `to` a device."""
    if key not in READ_ON_HOST or runs_on_device(group) or isinstance(optimizer, ASGD):
        return to
    # Another library's optimizer may count on the GPU by design, so there a counter stays on its side.
    return CPU if tensor.device == CPU or _derives_from_builtin(optimizer) else to


def _derives_from_builtin(optimizer: Optimizer) -> bool:
    return any(kind is not Optimizer and kind.__module__.startswith("torch.optim.") for kind in type(optimizer).__mro__)
