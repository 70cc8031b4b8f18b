"""The backward pass, and custom autograd Functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, Function

from devlint.live.patching import Patches
from devlint.simulator.core.machine import follow_every_backward, machines, thread
from devlint.simulator.core.tags import Tag, tag_of
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops import function_mode
from devlint.simulator.ops.gradients import settled

_TAGS = "_devlint_tags"  # On a Function's context: the tags of its inputs and of its outputs.
_INVALID = "invalid gradient at index {} - expected device {} but got {}"


def install(patches: Patches) -> None:
    patches.wrap(torch.autograd, "_engine_run_backward", _run_engine)
    patches.wrap(torch._C._autograd, "_push_saved_tensors_default_hooks", _push_saved_tensor_hooks)
    patches.wrap(BackwardCFunction, "apply", _run_backward)
    original = inspect.getattr_static(Function, "apply")

    def apply(function: type[Function], /, *args: Any, **kwargs: Any) -> Any:  # A pickle refers to it by this name.
        __tracebackhide__ = True
        result = original.__get__(None, function)(*args, **kwargs)
        _note_devices(function, args, result)
        return result

    patches.set(Function, "apply", classmethod(apply))


def _run_engine(run_engine: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """backward() is a call like any other, so the function mode is off inside it. Hooks and Functions need it back."""
    __tracebackhide__ = True
    activity = thread.activity
    if not torch._C._len_torch_dispatch_stack() and activity.lifted_mode is None:  # A plain backward pass.
        return run_engine(*args, **kwargs)
    _check_seeds(args[0], args[1] if len(args) > 1 else kwargs.get("grad_tensors", ()))
    if len(args) > 1:  # The engine moves a 0-dim seed by itself.
        args = args[0], _settle_all(args[1], _tags(args[0])), *args[2:]
    was_in_backward, activity.in_backward = activity.in_backward, True
    try:
        with function_mode.resumed():
            gradients = run_engine(*args, **kwargs)
    finally:
        activity.in_backward = was_in_backward
    inputs = args[4] if len(args) > 4 else kwargs.get("inputs")
    if gradients and inputs:
        return _settle_all(gradients, _tags(inputs))
    return gradients


def _push_saved_tensor_hooks(push: Callable[..., None], *hooks: Callable[[Any], Any]) -> None:
    """Activation checkpointing and offloading are built on these hooks, which run in the middle of a call."""

    def resuming(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(hook)
        def run(value: Any) -> Any:
            with torch._C._EnableTorchFunction(), function_mode.resumed():
                return hook(value)

        return run

    follow_every_backward()
    for machine in machines:
        machine.has_saved_tensor_hooks = True
    push(*map(resuming, hooks))


def _tags(values: Any) -> list[Tag | None]:
    with torch._C.DisableTorchFunction():
        return [tag_of(value) if isinstance(value, Tensor) and not value.is_meta else None for value in values]


def _settle_all(gradients: Any, owners: list[Tag | None]) -> tuple[Any, ...]:
    owners = owners + [None] * (len(gradients) - len(owners))
    return tuple(g if owner is None else settled(g, owner) for g, owner in zip(gradients, owners, strict=False))


def _note_devices(function: type[Function], args: tuple[Any, ...], result: Any) -> None:
    outputs = result if isinstance(result, tuple) else (result,)
    with torch._C.DisableTorchFunction():
        nodes = [output.grad_fn for output in outputs if isinstance(output, Tensor)]
    context = next((node for node in nodes if getattr(node, "_forward_cls", None) is function), None)
    if context is not None and machines:
        setattr(context, _TAGS, (_tags(args), _tags(outputs)))


def _run_backward(backward: Callable[..., Any], context: Any, *gradients: Any) -> Any:
    __tracebackhide__ = True
    if not hasattr(context, _TAGS):
        return backward(context, *gradients)
    inputs, outputs = getattr(context, _TAGS)
    activity = thread.activity
    current_gpu = activity.current_gpu
    # The real engine runs each node on a thread whose current GPU is that of the incoming gradient.
    activity.current_gpu = next((tag.device.index for tag in outputs if tag and tag.on_gpu), current_gpu)
    try:
        result = backward(context, *_settle_all(gradients, outputs))
    finally:
        activity.current_gpu = current_gpu
    results = result if isinstance(result, tuple) else (result,)
    owners = [tag if needed else None for tag, needed in zip(inputs, context.needs_input_grad, strict=False)]
    for index, (gradient, owner) in enumerate(zip(results, owners, strict=False)):
        _check_returned(context, index, gradient, owner)
    checked = _settle_all(results, owners)
    return checked if isinstance(result, tuple) else checked[0]


def _misplaced_on(gradient: Any, owner: Tag) -> torch.device | None:
    """The gradient's device, if the engine would refuse it. It moves a 0-dim one by itself, and trusts subclasses."""
    if owner.doubt or type(gradient) is not Tensor:
        return None
    with torch._C.DisableTorchFunction():
        tag = tag_of(gradient)
        return None if tag.device is owner.device or tag.doubt or not gradient.dim() else tag.device


def _check_seeds(outputs: Any, seeds: Any) -> None:
    __tracebackhide__ = True
    for index, (output, owner, seed) in enumerate(zip(outputs, _tags(outputs), seeds, strict=False)):
        if owner and (found := _misplaced_on(seed, owner)):
            error = RuntimeError(_INVALID.format(index, owner.device, found))
            fail(error, Failure("", {"the output": output, "its gradient": seed}, operation="backward"))


def _check_returned(context: Any, index: int, gradient: Any, owner: Tag | None) -> None:
    __tracebackhide__ = True
    if owner and (found := _misplaced_on(gradient, owner)):
        name = type(context).__name__
        error = RuntimeError(f"Function {name} returned an {_INVALID.format(index, owner.device, found)}")
        message = f"{name} returns a gradient on {found} for an input on {owner.device}"
        fail(error, Failure(message, {"the gradient": gradient}, advice="return each gradient on its input's device"))
