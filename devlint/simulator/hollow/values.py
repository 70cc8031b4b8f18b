"""Hollow storages, the mark on invented ones, and the placeholders that both stand for."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
from collections.abc import Iterator
from typing import Any, Final, cast

import torch
from torch import Tensor, UntypedStorage

from devlint.simulator.core.tags import CPU, storage_of, tensors_in
from devlint.simulator.errors import cannot_simulate

SMALL: Final = 64 << 10  # Bytes. Weights and activations beyond this are hollow.
DATA: Final = 64 << 20  # Token ids, masks and what the CPU makes of real inputs keep their values up to this.

# Attributes of a storage.
INVENTED: Final = "_devlint_invented"
_FILL: Final = "_devlint_fill"

_SPAN: Final = 1 << 44
_PAGE: Final = 4096
_ALIGNMENT: Final = 64


class _AddressSpace:
    """Libraries find tied weights by their address, so each storage gets its own. None is ever given back."""

    start = end = next = 0

    def take(self, size: int) -> int:
        if not self.start:
            self._reserve()
        if self.next + size > self.end:  # Start again, at addresses that no earlier storage began at.
            self.next = self.start + (self.next + _ALIGNMENT) % _PAGE
        address = self.next
        self.next += size + _PAGE - size % _PAGE
        return address

    def _reserve(self) -> None:
        # Python's own mmap does not tell the address of a read-only mapping.
        reserve = ctypes.CDLL(None, use_errno=True).mmap
        reserve.restype = ctypes.c_ssize_t
        reserve.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        start = reserve(None, _SPAN, mmap.PROT_READ, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if start == -1:
            advice = "The system refused the address space: lift `ulimit -v`, or pass --values."
            raise cannot_simulate("tensors without values", advice)
        self.start, self.end, self.next = start, start + _SPAN, start


_space = _AddressSpace()


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """For work on tensors outside a mode's handler."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def is_large(dtype: torch.dtype, size: int) -> bool:
    return size > (SMALL if dtype.is_floating_point or dtype.is_complex else DATA)


def hollow_storage(size: int) -> UntypedStorage:
    if size > _SPAN // 2:
        raise cannot_simulate(f"a tensor of {size} bytes", "No GPU holds it: check the sizes on this line.")
    return cast(UntypedStorage, torch._C._construct_storage_from_data_pointer(_space.take(size), CPU, size))


def is_hollow(storage: UntypedStorage | None) -> bool:
    # A meta storage's address is 0.
    return storage is not None and _space.start <= storage.data_ptr() < _space.end


def is_made_up(storage: UntypedStorage | None) -> bool:
    return hasattr(storage, INVENTED) or is_hollow(storage)


def mark(tensors: Any) -> None:
    for storage in map(storage_of, tensors_in(tensors)):
        if storage is not None:
            setattr(storage, INVENTED, True)


def extent(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> int:
    """The bytes of the storage that such a tensor needs."""
    if 0 in shape:
        return 0
    return (1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))) * dtype.itemsize


def hollow(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, fill: int | None = None) -> Tensor:
    storage = hollow_storage(extent(shape, strides, dtype))
    if fill is not None:
        setattr(storage, _FILL, fill)
    return torch.empty(0, dtype=dtype, device=CPU).set_(storage, 0, shape, strides)


def placeholder(dtype: torch.dtype) -> int:
    """One is safe to divide by, zero is a valid index, and a mask that is true selects the most."""
    return int(dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)


def typical(tensor: Tensor) -> Any:
    """One number to stand for all of a tensor's."""
    storage = tensor.untyped_storage()
    if is_hollow(storage) or not tensor.numel():
        return getattr(storage, _FILL, placeholder(tensor.dtype))
    return tensor[(0,) * tensor.dim()].item()


def filled(tensor: Tensor) -> Tensor:
    """The tensor itself, unless it is hollow: then a real one with placeholders, which a kernel may write to."""
    if tensor.layout is not torch.strided or not is_hollow(storage_of(tensor)):
        return tensor
    copy = torch.full_like(tensor, typical(tensor))
    mark(copy)
    return copy
