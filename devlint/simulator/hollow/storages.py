"""The methods of a storage that would allocate or touch a hollow one's bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import UntypedStorage

from devlint.live.origin import How
from devlint.live.patching import Patches
from devlint.simulator.core.tagging import tag_storage
from devlint.simulator.core.tags import CPU, PINNED, TAG, UNTAGGED
from devlint.simulator.hollow import values
from devlint.simulator.ops import devices

_SIZE = "_devlint_size"  # An attribute of a storage that has been resized.


def install(patches: Patches) -> None:
    patches.wrap(UntypedStorage, "resize_", _resize)
    for name in ("size", "nbytes"):
        patches.wrap(UntypedStorage, name, lambda real, storage: vars(storage).get(_SIZE, real(storage)))
    for name, method in {"to": _to, "cpu": _to, "clone": _clone, "pin_memory": _pin, "share_memory_": _same}.items():
        patches.wrap(UntypedStorage, name, functools.partial(_if_hollow, method))
    patches.wrap(UntypedStorage, "cuda", functools.partial(_if_hollow, _cuda))
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    patches.set_item(reducers, UntypedStorage, functools.partial(_reduce, reducers[UntypedStorage]))


def _if_hollow(instead: Callable[..., Any], real: Callable[..., Any], storage: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return (instead if values.is_hollow(storage) else real)(storage, *args, **kwargs)


def _resize(resize: Callable[..., Any], storage: UntypedStorage, size: int) -> Any:
    """FSDP frees and refills its parameters so."""
    if not values.is_hollow(storage):
        return resize(storage, size)
    setattr(storage, _SIZE, size)
    return storage


def _same(storage: UntypedStorage) -> UntypedStorage:
    return storage


def _clone(storage: UntypedStorage) -> UntypedStorage:
    __tracebackhide__ = True
    copy = values.hollow_storage(storage.nbytes())
    tag_storage(copy, getattr(storage, TAG, UNTAGGED))
    return copy


def _pin(storage: UntypedStorage, device: Any = None) -> UntypedStorage:
    copy = _clone(storage)
    setattr(copy, PINNED, True)
    return copy


def _to(storage: UntypedStorage, device: Any = CPU, non_blocking: bool = False) -> UntypedStorage:
    __tracebackhide__ = True
    wanted = devices.parse(device)
    if devices.resolve(wanted) == getattr(storage, TAG, UNTAGGED).device:
        return storage
    return _hollow_on(wanted, storage.nbytes())


def _cuda(storage: UntypedStorage, device: Any = None, non_blocking: bool = False) -> UntypedStorage:
    return _to(storage, "cuda" if device is None else device)


def _hollow_on(device: torch.device, size: int) -> UntypedStorage:
    __tracebackhide__ = True
    if device.type == "meta":
        return UntypedStorage(size, device=device)
    storage = values.hollow_storage(size)
    tag_storage(storage, devices.tag_for(device, How.MOVED))
    return storage


def _reduce(reduce: Callable[..., Any], storage: UntypedStorage) -> Any:
    """On its way to another process."""
    if values.is_hollow(storage):
        return _hollow_on, (getattr(storage, TAG, UNTAGGED).device, storage.nbytes())
    return (_rebuild_invented, reduce(storage)) if values.is_made_up(storage) else reduce(storage)


def _rebuild_invented(rebuild: Callable[..., UntypedStorage], args: tuple[Any, ...]) -> UntypedStorage:
    storage = rebuild(*args)
    setattr(storage, values.INVENTED, True)
    return storage
