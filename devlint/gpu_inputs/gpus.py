"""A simulation that is cheap enough to start for every call, and that child processes do not inherit."""

from __future__ import annotations

import importlib
from collections.abc import Callable

from torch.utils._device import DeviceContext

from devlint.live.patching import Patches
from devlint.simulator.core.machine import Activity, Machine, machines, thread
from devlint.simulator.core.options import Options
from devlint.simulator.ops import factories
from devlint.simulator.shims import (
    autograd,
    compilers,
    cuda,
    generators,
    legacy_types,
    loaders,
    optimizers,
    storages,
    streams,
    subclasses,
    threads,
    torchscript,
    warning_places,
)

# Not autocast or process groups, which take most of the time, and would change the numbers that a test compares.
_SHIMS = (
    *(cuda, compilers, torchscript, streams, storages, generators, legacy_types, subclasses, autograd, optimizers),
    *(loaders, warning_places, threads),
)

importlib.import_module("torch._dynamo")  # Imported in the middle of a call, it would keep the stand-ins.


def simulate(patches: Patches) -> None:
    """Two GPUs, even if the tests hide theirs with CUDA_VISIBLE_DEVICES."""
    _add_machine(patches, gpus=2)
    for shim in _SHIMS:
        shim.install(patches)
    patches.wrap(factories, "_device_context", _unless_cpu)


def _unless_cpu(find: Callable[[], DeviceContext | None]) -> DeviceContext | None:
    """A user with a GPU would not make the CPU the default device, under which `as_tensor()` moves a tensor there."""
    context = find()
    return None if context is None or context.device.type == "cpu" else context


def note_origins(patches: Patches) -> None:
    """Only the modes, which record the line that makes each tensor. What is imported finds torch as it is."""
    _add_machine(patches, gpus=0)
    patches.enter_context(threads.modes())


def _add_machine(patches: Patches, gpus: int) -> None:
    options = Options(gpus, keep_going=True)
    machines.append(Machine(options, [], lambda _: None, lambda: None, lambda _: None, visible=tuple(range(gpus))))
    patches.callback(machines.pop)
    patches.set(thread, "activity", Activity())
