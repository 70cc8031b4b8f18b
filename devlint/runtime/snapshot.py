"""`devlint.cpu_state_dict`."""

from __future__ import annotations

import copy
import copyreg
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, NoneType
from typing import Any

import torch
from torch import Tensor, nn

from devlint.runtime import objects
from devlint.runtime.objects import CPU
from devlint.text import harmless

# A deep copy shares these with the original.
_ATOMIC = (NoneType, int, float, str, bytes, type, FunctionType, BuiltinFunctionType, CodeType, property, weakref.ref)


def cpu_state_dict(obj: object) -> dict[Any, Any]:
    """An independent snapshot, on the CPU, of a model, an optimizer or a nested checkpoint dict.

    Whatever in a dict has a `state_dict()` method is replaced by a copy of what that returns. A live model's keys
    lose the prefixes of DataParallel, DDP and `torch.compile`; the keys of a dict are never renamed. Tied weights stay
    tied. Nothing live is changed, nothing is allocated on a GPU, and no other rank has to take part.
    """
    if not isinstance(obj, Mapping) and not _has_state_dict(obj):
        raise TypeError(
            f"devlint.cpu_state_dict() takes a module, an optimizer or a checkpoint dict, not {type(obj).__name__}"
        )
    # An optimizer keeps the tensors that it loads, and could never update those made in inference mode.
    with torch.inference_mode(False):
        snapshot: dict[Any, Any] = _Copier().copy(obj, "", as_saved=False)
    # An object's own way of copying itself may make new tensors.
    for path, value in _walk(snapshot, "", is_leaf=lambda value: isinstance(value, Tensor)):
        if isinstance(value, Tensor) and value.device != CPU:
            raise TypeError(f"{_refusal(path)} stays on {value.device}, as its holder copies it in a way of its own")
    return snapshot


class _Copier:
    """`copy.deepcopy` keeps every container's type and attributes. It is told beforehand what each tensor becomes."""

    def __init__(self) -> None:
        self._by_memory: dict[Hashable, Tensor] = {}
        self._originals: list[object] = []  # Held, so that nothing else can take over an identity or an address.

    def copy(self, root: object, root_path: str, *, as_saved: bool) -> Any:
        """What a `state_dict()` returned is copied `as_saved`: `load_state_dict()` expects its objects back."""

        def is_leaf(value: object) -> bool:
            return isinstance(value, Tensor) or (not as_saved and _has_state_dict(value))

        memo: dict[int, Any] = {}
        for path, value in _walk(root, root_path, is_leaf):
            self._originals.append(value)
            _refuse_shards(value, path)
            if isinstance(value, nn.Parameter) and as_saved:
                memo[id(value)] = nn.Parameter(self._tensor(value, path), value.requires_grad)
            elif isinstance(value, Tensor):
                memo[id(value)] = self._tensor(value, path)
            elif is_leaf(value):
                state = _unwrapped_state(value) if isinstance(value, nn.Module) else value.state_dict()
                memo[id(value)] = self.copy(state, path, as_saved=True)
        return copy.deepcopy(root, memo)

    def _tensor(self, tensor: Tensor, path: str) -> Tensor:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            reason = "is on the meta device" if tensor.is_meta else "belongs to a lazy module that has not run yet"
            raise ValueError(f"{_refusal(path)} {reason}, so it has no data to copy")
        tensor = tensor.detach()
        if not objects.has_plain_memory(tensor) or tensor.numel() == 0:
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


def _refusal(path: str) -> str:
    return f"devlint.cpu_state_dict(): {harmless(path)}"


def _walk(root: object, root_path: str, is_leaf: Callable[[object], bool]) -> Iterator[tuple[str, Any]]:
    """Each object that a deep copy would reach, once, with the way to it."""
    seen: dict[int, object] = {}
    pending = [(root_path, root)]
    while pending:
        path, value = pending.pop()
        if not isinstance(value, _ATOMIC) and id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            if not is_leaf(value):
                pending += reversed([(path + step, item) for step, item in _contents(value, path)])


def _contents(value: Any, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            name = "[...]" if isinstance(key, Tensor) else f"[{key!r}]"  # Printing a tensor would read it.
            yield from ((name, key), (name, item))
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    if type(value) in (dict, list, tuple):
        return
    for part in _reduced(value, path):
        # An object with `__slots__` gives a pair of dicts.
        for piece in part if type(part) is tuple else [part]:
            if type(piece) is dict:
                yield from ((f".{name}" if isinstance(name, str) else "", item) for name, item in piece.items())
            yield "", piece


def _reduced(value: Any, path: str) -> list[object]:
    """The parts from which `copy` and `pickle` rebuild an object: its arguments, its state and its items."""
    try:
        recipe = copyreg.dispatch_table.get(type(value), lambda value: value.__reduce_ex__(4))(value)
    except Exception as error:
        if not hasattr(value, "__deepcopy__"):
            raise TypeError(f"{_refusal(path)} cannot be copied: {error}") from error
        return [getattr(value, "__dict__", None)]
    parts = () if isinstance(recipe, str) else recipe[1:5]  # A string names a global.
    return [list(part) if isinstance(part, Iterator) else part for part in parts]


def _refuse_shards(value: object, path: str) -> None:
    """Before `state_dict()` is called: under FSDP that is a collective, and would hang on one rank alone."""
    parts: Iterable[object] = [value]
    if isinstance(value, nn.Module):
        parts = objects.modules_in(value)
    elif objects.is_optimizer(value):
        parts = objects.held_by(value)
    if any(map(objects.is_sharded, parts)):
        raise TypeError(
            f"{_refusal(path or 'the ' + type(value).__name__)} is sharded, and this rank has only "
            "a part of it. On every rank, call torch.distributed.checkpoint.state_dict.get_state_dict() with "
            "StateDictOptions(full_state_dict=True, cpu_offload=True)"
        )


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
