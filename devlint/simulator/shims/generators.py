"""Random generators.

A CUDA generator's state is a seed and an offset, 16 bytes in all, and the simulated ones save and load just that. The
numbers come from the CPU's engine, whose own state is far larger:

- A generator that the program makes seeds the engine from its seed and offset before each draw.
- The default generators draw from the CPU's stream, which is why a program gives the same numbers as on a CPU. Their
  offset is a digest of that stream's state, by which it can be found again.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from devlint.live.patching import Patches
from devlint.simulator.core.machine import address_of, gpu_generators, machines
from devlint.simulator.core.tags import CPU, gpu
from devlint.simulator.ops import devices
from devlint.simulator.ops.host import need_cpu
from devlint.simulator.shims.stand_in import metaclass_for, refusal

_Real = torch._C.Generator
_shared = torch.default_generator
_CUDA_STATE = struct.Struct("<QQ")
_SEED_BYTES = 8  # Both kinds of state begin with the seed.
_STEP = 4  # CUDA's offsets are multiples of this.
_STREAMS_KEPT = 4096  # Activation checkpointing asks for one in each segment, and needs it until the backward pass.

_streams: OrderedDict[int, bytes] = OrderedDict()  # By the offset that was given out for each.


class Generator(_Real, metaclass=metaclass_for(_Real)):  # type: ignore[metaclass]
    # Pickles name it torch.Generator, so they load anywhere.
    __module__ = "torch"

    def __new__(cls, device: Any = "cpu") -> Any:
        if not machines:
            return _Real(device)
        named = devices.parse(device)
        if named.type != "cuda":
            return _Real.__new__(cls, named)  # type: ignore[call-arg]
        devices.checked_index(None)  # CUDA does not look at a generator's index.
        return _on_gpu(GpuGenerator, named)

    def __init__(self, device: Any = "cpu") -> None:
        pass

    def set_state(self, new_state: torch.Tensor) -> Any:
        __tracebackhide__ = True
        return _set_cpu_state(super().set_state, new_state)

    def __reduce__(self) -> Any:
        return torch.Generator, (self.device,), super().__reduce__()[2]


@dataclasses.dataclass
class _State:
    """Generators may share one."""

    seed: int = 0
    offset: int = 0


class GpuGenerator(Generator):
    _device: torch.device
    _state: _State

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device if machines else CPU

    def before_draw(self) -> None:
        _Real.manual_seed(self, _engine_seed(self._state.seed, self._state.offset))
        self._state.offset += _STEP

    def initial_seed(self) -> int:
        return self._state.seed

    def manual_seed(self, seed: int) -> Any:
        self._state.seed, self._state.offset = _Real.initial_seed(_Real.manual_seed(self, seed)), 0
        return self

    def seed(self) -> int:
        return int(self.manual_seed(super().seed()).initial_seed())

    def graphsafe_get_state(self) -> Any:
        return _on_gpu(GpuGenerator, self._device).graphsafe_set_state(self)

    def graphsafe_set_state(self, new_state: Any) -> Any:
        self._state = new_state._state
        return self

    def get_offset(self) -> int:
        return self._state.offset

    def set_offset(self, offset: int) -> Any:
        if offset % _STEP:
            raise RuntimeError(f"offset must be a multiple of {_STEP}")
        self._state.offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        return _as_tensor(_CUDA_STATE.pack(self._state.seed, self.get_offset()))

    def set_state(self, new_state: torch.Tensor) -> Any:
        __tracebackhide__ = True
        _need_cpu(new_state)
        if not isinstance(new_state, torch.Tensor) or new_state.dtype is not torch.uint8:
            return _Real.set_state(self, new_state)  # It refuses in torch's words.
        state = _as_bytes(new_state)
        if len(state) not in (_SEED_BYTES, _CUDA_STATE.size):
            raise RuntimeError("RNG state is wrong size")
        self._state.seed, offset = _CUDA_STATE.unpack(state.ljust(_CUDA_STATE.size, b"\0"))
        return self.set_offset(offset)

    def clone_state(self) -> Any:
        return _on_gpu(GpuGenerator, self._device).set_state(self.get_state())

    def __reduce__(self) -> Any:
        return torch.Generator, (self.device,), (self._state.seed, self.get_offset(), self.get_state())

    def __setstate__(self, state: tuple[int, int | None, torch.Tensor]) -> None:
        self.set_state(state[2])


class _Default(GpuGenerator):
    """A device's default generator."""

    _standing: tuple[int, int] | None = None  # The stream's digest just after `set_offset`, and that offset.
    graphsafe_get_state = graphsafe_set_state = refusal("sharing the state of a default generator")

    def before_draw(self) -> None:
        # It is named as an argument, so the numbers come from its own engine.
        with _outside_the_modes():
            _Real.manual_seed(self, int(torch.randint(2**62, (), generator=_shared, device=CPU)))

    def manual_seed(self, seed: int) -> Any:
        self._standing = None
        return super().manual_seed(seed)

    def get_offset(self) -> int:
        stream = _stream_of(_shared)
        digest = _digest(stream)
        if self._standing and self._standing[0] == digest:
            return self._standing[1]
        return 0 if digest == _digest(_fresh_stream(self._state.seed)) else _remember(stream)

    def set_offset(self, offset: int) -> Any:
        super().set_offset(offset)
        stream = _stream_of(_shared)
        if offset != _digest(stream):
            wanted = _streams.get(offset) or _fresh_stream(_engine_seed(self._state.seed, offset))
            stream = stream[:_SEED_BYTES] + wanted[_SEED_BYTES:]
            _shared.set_state(_as_tensor(stream))
        self._standing = _digest(stream), offset
        return self


def _on_gpu(kind: type[GpuGenerator], device: torch.device) -> Any:
    generator = _Real.__new__(kind)
    generator._device, generator._state = device, _State()
    gpu_generators[address_of(generator)] = generator
    return generator.manual_seed(_Real.initial_seed(generator))


def _engine_seed(seed: int, offset: int) -> int:
    return int.from_bytes(hashlib.sha256(_CUDA_STATE.pack(seed, offset)).digest()[:4], "little") if offset else seed


def _digest(stream: bytes) -> int:
    """It is short enough to be a real GPU's offset, with room to grow."""
    return int.from_bytes(hashlib.sha256(stream[_SEED_BYTES:]).digest()[:7], "little") * _STEP


def _remember(stream: bytes) -> int:
    digest = _digest(stream)
    _streams.pop(digest, None)
    _streams[digest] = stream
    if len(_streams) > _STREAMS_KEPT:
        _streams.popitem(last=False)
    return digest


@functools.lru_cache(maxsize=16)
def _fresh_stream(seed: int) -> bytes:
    return _stream_of(_Real().manual_seed(seed))


def _stream_of(generator: torch._C.Generator) -> bytes:
    return _as_bytes(_Real.get_state(generator))


@contextmanager
def _outside_the_modes() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        yield


def _as_bytes(state: torch.Tensor) -> bytes:
    with _outside_the_modes():
        return bytes(state.reshape(-1).tolist())


def _as_tensor(state: bytes) -> torch.Tensor:
    with _outside_the_modes():
        return torch.frombuffer(bytearray(state), dtype=torch.uint8).clone()


def _need_cpu(state: Any) -> None:
    __tracebackhide__ = True
    if machines:
        advice = 'RNG state belongs on the CPU, even for a GPU: load it with map_location="cpu", or call .cpu() on it'
        need_cpu(state, "the state", "a random generator", TypeError("RNG state must be a torch.ByteTensor"), advice)


def _set_cpu_state(set_state: Callable[[torch.Tensor], Any], new_state: torch.Tensor) -> Any:
    __tracebackhide__ = True
    _need_cpu(new_state)
    return set_state(new_state)


def _set_shared_state(set_state: Callable[[torch.Tensor], Any], new_state: torch.Tensor) -> None:
    __tracebackhide__ = True
    _set_cpu_state(set_state, new_state)
    _remember(_stream_of(_shared))  # In a new process, this is how a checkpoint's state for the GPU is recognised.


def defaults(count: int) -> tuple[Generator, ...]:
    return tuple(_on_gpu(_Default, gpu(index)) for index in range(count))


def install(patches: Patches) -> None:
    patches.set(torch, "Generator", Generator)
    patches.wrap(torch.random, "set_rng_state", _set_shared_state, also=torch)
