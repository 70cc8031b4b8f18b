"""Turning what a program calls a device into a simulated one."""

from __future__ import annotations

from typing import Any

import torch

from devlint.live.origin import How, capture
from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tags import CPU, META, Tag, gpu
from devlint.simulator.explain.failure import Failure, abort

CudaError: type[RuntimeError] = getattr(torch, "AcceleratorError", RuntimeError)


def parse(device: Any) -> torch.device:
    """As `torch.device(device)` on a CUDA machine, where a bare number is a GPU."""
    if isinstance(device, torch.device):
        return device
    with torch._C.DisableTorchFunction():
        return torch.device("cuda", device) if is_index(device) else torch.device(device)


def is_index(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool | torch.Tensor)


def resolve(device: torch.device) -> torch.device:
    """The interned device that a tensor sent to `device` lands on."""
    __tracebackhide__ = True
    if device.type == "cpu":
        return CPU
    if device.type == "meta":
        return META
    if device.type != "cuda":
        if device.type == "mps":
            raise RuntimeError("PyTorch is not linked with support for mps devices")
        return device
    index = checked_index(device.index)
    machine = machines[-1]
    if not machine.touched_gpu:
        machine.touched_gpu = True
        machine.on_first_use()
    return gpu(index)


def checked_index(index: int | None) -> int:
    """Start CUDA and make sure that there is such a GPU. None is the current one."""
    __tracebackhide__ = True
    torch.cuda._lazy_init()
    machine = machines[-1]
    if index is None:
        return thread.activity.current_gpu
    count = len(machine.start_driver())
    if not 0 <= index < count:
        message = f"cuda:{index} does not exist: the program sees {count} GPU{'s' * (count != 1)}"
        advice = "choose an index below torch.cuda.device_count()"
        if count < machine.options.gpus:
            advice = "CUDA_VISIBLE_DEVICES hides the other GPUs and numbers the rest from 0: mask or index, not both"
        abort(CudaError("CUDA error: invalid device ordinal"), Failure(message, code="DVL022", advice=advice))
    return index


def tag_for(device: torch.device, how: How, moved_from: torch.device | None = None) -> Tag:
    __tracebackhide__ = True
    return Tag(resolve(device), capture(how, device.type == "cuda" and device.index is None, moved_from))


def real(device: torch.device) -> torch.device:
    """Where the data of a tensor on this device really is."""
    return CPU if device.type == "cuda" else device
