"""`devlint.cpu_state_dict`."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from devlint.runtime import objects
from devlint.runtime.objects import CPU


def cpu_state_dict(obj: object) -> dict[Any, Any]:
    """An independent snapshot, on the CPU, of a model, an optimizer or a nested checkpoint dict.

    Whatever in a dict has a `state_dict()` method is replaced by the snapshot of that. A live model's keys lose the
    prefixes of DataParallel, DDP and `torch.compile`; the keys of a dict are never renamed. Tied weights stay tied.
    Nothing live is changed, nothing is allocated on a GPU, and no other rank has to take part.
    """
    if not isinstance(obj, Mapping) and not _has_state_dict(obj):
        raise TypeError(
            f"devlint.cpu_state_dict() takes a module, an optimizer or a checkpoint dict, not {type(obj).__name__}"
        )
    # An optimizer keeps the tensors that it loads, and could never update those made in inference mode.
    with torch.inference_mode(False):
        snapshot: dict[Any, Any] = _Copier().copy(obj, "")
    return snapshot


class _Copier:
    """`copy.deepcopy` keeps every container's type and attributes. It is told beforehand what each tensor becomes."""

    def __init__(self) -> None:
        self._memo: dict[int, Any] = {}
        self._visited: dict[int, object] = {}  # Holds each object, so that no other can take over its identity.
        self._by_memory: dict[Hashable, Tensor] = {}

    def copy(self, value: object, path: str) -> Any:
        self._prepare(value, path)
        return copy.deepcopy(value, self._memo)

    def _prepare(self, value: Any, path: str) -> None:
        if isinstance(value, int | float | str | type | FunctionType | ModuleType) or id(value) in self._visited:
            return
        self._visited[id(value)] = value
        _refuse_shards(value, path)
        if isinstance(value, Tensor):
            self._memo[id(value)] = self._tensor(value, path)
        elif isinstance(value, nn.Module):
            self._memo[id(value)] = self.copy(_unwrapped_state(value), path)
        elif _has_state_dict(value):
            self._memo[id(value)] = self.copy(value.state_dict(), path)
        else:
            for step, item in _contents(value):
                self._prepare(item, path + step)

    def _tensor(self, tensor: Tensor, path: str) -> Tensor:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            reason = "is on the meta device" if tensor.is_meta else "belongs to a lazy module that has not run yet"
            raise ValueError(f"devlint.cpu_state_dict(): {path} {reason}, so it has no data to copy")
        tensor = tensor.detach()
        if not _is_plain(tensor):
            return tensor.to(CPU, copy=True)
        # `state_dict()` makes a new tensor object for each key, so tied weights share only their memory.
        memory = (
            *(tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()),
            *(tensor.is_conj(), tensor.is_neg()),
        )
        if memory not in self._by_memory:
            self._by_memory[memory] = _download(tensor)
        return self._by_memory[memory]


def _has_state_dict(value: object) -> bool:
    return not isinstance(value, type) and callable(getattr(type(value), "state_dict", None))


def _contents(value: Any) -> Iterable[tuple[str, object]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if dataclasses.is_dataclass(value):
        return [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return [(f".{name}", item) for name, item in getattr(value, "__dict__", {}).items()]


def _refuse_shards(value: object, path: str) -> None:
    """Before `state_dict()` is called: under FSDP that is a collective, and would hang on one rank alone."""
    parts: Iterable[object] = [value]
    if isinstance(value, nn.Module):
        parts = objects.modules_in(value)
    elif objects.is_optimizer(value):
        parts = objects.held_by(value)
    if any(map(objects.is_sharded, parts)):
        raise TypeError(
            f"devlint.cpu_state_dict(): {path or 'the ' + type(value).__name__} is sharded, and this rank has only "
            "a part of it. On every rank, call torch.distributed.checkpoint.state_dict.get_state_dict() with "
            "StateDictOptions(full_state_dict=True, cpu_offload=True)"
        )


def _is_plain(tensor: Tensor) -> bool:
    special = tensor.is_quantized or tensor.is_nested or tensor.device.type in ("lazy", "xla")
    return type(tensor) is Tensor and tensor.layout == torch.strided and not special and tensor.numel() > 0


def _download(tensor: Tensor) -> Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    if tensor.device == CPU or span == tensor.numel():
        return tensor.to(CPU, copy=True)
    # torch would first pack a view with gaps or repeats into a new tensor on the GPU. Copy its whole span instead.
    return tensor.as_strided((span,), (1,)).to(CPU).as_strided(tensor.shape, tensor.stride()).clone()


def _unwrapped_state(module: nn.Module) -> dict[str, Any]:
    state = module.state_dict()
    bare = OrderedDict((_unwrapped_key(module, key), value) for key, value in state.items())
    if (metadata := getattr(state, "_metadata", None)) is not None:
        # A wrapper's entry comes first, and gives way to that of the module inside it.
        vars(bare)["_metadata"] = OrderedDict((_unwrapped_key(module, key), value) for key, value in metadata.items())
    return bare


def _unwrapped_key(root: nn.Module, key: str) -> str:
    """Follow the key down the model, dropping the parts that real wrappers add."""
    kept = []
    node: object = root
    for part in key.split("."):
        if isinstance(node, nn.Module) and objects.member(node, part) is None:
            # Activation checkpointing already leaves its own part out of the keys.
            node = dict(objects.children(node)).get("_checkpoint_wrapped_module")
        if not isinstance(node, nn.Module) or part != objects.wrapped_attribute(node):
            kept.append(part)
        node = objects.member(node, part) if isinstance(node, nn.Module) else None
    return ".".join(kept)
