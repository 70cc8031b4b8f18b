"""Random generators.

The simulated GPUs' default generators draw from the CPU's, which is why a program gives the same numbers as on a CPU.
"""

from __future__ import annotations

from typing import Any

import torch

from devlint.live.patching import Patches
from devlint.simulator.core.machine import address_of, gpu_generators, machines
from devlint.simulator.core.tags import CPU, gpu
from devlint.simulator.ops import devices
from devlint.simulator.ops.host import need_cpu
from devlint.simulator.shims.stand_in import metaclass_for

_Real = torch._C.Generator
_shared = torch.default_generator
_CUDA_STATE_BYTES = 16


class Generator(_Real, metaclass=metaclass_for(_Real)):  # type: ignore[metaclass]
    # Pickles name it torch.Generator, so they load anywhere.
    __module__ = "torch"

    _device: torch.device

    def __new__(cls, device: Any = "cpu") -> Any:
        if not machines:
            return _Real(device)
        named = devices.parse(device)
        if named.type == "cuda":
            devices.checked_index(named.index)
        generator = _Real.__new__(cls, devices.real(named))  # type: ignore[call-arg]
        generator._device = named
        if named.type == "cuda":
            gpu_generators[address_of(generator)] = generator
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device if machines else CPU

    def set_state(self, new_state: torch.Tensor) -> Any:
        __tracebackhide__ = True
        return _set_state(self, new_state, self._device)

    def __reduce__(self) -> Any:
        return torch.Generator, (self.device,), super().__reduce__()[2]


class _Default(Generator):
    """A device's default generator."""

    def get_state(self) -> torch.Tensor:
        return _shared.get_state()

    def set_state(self, new_state: torch.Tensor) -> Any:
        __tracebackhide__ = True
        _set_state(_shared, new_state, self._device)
        return self


def _set_state(generator: Any, state: Any, device: torch.device) -> Any:
    __tracebackhide__ = True
    if machines:
        advice = 'RNG state belongs on the CPU, even for a GPU: load it with map_location="cpu", or call .cpu() on it'
        need_cpu(state, "the state", "a random generator", TypeError("RNG state must be a torch.ByteTensor"), advice)
    if device.type == "cuda" and isinstance(state, torch.Tensor) and state.numel() == _CUDA_STATE_BYTES:
        return generator  # Saved on a real GPU, whose stream of numbers is not simulated.
    return _Real.set_state(generator, state)


class _CheckedDefault:
    """The CPU's default generator, as the functions in `torch.random` see it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_shared, name)

    def set_state(self, new_state: torch.Tensor) -> Any:
        __tracebackhide__ = True
        return _set_state(_shared, new_state, CPU)


def defaults(count: int) -> tuple[Generator, ...]:
    generators = tuple(_Real.__new__(_Default) for _ in range(count))
    for index, generator in enumerate(generators):
        generator._device = gpu(index)
        gpu_generators[address_of(generator)] = generator
    return generators


def install(patches: Patches) -> None:
    patches.set(torch, "Generator", Generator)
    patches.set(torch.random, "default_generator", _CheckedDefault())
