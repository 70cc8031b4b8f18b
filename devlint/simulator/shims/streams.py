"""Streams and events. Work is done at once and in order, so waiting for it takes no time."""

from __future__ import annotations

import itertools
import time
from typing import Any

import torch

from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines, thread
from devlint.simulator.ops import devices, waiting
from devlint.simulator.shims.stand_in import metaclass_for

_CUDA = 1  # c10::DeviceType
_stream_ids = itertools.count(1)


def _returns_at_once(*args: Any, **kwargs: Any) -> None:
    pass


def _means_gpu(device: Any) -> bool:
    return bool(machines) and (
        machines[-1].options.gpus > 0 if device is None else devices.parse(device).type == "cuda"
    )


def _index_of(device: Any) -> int | None:
    index = torch.cuda._utils._get_device_index(device, optional=True)  # It refuses the CPU.
    return None if index < 0 else index


class AnyStream(torch._C.Stream, metaclass=metaclass_for(torch._C.Stream)):  # type: ignore[metaclass]
    """`torch.Stream`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 3 and "stream_id" not in kwargs and _means_gpu(args[0] if args else kwargs.get("device")):
            return GpuStream(*args, **kwargs)
        return torch._C.Stream(*args, **kwargs)


class GpuStream(AnyStream):
    """A `torch.Stream` on a GPU."""

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        if not identity:
            index = devices.checked_index(None if device is None else _index_of(device))
            identity = {"stream_id": next(_stream_ids), "device_index": index, "device_type": _CUDA}
        stream: GpuStream = torch._C.Stream.__new__(cls, **identity)
        stream.priority = priority
        return stream

    priority: int
    wait_event = wait_stream = _returns_at_once

    def synchronize(self) -> None:
        __tracebackhide__ = True
        waiting.wait_for_gpu()

    @property
    def native_handle(self) -> int:
        return self.stream_id

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def __enter__(self) -> GpuStream:
        context = torch.cuda.stream(self)  # type: ignore[arg-type]
        vars(self).setdefault("_contexts", []).append(context)
        context.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        vars(self)["_contexts"].pop().__exit__(*error)


class Stream(GpuStream):
    """`torch.cuda.Stream`."""

    cuda_stream = GpuStream.native_handle

    @classmethod
    def priority_range(cls) -> tuple[int, int]:
        return 0, -5


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Any:
        index = devices.checked_index(None if device is None else _index_of(device))
        return super().__new__(cls, stream_id=stream_ptr, device_index=index, device_type=_CUDA)


class AnyEvent(torch._C.Event, metaclass=metaclass_for(torch._C.Event)):  # type: ignore[metaclass]
    """`torch.Event`."""

    def __new__(cls, device: Any = None, **options: bool) -> Any:
        return Event(**options) if _means_gpu(device) else torch._C.Event(device, **options)


class Event(AnyEvent):
    """`torch.cuda.Event`. It measures time on the CPU."""

    _times: bool
    _recorded: tuple[float, torch.device] | None = None
    synchronize = wait = _returns_at_once

    def __new__(cls, enable_timing: bool = False, *others: bool, **named: bool) -> Event:
        event: Event = torch._C.Event.__new__(cls, "cpu")
        event._times = enable_timing
        return event

    @property
    def device(self) -> Any:  # type: ignore[override]
        return self._recorded and self._recorded[1]

    def record(self, stream: Any = None) -> None:
        device = (stream or current(None)).device
        if self.device not in (None, device):
            raise RuntimeError(
                f"Event device {self.device.index} does not match recording stream's device {device.index}."
            )
        self._recorded = time.perf_counter(), device

    @property
    def cuda_event(self) -> int:
        return id(self) if self._recorded else 0

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: Any) -> float:
        if not (self._times and end._times):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._recorded is None or end._recorded is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return float(end._recorded[0] - self._recorded[0]) * 1000


def default(index: int | None) -> GpuStream:
    stream: GpuStream = GpuStream(stream_id=0, device_index=devices.checked_index(index), device_type=_CUDA)
    return stream


def current(index: int | None) -> GpuStream:
    streams, index = thread.activity.streams, devices.checked_index(index)
    stream: GpuStream = streams.get(index) or streams.setdefault(index, default(index))
    return stream


def make_current(stream: GpuStream) -> None:
    thread.activity.current_gpu = stream.device_index
    thread.activity.streams[stream.device_index] = GpuStream(
        stream_id=stream.stream_id, device_index=stream.device_index, device_type=_CUDA
    )


def identity(stream: GpuStream) -> tuple[int, int, int]:
    return stream.stream_id, stream.device_index, stream.device_type


def install(patches: Patches) -> None:
    for module in (torch.cuda, torch.cuda.streams):
        patches.set(module, "Stream", Stream)
        patches.set(module, "Event", Event)
        patches.set(module, "ExternalStream", ExternalStream)
    patches.set(torch, "Stream", AnyStream)
    patches.set(torch, "Event", AnyEvent)
