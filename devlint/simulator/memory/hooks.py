"""What the layer cannot see in operators, and what `torch.cuda` says of memory."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.memory import backward_order, fused
from devlint.simulator.memory.layer import Gpu, Memory, assign
from devlint.simulator.ops import devices, function_mode

_POOLS = ("all", "small_pool", "large_pool")


def install(patches: Patches, memory: Memory) -> None:
    """After the other shims."""
    if all(machine.options.memory == "ignored" for machine in machines[:-1]):
        fused.install(patches)
        patches.wrap(torch.autograd, "_engine_run_backward", backward_order.Numbering().run_engine)
    _install_readings(patches, memory)
    _install_steps(patches, memory)

    def resize(original: Callable[..., Any], storage: torch.UntypedStorage, size: int) -> Any:
        __tracebackhide__ = True
        resized = original(storage, size)
        memory.resized(storage, size)
        return resized

    def load_weights(load: Callable[..., Any], module: nn.Module, state_dict: Any, *args: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        values = state_dict.values() if isinstance(state_dict, dict) else ()
        assign((value for value in values if isinstance(value, Tensor)), "loaded checkpoints")
        return load(module, state_dict, *args, **options)

    def load_state(load: Callable[..., None], optimizer: Optimizer, *args: Any, **options: Any) -> None:
        __tracebackhide__ = True
        load(optimizer, *args, **options)
        memory.assign_state(optimizer)  # It adopts the tensors that are on the right GPU already.

    def recur(handler: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = handler(function, args, kwargs)
        if len(args) > 3:
            with torch._C.DisableTorchFunction():
                memory.count_recurrence(args)
        return result

    patches.wrap(torch.UntypedStorage, "resize_", resize)
    patches.wrap(nn.Module, "load_state_dict", load_weights)
    patches.wrap(Optimizer, "load_state_dict", load_state)
    for function in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
        patches.set_item(function_mode.HANDLERS, function, functools.partial(recur, function_mode.HANDLERS[function]))


def _install_steps(patches: Patches, memory: Memory) -> None:
    stepped: set[int] = set()

    def before(optimizer: Optimizer, *_: object) -> None:
        memory.stepping = optimizer

    def after(optimizer: Optimizer, *_: object) -> None:
        memory.stepping = None
        memory.assign_state(optimizer)
        # Where optimizers take turns, as in a GAN, memory is comparable only at the same turn.
        if memory.has_run_backward and (not stepped or id(optimizer) in stepped):
            stepped.clear()
            memory.end_step()
        if memory.has_run_backward:
            stepped.add(id(optimizer))
        memory.has_run_backward = False

    patches.callback(register_optimizer_step_pre_hook(before).remove)
    patches.callback(register_optimizer_step_post_hook(after).remove)


def _install_readings(patches: Patches, memory: Memory) -> None:
    total = memory.options.model.total_memory
    zeros = torch._C._cuda_memoryStats
    fractions: dict[int, float] = {}

    def gpu(index: int) -> Gpu:
        found = memory.gpu(devices.checked_index(index))
        found.settled()
        return found

    def statistics(index: int) -> dict[str, Any]:
        allocator = gpu(index).allocator
        counts: dict[str, Any] = {"num_alloc_retries": allocator.retries, "num_ooms": allocator.failures}
        for name in ("allocation", "segment", "allocated_bytes", "reserved_bytes", "requested_bytes"):
            counts[name] = {pool: dataclasses.asdict(allocator.gauges[name, pool]) for pool in _POOLS}
        return {**zeros(index), **counts, "active": counts["allocation"], "active_bytes": counts["allocated_bytes"]}

    def free_and_total(index: int) -> tuple[int, int]:
        return max(min(gpu(index).room, total) - gpu(index).allocator.reserved.current, 0), total

    def reset_peaks(index: int) -> None:
        for gauge in gpu(index).allocator.gauges.values():
            gauge.peak = gauge.current

    def reset_totals(index: int) -> None:
        for gauge in gpu(index).allocator.gauges.values():
            gauge.allocated = gauge.freed = 0

    def empty_cache() -> None:
        for each in list(memory.gpus.values()):
            with each.lock:
                each.settled().empty_cache()

    def clear_workspaces() -> None:
        for each in memory.gpus.values():
            each.workspaces.clear()

    def set_fraction(fraction: float, index: int) -> None:
        fractions[index] = fraction
        gpu(index).allocator.capacity = min(gpu(index).room, int(fraction * total))

    natives: dict[str, Callable[..., Any]] = {
        "_cuda_memoryStats _accelerator_getDeviceStats": statistics,
        "_cuda_resetPeakMemoryStats _accelerator_resetPeakStats": reset_peaks,
        "_cuda_resetAccumulatedMemoryStats _accelerator_resetAccumulatedStats": reset_totals,
        "_cuda_emptyCache _accelerator_emptyCache": empty_cache,
        "_cuda_clearCublasWorkspaces": clear_workspaces,
        "_cuda_getMemoryFraction": lambda index: fractions.get(index, 1.0),
        "_accelerator_getMemoryInfo": free_and_total,
        "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
    }
    if memory.options.memory == "limited":  # Otherwise nobody has said what it is a fraction of.
        natives["_cuda_setMemoryFraction"] = set_fraction
    for names, native in natives.items():
        for name in names.split():
            patches.set(torch._C, name, native)
    patches.set(vars(torch.cuda)["_cudart"], "cudaMemGetInfo", free_and_total)
