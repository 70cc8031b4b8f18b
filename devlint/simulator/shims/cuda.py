"""`torch.cuda` and `torch.accelerator`.

The stand-ins replace the C functions beneath those modules. So torch's own Python code still checks the arguments and
words the errors, and a name imported before the simulation began works too.
"""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Callable
from typing import Any

import torch

from devlint.knowledge.gpus import GpuModel
from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines, thread, uuid_of
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.ops import devices, queries, waiting
from devlint.simulator.shims import generators, streams
from devlint.simulator.shims.stand_in import refusal

_CUDA_VERSION = "12.8"
_CUDNN_VERSION = 91000
_FFT_PLANS = 4096
_NO_MEMORY_LIMITS = str(cannot_simulate("memory limits", "Give --gpu-memory, or the limit is ignored."))


@dataclasses.dataclass(frozen=True)
class DeviceProperties(GpuModel):
    uuid: uuid.UUID
    gcnArchName: str
    pci_bus_id: int
    pci_domain_id: int = 0
    pci_device_id: int = 0

    def __repr__(self) -> str:
        return (
            f"_CudaDeviceProperties(name='{self.name}', major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory >> 20}MB, multi_processor_count={self.multi_processor_count}, "
            f"uuid={self.uuid})"
        )


class _Runtime:
    """The few calls of the CUDA runtime that torch makes from Python."""

    class cudaError:
        success = 0

    def cudaMemGetInfo(self, device: int) -> tuple[int, int]:
        return _memory_info(device)

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name in ("cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister"):
            return lambda *args: self.cudaError.success
        if name.startswith("cuda"):
            raise cannot_simulate(f"the CUDA runtime's {name}()")
        raise AttributeError(name)


def install(patches: Patches) -> None:
    machine = machines[-1]
    model = machine.options.model
    accelerator = torch.device("cuda") if machine.options.gpus else None
    natives: dict[str, Any] = {
        "_cuda_init": _initialise,
        "_cuda_getDeviceCount": lambda: len(machines[-1].start_driver()),
        "_cuda_getDevice": _current_device,
        "_cuda_setDevice": _set_device,
        "_cuda_canDeviceAccessPeer": lambda device, peer: device != peer,
        "_cuda_getArchFlags": lambda: f"sm_{model.major}{model.minor}",
        "_cuda_getCurrentStream": lambda index: streams.identity(streams.current(index)),
        "_cuda_getDefaultStream": lambda index: streams.identity(streams.default(index)),
        "_cuda_getCurrentRawStream": lambda index: streams.current(index).stream_id,
        "_cuda_setStream": lambda **identity: streams.make_current(streams.Stream(**identity)),
        "_cuda_hasPrimaryContext": lambda index: torch.cuda.is_initialized(),
        "_cuda_memoryStats": _memory_statistics,
        "_cuda_hostMemoryStats": _no_memory,
        "_cuda_resetPeakMemoryStats": _check_allocator,
        "_cuda_resetAccumulatedMemoryStats": _check_allocator,
        "_cuda_memorySnapshot": lambda *args: {"segments": [], "device_traces": []},
        "_cuda_getAllocatorBackend": lambda: "native",
        "_cuda_setMemoryFraction": lambda fraction, index: machines[-1].warn(_NO_MEMORY_LIMITS),
        "_cuda_getMemoryFraction": lambda index: 1.0,
        "_cuda_get_sync_debug_mode": waiting.mode,
        "_cuda_set_sync_debug_mode": waiting.set_mode,
        "_cuda_getCurrentBlasHandle": refusal("a cuBLAS handle"),
        "_cuda_cudaCachingAllocator_raw_alloc": refusal("a raw pointer to GPU memory"),
        "_cuda_get_cudnn_benchmark_limit": lambda: 10,
        "_get_accelerator": lambda *args, **kwargs: accelerator or torch.device("cpu"),
        "_accelerator_getAccelerator": lambda: accelerator,
        "_accelerator_deviceCount": lambda: len(machines[-1].visible_now()),
        "_accelerator_getDeviceIndex": lambda: _current_device(),
        "_accelerator_setDeviceIndex": lambda index: _set_device(index),
        "_accelerator_exchangeDevice": lambda index: _exchange_device(index),
        "_accelerator_maybeExchangeDevice": lambda index: _exchange_device(index),
        "_accelerator_getStream": streams.current,
        "_accelerator_setStream": streams.make_current,
        "_accelerator_synchronizeDevice": lambda index: devices.checked_index(index),
        "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
        "_accelerator_getDeviceStats": _memory_statistics,
        "_accelerator_getMemoryInfo": _memory_info,
    }
    for name in _NOTHING_TO_DO.split():
        natives[name] = lambda *args, **kwargs: None
    for name, stand_in in natives.items():
        patches.set(torch._C, name, stand_in)

    state: dict[str, Any] = {
        "_initialized": False,
        "_queued_calls": [],
        "_lazy_seed_tracker": torch._utils._LazySeedTracker(),
        "_cached_device_count": None,
        "_cudart": _Runtime(),
        "_is_in_bad_fork": lambda: machines[-1].in_bad_fork,
        "_device_count_nvml": lambda: len(machines[-1].visible_now()),
        "_exchange_device": _exchange_device,
        "_maybe_exchange_device": lambda index: _exchange_device(index),
        "_get_device_properties": lambda index: _properties(model, machine.start_driver()[index]),
        "default_generators": generators.defaults(machine.options.gpus),
    }
    for name, stand_in in state.items():
        patches.set(torch.cuda, name, stand_in)
    for name in _READINGS.split():
        patches.replace(torch.cuda, name, lambda device=None: 0)
    _install_surroundings(patches)
    _install_fft_plan_cache(patches)


_NOTHING_TO_DO = """
    _cuda_synchronize _cuda_emptyCache _cuda_ipc_collect _cuda_sleep _cuda_resetPeakHostMemoryStats
    _cuda_resetAccumulatedHostMemoryStats _cuda_clearCublasWorkspaces _cuda_cudaCachingAllocator_set_allocator_settings
    _cuda_record_memory_history _cuda_record_memory_history_legacy _cuda_attach_out_of_memory_observer _host_emptyCache
    _cuda_set_cudnn_benchmark_limit _cuda_cudaCachingAllocator_enable
    _accelerator_emptyCache _accelerator_emptyHostCache _accelerator_resetPeakStats _accelerator_resetAccumulatedStats
"""
_READINGS = "utilization memory_usage temperature power_draw clock_rate device_memory_used"


def _install_surroundings(patches: Patches) -> None:
    patches.set(torch.version, "cuda", torch.version.cuda or _CUDA_VERSION)
    patches.set(torch.backends.cuda, "is_built", lambda: True)
    patches.set(torch.backends.mps, "is_available", lambda: False)
    patches.replace(torch.mps, "is_available", lambda: False)
    cudnn = torch.backends.cudnn.m  # type: ignore[attr-defined]
    patches.set(cudnn, "is_available", lambda: True)
    old_names = getattr(torch, "_deprecated_attrs", {})  # It holds the functions that were just replaced.
    for name in old_names.keys() & {"has_cuda", "has_cudnn"}:
        patches.set_item(old_names, name, lambda: True)
    patches.set(cudnn, "version", lambda: _CUDNN_VERSION)
    patches.set(cudnn, "is_acceptable", lambda tensor: False)  # RNNs ask this before they hand over their weights.
    patches.wrap(torch.autograd.profiler.profile, "__init__", _profile_the_cpu)
    patches.set(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", lambda: False)
    patches.set(torch.cuda.nvtx, "_nvtx", _Markers())
    for name in ("graph_pool_handle", "make_graphed_callables"):
        patches.set(torch.cuda, name, refusal("CUDA graphs"))
    for name in ("CUDAGraph", "graph"):  # A class stays a class, for annotations and isinstance().
        patches.set(torch.cuda, name, type(name, (), {"__new__": refusal("CUDA graphs")}))
    patches.wrap(torch._tensor_str, "_add_suffixes", queries.with_device_suffix)
    if forget := getattr(torch.get_device_module, "cache_clear", None):
        forget()
        patches.callback(forget)


def _install_fft_plan_cache(patches: Patches) -> None:
    """No plan is ever made, so the cache is empty, and only remembers its capacity."""
    capacities: dict[int, int] = {}
    cache = torch.backends.cuda.cuFFTPlanCache
    patches.set(torch, "_cufft_clear_plan_cache", lambda index: None)
    patches.set(vars(cache)["size"], "getter", lambda index: 0)
    patches.set(vars(cache)["max_size"], "getter", lambda index: capacities.get(index, _FFT_PLANS))
    patches.set(vars(cache)["max_size"], "setter", capacities.__setitem__)


def _profile_the_cpu(initialise: Callable[..., None], *args: Any, **options: Any) -> None:
    if options.pop("use_cuda", False) or options.get("use_device") == "cuda":
        options.update(use_device=None, use_cpu=True)
    initialise(*args, **options)


class _Markers:
    """NVTX ranges are for a profiler that is not there."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        return lambda *args, **kwargs: 0


def _properties(model: GpuModel, physical_index: int) -> DeviceProperties:
    return DeviceProperties(uuid.UUID(uuid_of(physical_index)), model.name, physical_index + 1, **vars(model))


def _initialise() -> None:
    if not machines[-1].start_driver():
        raise RuntimeError("No CUDA GPUs are available")


def _current_device() -> int:
    return devices.checked_index(None)


def _set_device(index: int) -> None:
    __tracebackhide__ = True
    if index >= 0:
        thread.activity.current_gpu = devices.checked_index(index)


def _exchange_device(index: int) -> int:
    __tracebackhide__ = True
    if index < 0:
        return -1
    previous = thread.activity.current_gpu
    _set_device(index)
    return previous


def _memory_info(index: int) -> tuple[int, int]:
    devices.checked_index(index)
    total = machines[-1].options.model.total_memory
    return total, total


def _check_allocator(index: int) -> None:
    __tracebackhide__ = True
    if not 0 <= index < len(machines[-1].visible_now()):
        raise RuntimeError(f"Invalid device argument {index}: did you call init?")


def _memory_statistics(index: int) -> dict[str, Any]:
    __tracebackhide__ = True
    _check_allocator(index)
    return _no_memory()


def _no_memory() -> dict[str, Any]:
    """Unless memory is counted, every count is zero."""
    counts = dict.fromkeys(["current", "peak", "allocated", "freed"], 0)
    pooled = "allocation segment active inactive_split allocated_bytes reserved_bytes active_bytes requested_bytes"
    statistics: dict[str, Any] = {}
    for name in [*pooled.split(), "inactive_split_bytes"]:
        statistics[name] = dict.fromkeys(["all", "small_pool", "large_pool"], counts)
    statistics.update(dict.fromkeys(["oversize_allocations", "oversize_segments"], counts))
    statistics.update(
        dict.fromkeys(
            ["num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc", "num_device_free"], 0
        )
    )
    return {**statistics, "max_split_size": -1}
