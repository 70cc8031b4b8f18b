"""Storages on a simulated GPU. With these, torch's own code saves and loads real `cuda:N` tags."""

from __future__ import annotations

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import UntypedStorage

from devlint.live.origin import How, capture
from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tagging import tag_storage
from devlint.simulator.core.tags import PINNED, TAG, UNTAGGED, Tag, gpu
from devlint.simulator.ops import devices, function_mode
from devlint.simulator.shims.stand_in import as_on_cpu

_Base = torch._C.StorageBase


def _device(storage: UntypedStorage) -> Any:
    tag = getattr(storage, TAG, UNTAGGED)
    # Like a tensor, a storage names a GPU only where that name can be passed on to a factory.
    if tag.on_gpu and torch._C._is_torch_function_mode_enabled() and function_mode.is_on_stack():
        return tag.device
    return _Base.device.__get__(storage)  # type: ignore[attr-defined]


def _new(kind: type[UntypedStorage], *args: Any, **kwargs: Any) -> UntypedStorage:
    __tracebackhide__ = True
    device = kwargs.get("device")
    if device is None or devices.parse(device).type != "cuda":
        return _Base.__new__(kind, *args, **kwargs)
    tag = devices.tag_for(devices.parse(device), How.MOVED)
    storage = _Base.__new__(kind, *args, **{**kwargs, "device": "cpu"})
    tag_storage(storage, tag)
    return storage


def _clone(clone: Callable[..., UntypedStorage], storage: UntypedStorage) -> UntypedStorage:
    copy: UntypedStorage = as_on_cpu(clone, storage)
    tag_storage(copy, getattr(storage, TAG, UNTAGGED))
    return copy


def _reduce_storage(reduce: Callable[..., Any], storage: UntypedStorage) -> Any:
    rebuild, args = as_on_cpu(reduce, storage)
    tag = getattr(storage, TAG, UNTAGGED)
    return (_rebuild_on_gpu, (rebuild, args, tag.device.index)) if tag.on_gpu else (rebuild, args)


def _rebuild_on_gpu(rebuild: Callable[..., UntypedStorage], args: tuple[Any, ...], index: int) -> UntypedStorage:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        # In torch 2.6 the rebuilt object is not the one that tensors on this storage will hand out.
        storage = torch.empty(0, dtype=torch.uint8).set_(rebuild(*args)).untyped_storage()
    if machines:
        tag_storage(storage, Tag(devices.resolve(gpu(index)), capture(How.NAMED)))
    return storage


def _pin(storage: UntypedStorage, device: Any = "cuda") -> UntypedStorage:
    if getattr(storage, TAG, UNTAGGED).on_gpu:
        raise TypeError(f"cannot pin '{storage.type()}' only CPU memory can be pinned")
    pinned: UntypedStorage = storage.clone()
    setattr(pinned, PINNED, True)
    return pinned


def install(patches: Patches) -> None:
    patches.set(UntypedStorage, "device", property(_device))
    patches.set(UntypedStorage, "__new__", staticmethod(_new))
    patches.set(UntypedStorage, "pin_memory", _pin)
    patches.set(UntypedStorage, "is_pinned", lambda storage, device="cuda": getattr(storage, PINNED, False))
    patches.wrap(UntypedStorage, "clone", _clone)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    # A GPU tensor goes to another process as the CPU tensor that it is. Its storage brings the tag along.
    for kind in (torch.Tensor, torch.nn.Parameter):
        patches.set_item(reducers, kind, functools.partial(as_on_cpu, reducers[kind]))
    patches.set_item(reducers, UntypedStorage, functools.partial(_reduce_storage, reducers[UntypedStorage]))
