"""Keeps `work` up to date."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from devlint.live.patching import Patches
from devlint.rehearse.shortening.work import work
from devlint.simulator.shims.nccl.calls import KINDS


def install(patches: Patches) -> None:
    patches.callback(register_optimizer_step_post_hook(_stepped).remove)
    # Not `autograd.grad`: a loop over that builds a result, such as a Jacobian, which must stay whole.
    patches.wrap(torch.autograd, "backward", _backward)
    patches.wrap(nn.Module, "_call_impl", _call)
    patches.wrap(nn.Module, "to", _move)
    patches.wrap(nn.Module, "cuda", _move)
    for method in [*KINDS, "barrier"] if torch.distributed.is_available() else []:
        patches.wrap(torch.distributed.ProcessGroup, method, _collective)


def _stepped(*hook_arguments: object) -> None:
    work.steps += 1
    work.learning += 1
    work.passes += 1


def _backward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    work.learning += 1
    work.passes += 1
    return original(*args, **kwargs)


def _call(original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not torch.is_grad_enabled() and module._parameters:  # A transform of the data has none.
        work.passes += 1
        work.last_layer = id(module)
    return original(module, *args, **kwargs)


def _move(original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    moved = original(module, *args, **kwargs)
    weight = next(module.parameters(), None)
    if weight is not None and weight.is_cuda and not any(each() is module for each in work.placed):
        work.placed.append(weakref.ref(module))
    return moved


def _collective(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    work.collectives += 1
    return original(*args, **kwargs)
