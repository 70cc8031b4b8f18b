"""Checkpoints without values: small on disk, and loadable only in a rehearsal. Real ones load hollow."""

from __future__ import annotations

import functools
import importlib
import io
import json
import math
import os
import sys
import zipfile
from collections.abc import Callable
from types import ModuleType
from typing import Any, BinaryIO

import torch
from torch import Tensor, UntypedStorage, serialization

from devlint.knowledge.hollow_format import LIST, STOP
from devlint.live.patching import Patches
from devlint.live.writes import caches
from devlint.simulator.core.tags import CPU, META, storage_of
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.hollow import values

_ZIP = b"PK\x03\x04"
_LONGEST_HEADER = 100_000_000  # As safetensors has it.


def install(patches: Patches) -> None:
    patches.wrap(serialization, "save", _keep_out_of_caches, also=torch)
    patches.wrap(serialization, "_save", _save)
    patches.wrap(serialization, "_legacy_save", _save_legacy)
    patches.wrap(serialization, "_load", lambda load, file, *args, **kwargs: load(_Reader(file), *args, **kwargs))
    patches.wrap(serialization, "load", _load_unmapped, also=torch)
    patches.on_import("safetensors", lambda module: patches.wrap(module, "safe_open", _safe_open))
    patches.on_import("safetensors.torch", functools.partial(_patch_safetensors, patches))


class _Writer:
    def __init__(self, file: Any) -> None:
        self.file, self.pickle = file, b""
        self.made_up: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)

    def write_record(self, name: str, data: Any, size: int) -> None:
        if name == "data.pkl":  # How it must begin is known only at the end.
            self.pickle = data
            return
        if isinstance(data, UntypedStorage) and values.is_made_up(data):
            self.made_up.append(name)
            data, size = (b"", 0) if values.is_hollow(data) else (data, size)
        self.file.write_record(name, data, size)


def _save(save: Callable[..., None], content: Any, file: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    save(content, writer := _Writer(file), *args, **kwargs)
    records = {"data.pkl": writer.pickle}
    if writer.made_up:
        records = {"data.pkl": STOP + writer.pickle, LIST: json.dumps(writer.made_up).encode()}
    for name, data in records.items():
        file.write_record(name, data, len(data))


def _save_legacy(save: Callable[..., None], content: Any, file: BinaryIO, pickler: Any, protocol: int) -> None:
    """pickle saves tensors so. torch.load tells the two formats apart by itself."""
    __tracebackhide__ = True
    if zipped := _without_values(content, pickler, protocol):
        file.write(zipped)
    else:
        save(content, file, pickler, protocol)


def _without_values(content: Any, *options: Any) -> bytes | None:
    """The file, unless all its values are real."""
    torch.save(content, zipped := io.BytesIO(), *options)
    return zipped.getvalue() if any(name.endswith(LIST) for name in zipfile.ZipFile(zipped).namelist()) else None


def _keep_out_of_caches(save: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    """A rehearsal sends every other write to its scratch folder."""
    __tracebackhide__ = True
    path = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
    if isinstance(path, str | os.PathLike) and caches.holds(os.path.realpath(path)) and _without_values(obj):
        raise cannot_simulate("saving tensors without values in a library's cache", "Save elsewhere, or pass --values.")
    save(obj, f, *args, **kwargs)


class _Reader:
    def __init__(self, file: Any) -> None:
        self.file = file
        self.made_up = set(json.loads(file.get_record(LIST))) if file.has_record(LIST) else set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)

    def get_record(self, name: str) -> Any:
        return self.file.get_record(name).removeprefix(STOP)

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        dtype = sys._getframe(1).f_locals["dtype"]  # The record does not say.
        is_listed = name in self.made_up
        with values.unseen():
            if values.is_large(dtype, size) or (is_listed and size and not self.file.get_record(name)):
                return values.hollow((size,), (1,), torch.uint8)
            tensor = self.file.get_storage_from_record(name, size, kind)
            values.mark(tensor if is_listed else None)
            return tensor


def _load_unmapped(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return load(*args, **{**kwargs, "mmap": False})


def _patch_safetensors(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module, "save_file", functools.partial(_save_safetensors, module))
    patches.wrap(module, "save", functools.partial(_safetensors_bytes, module))
    patches.wrap(
        module, "load", lambda load, data: _Opened(io.BytesIO(data)).get_tensors() if data[:4] == _ZIP else load(data)
    )
    patches.set(module, "safe_open", sys.modules["safetensors"].safe_open)


def _needs_own_format(module: Any, tensors: Any) -> bool:
    """Not if safetensors is going to refuse these tensors, which it does before it writes."""
    if not isinstance(tensors, dict) or not all(isinstance(each, Tensor) for each in tensors.values()):
        return False
    with values.unseen():
        if not any(values.is_made_up(storage_of(tensor)) for tensor in tensors.values()):
            return False
    is_packed = all(tensor.layout is torch.strided and tensor.is_contiguous() for tensor in tensors.values())
    return is_packed and all(len(names) < 2 for names in module._find_shared_tensors(tensors))


def _save_safetensors(module: Any, save: Callable[..., Any], tensors: Any, filename: Any, metadata: Any = None) -> Any:
    __tracebackhide__ = True
    if not _needs_own_format(module, tensors):
        return save(tensors, filename, metadata)
    return torch.save(({name: each.detach().to(CPU, copy=True) for name, each in tensors.items()}, metadata), filename)


def _safetensors_bytes(module: Any, save: Callable[..., Any], tensors: Any, metadata: Any = None) -> Any:
    __tracebackhide__ = True
    if not _needs_own_format(module, tensors):
        return save(tensors, metadata)
    module.save_file(tensors, data := io.BytesIO(), metadata)
    return data.getvalue()


def _safe_open(real: Callable[..., Any], filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
    __tracebackhide__ = True
    if framework in ("pt", "torch", "pytorch"):
        try:
            with open(filename, "rb") as file:
                return _Opened(file, device)
        except (OSError, ValueError, KeyError):
            pass  # safetensors says what is wrong with it.
    return real(filename, framework, device, **options)


class _Opened:
    """As safetensors' `safe_open`, which would map the whole file."""

    def __init__(self, file: BinaryIO, device: Any = "cpu") -> None:
        self._device = device
        start = file.read(8)
        if start.startswith(_ZIP):
            file.seek(0)
            self._tensors, self._metadata = torch.load(file, weights_only=True)
            return
        length = int.from_bytes(start, "little")
        header = json.loads(file.read(min(length, _LONGEST_HEADER)))
        self._metadata = header.pop("__metadata__", None)
        entries = sorted(header.items(), key=lambda item: item[1]["data_offsets"])
        if file.seek(0, os.SEEK_END) != 8 + length + (entries[-1][1]["data_offsets"][1] if entries else 0):
            raise ValueError("the file is cut short")
        with values.unseen():
            self._tensors = {name: _read_tensor(file, 8 + length, entry) for name, entry in entries}

    def __enter__(self) -> _Opened:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._tensors)

    def offset_keys(self) -> list[str]:
        return list(self._tensors)

    def get_slice(self, name: str) -> _Slice:
        if name not in self._tensors:
            raise sys.modules["safetensors"].SafetensorError(f"File does not contain tensor {name}")
        return _Slice(self._tensors[name], self._device)

    def get_tensor(self, name: str) -> Tensor:
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self._tensors}


class _Slice:
    def __init__(self, tensor: Tensor, device: Any) -> None:
        self._tensor, self._device = tensor, device

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        return next(name for name, dtype in _dtypes().items() if dtype is self._tensor.dtype)

    def __getitem__(self, index: Any) -> Tensor:
        return self._tensor[index].to(self._device, copy=True)


def _dtypes() -> dict[str, torch.dtype]:
    return dict(importlib.import_module("safetensors.torch")._TYPES)


def _read_tensor(file: BinaryIO, base: int, entry: dict[str, Any]) -> Tensor:
    dtype, shape, (start, end) = _dtypes()[entry["dtype"]], entry["shape"], entry["data_offsets"]
    if end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError("a tensor's size does not match its shape")
    if values.is_large(dtype, end - start):
        return values.hollow(tuple(shape), torch.empty(shape, device=META).stride(), dtype)
    if start == end:
        return torch.empty(shape, dtype=dtype, device=CPU)
    file.seek(base + start)
    return torch.frombuffer(bytearray(file.read(end - start)), dtype=dtype).view(shape)
