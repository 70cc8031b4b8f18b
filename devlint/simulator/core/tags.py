"""Which simulated device a tensor is on.

Every tensor is really on the CPU. Its device is a tag on the Python object of its storage, which lives as long as the
storage does, so views, `.data`, `detach()` and tensors saved for backward are right with no further work.

Call these functions with torch functions disabled, or from inside a mode's handler.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

import torch
from torch._C import _functorch

from devlint.live.frames import Site
from devlint.live.origin import Origin

CPU: Final = torch.device("cpu")
META: Final = torch.device("meta")

# Attributes of a storage.
TAG: Final = "_devlint_tag"
PINNED: Final = "_devlint_pinned"
LAST_COPY: Final = "_devlint_last_copy"

# How sure a tag is. torch's C++ code sees CPU tensors only, so where it allocates "on the same device as x", or moves a
# gradient, the simulator has to guess. A guess never causes an error.
FIRM: Final = 0
GRADIENT: Final = 1  # Computed by the autograd engine. Settled when Python gets to see it.
GUESS: Final = 2  # Allocated by C++. It yields to any other operand, and is settled when the Python call returns.


@dataclass(eq=False, slots=True)
class Tag:
    """Never changed once made, so tensors can share one. Devices are interned: compare them with `is`."""

    device: torch.device
    origin: Origin | None = None  # What decided the device: a result inherits its operand's.
    doubt: int = FIRM
    computed_at: Site | None = None

    @property
    def on_gpu(self) -> bool:
        return self.device is not CPU and self.device is not META


UNTAGGED: Final = Tag(CPU)
PLAIN_TYPES: Final = frozenset([torch.Tensor, torch.nn.Parameter])
_NEVER_TENSORS: Final = frozenset([int, float, bool, str, type(None)])
SEQUENCES: Final = (list, tuple)  # `list | tuple` would build a union at each use.


@functools.cache
def gpu(index: int) -> torch.device:
    with torch._C.DisableTorchFunction():
        return torch.device("cuda", index)


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The storage that carries this tensor's tag."""
    if type(tensor) not in PLAIN_TYPES and hasattr(tensor, "__tensor_flatten__"):
        parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        inner = next((part for part in parts if isinstance(part, torch.Tensor)), None)
        return None if inner is None else storage_of(inner)
    try:
        return torch._C.TensorBase.untyped_storage(tensor)
    except RuntimeError:
        pass
    if _functorch.is_functorch_wrapped_tensor(tensor):
        return storage_of(_functorch.get_unwrapped(tensor))
    if _functorch.is_legacy_batchedtensor(tensor):  # As in jacobian(vectorize=True). Its levels count from 1.
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            for level in itertools.count(1):
                tensor = torch._remove_batch_dim(tensor, level, 1, 0)
                if not _functorch.is_legacy_batchedtensor(tensor):
                    return storage_of(tensor)
    if tensor.layout is torch.strided or tensor.is_mkldnn:
        return None
    with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch(), torch.no_grad():
        return (tensor._values() if tensor.is_sparse else tensor.values()).untyped_storage()


def tag_of(tensor: torch.Tensor) -> Tag:
    if type(tensor) in PLAIN_TYPES:
        try:
            return getattr(tensor.untyped_storage(), TAG, UNTAGGED)
        except RuntimeError:
            pass
    return getattr(storage_of(tensor), TAG, UNTAGGED)


def common_tag(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tag | None:
    """The surest tag among these arguments, if their tensors are all plain, dense and on one device."""
    lead, values = None, [*args, *kwargs.values()]
    try:
        for value in values:
            kind = type(value)
            if kind in PLAIN_TYPES:
                tag = getattr(value.untyped_storage(), TAG, UNTAGGED)
                if lead is None:
                    lead = tag
                elif tag.device is not lead.device:
                    return None
                elif lead.doubt > tag.doubt or lead.origin is None:
                    lead = tag
            elif kind not in _NEVER_TENSORS:
                if isinstance(value, SEQUENCES):
                    values += value
                elif isinstance(value, torch.Tensor):
                    return None
    except RuntimeError:
        return None
    return lead


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, SEQUENCES):
        for item in value:
            if isinstance(item, torch.Tensor):
                yield item
            elif isinstance(item, SEQUENCES):
                yield from tensors_in(item)
