"""`devlint.move_optimizer`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

from devlint.runtime import hooks, objects, placement

AnyOptimizer = TypeVar("AnyOptimizer", bound=Optimizer)


def move_optimizer(opt: AnyOptimizer, device: torch.device | str | int | None = None) -> AnyOptimizer:
    """Move an optimizer's state, in place, to each parameter's device, or to `device` to offload it.

    `step` counters stay on the CPU unless their group is fused or capturable. Each tensor is released as its copy
    is made, so the move needs room for one more tensor, not for a second state. The parameters are not touched.
    """
    if not objects.is_optimizer(opt):
        raise TypeError(f"devlint.move_optimizer() takes an optimizer, not {type(opt).__name__}")
    given = None if device is None else objects.as_device(device, "devlint.move_optimizer()")
    for optimizer in objects.working_optimizers(opt):
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                state = optimizer.state.get(parameter)
                if isinstance(state, MutableMapping):
                    for key in list(state):
                        state[key] = _moved(state[key], _mover(optimizer, group, key, given or parameter.device))
        if (active := hooks.installed()) is not None:
            active.attempt(active.session.state_moved, optimizer, given is not None)
    return opt


def _mover(optimizer: Optimizer, group: dict[str, Any], key: object, to: torch.device) -> Callable[[Tensor], Tensor]:
    def move(tensor: Tensor) -> Tensor:
        if placement.is_paged(tensor):
            return tensor
        # State made in inference mode could never be updated in place again.
        with torch.inference_mode(False):
            return tensor.to(placement.home(optimizer, group, key, tensor, to))

    return move


def _moved(value: Any, move: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return move(value)
    if isinstance(value, MutableMapping | list | deque):
        # By key, since a loop over the values would keep the old tensor alive through the next copy.
        for key in list(value) if isinstance(value, MutableMapping) else range(len(value)):
            value[key] = _moved(value[key], move)
    elif isinstance(value, tuple) and any(objects.tensors_in(value)):
        items = [_moved(item, move) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
