"""Foreach and fused optimizers, and the grouping of tensors by device that they and gradient clipping begin with."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import CPU, GUESS, Tag, common_tag, tag_of, tensors_in
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops import function_mode
from devlint.simulator.ops.call import Function, only_we_are_watching

Lists = Sequence[Sequence[Tensor | None]]

# Their updates write only to the tensors that they are given.
_UPDATE_IN_PLACE = ("adam", "adamw", "adamax", "adadelta", "radam", "rmsprop")


def install(patches: Patches) -> None:
    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", _group)
    for name in _UPDATE_IN_PLACE:
        module, function = importlib.import_module(f"torch.optim.{name}"), f"_multi_tensor_{name}"
        parameters = list(inspect.signature(getattr(module, function)).parameters) if hasattr(module, function) else []
        if "state_steps" in parameters:
            one_by_one = getattr(module, f"_single_tensor_{name}")
            patches.wrap(module, function, functools.partial(_update, parameters.index("state_steps"), one_by_one))


def _update(steps_at: int, one_by_one: Function, update: Function, *args: Any, **options: Any) -> Any:
    """Check the tensors once, rather than at each of the update's dozens of calls. If they agree, none can fail."""
    __tracebackhide__ = True
    is_plain = len(args) == steps_at + 1 and not options.get("capturable") and not options.get("differentiable")
    is_alone = torch._C._len_torch_function_stack() == 1 and function_mode.is_on_stack()
    if not (is_plain and is_alone and machines and only_we_are_watching()):
        return update(*args, **options)
    with torch._C.DisableTorchFunction():
        shared, steps = common_tag(args[:steps_at], options), common_tag(args[steps_at:], {})
        dtypes = {tensor.dtype for tensors in args[:steps_at] for tensor in tensors}
    if shared is None or steps is None or steps.device is not CPU:
        return update(*args, **options)
    # The CPU's own default is faster. It would let through a mixture of dtypes, and a tensor for a number.
    if shared.on_gpu and len(dtypes) == 1 and next(tensors_in([*options.values()]), None) is None:
        update = one_by_one
    mode = torch._C._pop_torch_function_stack()
    try:
        with torch._C._DisableTorchDispatch():
            return update(*args, **options)
    finally:
        torch._C._push_on_torch_function_stack(mode)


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
    fail(error, Failure("", {"the parameter": first, "its state": other}, operation="step"))
