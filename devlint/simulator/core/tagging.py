"""Giving a storage its tag. Call these functions with torch functions disabled, or from inside a mode's handler."""

from __future__ import annotations

import ctypes
import gc
from typing import Any, Final

import torch

from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import CPU, SEQUENCES, TAG, UNTAGGED, Tag, storage_of


def _collector_wipes_storages() -> bool:
    """Older releases let the garbage collector clear a storage's attributes when only a dead cycle and C++ hold it."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor = torch.empty(1, device=CPU)
        cycle: list[Any] = [tensor.untyped_storage()]
        setattr(cycle[0], TAG, UNTAGGED)
        cycle.append(cycle)
        del cycle
        gc.collect(1)
        return not hasattr(tensor.untyped_storage(), TAG)


# A tag refers to no storage, so a storage is never needed to break a cycle.
_hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))
_MUST_HIDE: Final = _collector_wipes_storages()


def tag_storage(storage: torch.UntypedStorage, tag: Tag) -> None:
    setattr(storage, TAG, tag)
    if _MUST_HIDE:
        _hide_from_collector(storage)
    if machines:
        for layer in machines[-1].layers:
            layer.tagged(storage, tag)


def set_tag(tensor: torch.Tensor, tag: Tag) -> None:
    storage = storage_of(tensor)
    if storage is not None:
        tag_storage(storage, tag)


def tag_new(result: Any, tag: Tag) -> None:
    """Tag the tensors in a result. One that has a tag already shares its storage with an operand, and keeps it."""
    if isinstance(result, torch.Tensor):
        storage = storage_of(result)
        if storage is not None and not hasattr(storage, TAG):
            tag_storage(storage, tag)
    elif isinstance(result, SEQUENCES):
        for item in result:
            tag_new(item, tag)
