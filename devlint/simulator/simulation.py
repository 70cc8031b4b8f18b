"""Starting and stopping a simulation."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import sys
import warnings
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any

import torch

from devlint.knowledge.gpus import choose
from devlint.live import inherit
from devlint.live.findings import Finding, attach
from devlint.live.frames import user_place
from devlint.live.patching import Patches
from devlint.simulator import requirements
from devlint.simulator.core.layers import Layer
from devlint.simulator.core.machine import Activity, Machine, machines, thread
from devlint.simulator.core.options import Options
from devlint.simulator.errors import SimulationWarning
from devlint.simulator.explain import foreign, limits
from devlint.simulator.faulty_links import FaultyLinks
from devlint.simulator.hollow import install as hollow
from devlint.simulator.hollow.layer import Hollow
from devlint.simulator.memory import hooks as memory_hooks
from devlint.simulator.memory.layer import Memory
from devlint.simulator.shims import (
    attention,
    autocast,
    autograd,
    compilers,
    cuda,
    data_parallel,
    generators,
    legacy_types,
    loaders,
    optimizers,
    storages,
    streams,
    subclasses,
    threads,
    torchscript,
    visibility,
    warning_places,
    workers,
)

# These act on whichever machine is in force, so a nested simulation shares them.
_SHARED_SHIMS = (
    compilers,
    torchscript,
    streams,
    storages,
    generators,
    legacy_types,
    subclasses,
    attention,
    autograd,
    autocast,
    optimizers,
    loaders,
    workers,
    warning_places,
    data_parallel,
    visibility,
    foreign,
    threads,
)
_running: list[Simulation] = []


class Simulation:
    """What `simulate()` returns. Use it in a `with` block, or call `start()` and `stop()`."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.on_mismatch: Callable[[Finding], None] = lambda finding: None  # Called once for each new record.
        self.on_first_use: Callable[[], None] = lambda: None  # Called when `touched_gpu` becomes true.
        self.on_warning: Callable[[SimulationWarning], None] | None = None  # Called in place of warnings.warn().
        self._machine = self._new_machine()
        self._patches = Patches()

    @property
    def gpus(self) -> int:
        return self.options.gpus

    @property
    def mismatches(self) -> list[Finding]:
        """The bugs met since the start, each once, whether they were raised or passed over."""
        return list(self._machine.mismatches.values())

    @property
    def touched_gpu(self) -> bool:
        """Whether any tensor has been put on a simulated GPU."""
        return self._machine.touched_gpu

    def start(self) -> Simulation:
        if self in _running:
            raise RuntimeError("this simulation is already running")
        requirements.check()
        # Optimizers import dynamo on first use. It would keep the stand-ins that it found, even after the end.
        importlib.import_module("torch._dynamo")
        self._machine = self._new_machine()
        patches = self._patches = Patches()
        with contextlib.ExitStack() as on_error:
            on_error.enter_context(patches)
            machines.append(self._machine)
            patches.callback(machines.remove, self._machine)
            patches.set(thread, "activity", Activity())
            cuda.install(patches)
            if not _running:
                for shim in _SHARED_SHIMS:
                    shim.install(patches)
                if not self.options.values:
                    hollow.install(patches)
                if torch.distributed.is_available():  # The shim cannot be imported on a build without it.
                    importlib.import_module("devlint.simulator.shims.distributed").install(patches)
            if self.options.memory != "ignored":
                self._machine.layers.insert(0, memory := Memory(self.options))
                memory_hooks.install(patches, memory)
            patches.callback(inherit.register(f"{__name__}:start_in_child", dataclasses.asdict(self.options)))
            on_error.pop_all()
        _running.append(self)
        return self

    def stop(self) -> None:
        """Restore torch. Tensors that were on a simulated GPU are CPU tensors from here on."""
        if self not in _running:
            return
        if _running[-1] is not self:
            raise RuntimeError("a simulation that was started after this one is still running: stop that one first")
        _running.pop()
        self._patches.close()

    def __enter__(self) -> Simulation:
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            report = foreign.annotate(error) if error else None
            if error and report and foreign.traceback_omits(report, error):
                print(report, file=sys.stderr)
            limit = limits.limit_behind(error) if error and not report else None
            if limit is not None and limit is not error:
                raise limit from error
        finally:
            self.stop()

    def __repr__(self) -> str:
        return f"<devlint simulation of {self.gpus} GPUs, {'running' if self in _running else 'stopped'}>"

    def _new_machine(self) -> Machine:
        layers: list[Layer] = [FaultyLinks()] if self.options.faulty_links else []
        layers += [] if self.options.values else [Hollow()]  # It stands for the kernel, so it comes last.
        # The callbacks are looked up when they are due, since they may be set after the start.
        return Machine(self.options, layers, lambda new: self.on_mismatch(new), lambda: self.on_first_use(), self._warn)

    def _warn(self, about: Finding | str) -> None:
        warning = SimulationWarning(str(about))
        attach(warning, [about] if isinstance(about, Finding) else [])
        if self.on_warning is not None:
            self.on_warning(warning)
        else:
            warnings.warn_explicit(warning, SimulationWarning, *(user_place() or ("<unknown>", 0)))


def simulate(
    gpus: int = 2,
    *,
    keep_going: bool = False,
    faulty_links: Iterable[tuple[int, int]] = (),
    gpu_memory: int | str | None = None,
    gpu_model: str | None = None,
) -> Simulation:
    """Make this process and its children see `gpus` CUDA devices, and fail where CUDA would.

    With `keep_going`, a mismatch is recorded in `.mismatches` and the operation goes ahead as if its operands had been
    moved. Each `(source, destination)` in `faulty_links` is a GPU-to-GPU link that delivers zeros, for testing code
    that should notice. With `gpu_memory` ("24GiB", or bytes) or `gpu_model` ("A100"), memory is counted, and a full GPU
    raises `torch.OutOfMemoryError`.
    """
    links = tuple((source, destination) for source, destination in faulty_links)
    model, has_limit = choose(gpu_model, gpu_memory), gpu_memory is not None or gpu_model is not None
    return Simulation(Options(gpus, keep_going, links, model, "limited" if has_limit else "ignored"))


def current() -> Simulation | None:
    """The simulation in force in this process, which may have been inherited from its parent."""
    return _running[-1] if _running else None


def start_in_child(options: dict[str, Any]) -> None:
    if not _running:  # The launcher may have started its own.
        Simulation(Options.from_json(options)).start()
