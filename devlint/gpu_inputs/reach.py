"""What a call can reach from its arguments. Only containers and attributes are read, so none of the program runs."""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import DataLoader, Dataset, Sampler

FEEDERS = (Dataset, Sampler, DataLoader)  # They work on the CPU, whatever the model is on.

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 1_000  # Of one container.
_NUMBERS = frozenset([int, float, bool, complex, bytes, types.NoneType])
_OPAQUE = (types.ModuleType, type, types.FunctionType, types.FrameType, *FEEDERS)
_RUNNERS = ("_pytest.", "pluggy.", "unittest.", "logging.", "threading.", "devlint.")
_MODULES_OWN = frozenset(vars(nn.Module()))


class Reached(NamedTuple):
    value: Any  # A tensor, a device, a string, a generator or a module.
    holder: Any  # The dict or list that has it under `key`, if there is one.
    key: Any
    is_handed: bool  # It is an argument, lies in one that is a container, or is registered with a module.
    movers: tuple[Any, ...]  # The objects on the way to it that have a `.to()`, outermost first.


def is_a(value: object, kind: Any) -> bool:
    return issubclass(type(value), kind)  # isinstance() would ask a proxy for its __class__.


def attributes_of(value: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def reach(handed: Iterable[Any], held: Iterable[Any] = ()) -> Iterator[Reached]:
    pending = deque(Reached(value, None, None, True, ()) for value in handed)
    pending += (Reached(value, None, None, False, ()) for value in held)
    seen: dict[tuple[int, bool], object] = {}
    while pending and len(seen) < _MOST_OBJECTS:
        item = pending.popleft()
        value = item.value
        if is_a(value, (Tensor, torch.device, str, torch._C.Generator)):
            yield item
        elif (id(value), item.is_handed) not in seen and not _is_opaque(type(value)):  # type: ignore[arg-type]
            seen[id(value), item.is_handed] = value
            if is_a(value, nn.Module):
                yield item
            pending += _parts(item)


@functools.lru_cache(maxsize=1024)
def _is_opaque(kind: type) -> bool:
    return issubclass(kind, _OPAQUE) or any(f"{base.__module__}.".startswith(_RUNNERS) for base in kind.__mro__)


def _parts(item: Reached) -> list[Reached]:
    value, kind = item.value, type(item.value)
    movers = (*item.movers, value) if hasattr(kind, "to") else item.movers

    def among(holder: Any, pairs: Iterable[tuple[Any, Any]], is_handed: bool) -> list[Reached]:
        pairs = list(islice(pairs, _MOST_ITEMS))
        return [Reached(part, holder, key, is_handed, movers) for key, part in pairs if type(part) not in _NUMBERS]

    if issubclass(kind, PackedSequence):  # Its batch sizes stay on the CPU.
        return among(None, enumerate([value[0], *value[2:]]), item.is_handed)
    if issubclass(kind, types.MethodType | functools.partial | types.GeneratorType):  # As `model.parameters()` is.
        return among(None, enumerate(_bound_to(value)), False)
    attributes = attributes_of(value)
    if issubclass(kind, nn.Module):
        # A layer in another module's plain list is not moved with it. One in any other object is the user's to move.
        is_moved = item.is_handed or not any(is_a(mover, nn.Module) for mover in item.movers)
        registered = (attributes.get(name, {}).items() for name in ("_parameters", "_buffers", "_modules"))
        plain = (pair for pair in attributes.items() if pair[0] not in _MODULES_OWN)
        return [part for pairs in registered for part in among(None, pairs, is_moved)] + among(attributes, plain, False)
    is_record = item.is_handed and hasattr(kind, "__dataclass_fields__")
    slots = (each for base in kind.__mro__ if "__slots__" in vars(base) for each in vars(base).values())
    parts = among(attributes, attributes.items(), is_record) + among(None, enumerate(_filled(slots, value)), is_record)
    if issubclass(kind, dict):
        return parts + among(value, dict.items(value), item.is_handed)
    for container in (list, tuple, set, deque):
        if issubclass(kind, container):
            parts += among(value if kind is list else None, enumerate(container.__iter__(value)), item.is_handed)
    return parts


def _bound_to(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, types.GeneratorType):
        return list(value.gi_frame.f_locals.values()) if value.gi_frame and not value.gi_running else []
    return [value.__self__]


def _filled(members: Iterable[Any], owner: object) -> Iterator[Any]:
    for member in members:
        if isinstance(member, types.MemberDescriptorType):
            try:
                yield member.__get__(owner)
            except AttributeError:
                continue
