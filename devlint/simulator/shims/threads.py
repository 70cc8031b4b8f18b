"""Putting the modes in force. They are per thread, so each new thread needs them too."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._device import DeviceContext

from devlint.live.patching import Patches
from devlint.simulator.core.tags import tag_of, tensors_in
from devlint.simulator.ops import dispatch_mode, factories, function_mode
from devlint.simulator.shims import autocast


def install(patches: Patches) -> None:
    patches.enter_context(modes())
    patches.wrap(threading.Thread, "_bootstrap_inner", _run_thread)
    patches.wrap(DeviceContext, "__init__", factories.note_default_device)
    patches.wrap(torch.overrides, "has_torch_function", _has_torch_function)
    builtins = torch.jit._builtins._get_builtin_table()  # TorchScript knows the original by its identity.
    builtins[id(torch.overrides.has_torch_function)] = "aten::has_torch_function"
    patches.callback(builtins.pop, id(torch.overrides.has_torch_function))
    patches.callback(_restore_default_device, _default_device())


def _has_torch_function(ask: Callable[[Any], bool], values: Any) -> bool:
    """The transformer layers leave their fast path under any function mode.

    Ours must not count on the CPU, nor for nested tensors, which only that path takes.
    """
    if torch._C._len_torch_function_stack() != 1 or not function_mode.is_on_stack():
        return ask(values)
    mode = torch._C._pop_torch_function_stack()
    try:
        if ask(values):
            return True
        tensors = list(tensors_in(values))
        return any(tag_of(tensor).on_gpu for tensor in tensors) and not tensors[0].is_nested
    finally:
        torch._C._push_on_torch_function_stack(mode)


def _run_thread(bootstrap: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    with modes():
        bootstrap(thread)


@contextlib.contextmanager
def modes() -> Iterator[None]:
    # Pushed directly: entering a dispatch mode also sets process-wide flags, which threads would garble.
    torch._C._push_on_torch_function_stack(function_mode.MODE)
    torch._C._push_on_torch_dispatch_stack(dispatch_mode.MODE)
    autocast.set_in_this_thread(True)
    try:
        yield
    finally:
        autocast.set_in_this_thread(False)
        _remove(
            dispatch_mode.MODE,
            torch._C._len_torch_dispatch_stack,
            lambda: torch._C._pop_torch_dispatch_stack(None),
            torch._C._push_on_torch_dispatch_stack,
        )
        _remove(
            function_mode.MODE,
            torch._C._len_torch_function_stack,
            torch._C._pop_torch_function_stack,
            torch._C._push_on_torch_function_stack,
        )


def _remove(mode: object, length: Callable[[], int], pop: Callable[[], Any], push: Callable[[Any], None]) -> None:
    """Take a mode off a stack. After `start()`, the program may have put its own on top."""
    stack = [pop() for _ in range(length())]
    for other in reversed(stack):
        if other is not mode:
            push(other)


def _default_device() -> torch.device | None:
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context.device if isinstance(context, DeviceContext) else None


def _restore_default_device(earlier: torch.device | None) -> None:
    now = _default_device()
    if now is not None and now.type == "cuda" and now != earlier:
        torch.set_default_device(earlier)
    if earlier is None and _default_device() is None:
        # In torch 2.6, get_default_device() fails once the default has been set to None.
        vars(torch._GLOBAL_DEVICE_CONTEXT).pop("device_context", None)
