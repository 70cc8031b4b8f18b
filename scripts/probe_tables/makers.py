"""Factories, casts, joins, dtypes and distributions."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._device import _device_constructors

from devlint.knowledge.torch_api.records import DtypeKind
from scripts.probe_tables.calls import (
    CPU,
    GPU,
    Function,
    Sample,
    attempt,
    fitting,
    is_on,
    kind_of,
    real,
    sample,
    works,
)


def tables(by_name: dict[str, list[Sample]]) -> dict[str, Any]:
    dtypes = {name: kind_of(value) for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
    legacy = {name: cls for name, cls in vars(torch).items() if isinstance(cls, type(torch.FloatTensor))}
    classes = dict(inspect.getmembers(torch.distributions, inspect.isclass))
    return {
        "DTYPES": dtypes,
        "CASTS": dict(_casts([*dtypes, *(name.removesuffix("Tensor").lower() for name in legacy)])),
        "LEGACY_TYPES": {name: kind_of(cls.dtype) for name, cls in legacy.items() if is_on(CPU, cls(4))},
        **_factories(),
        "LIKE_FACTORIES": _following_a_tensor(torch, [name for name in dir(torch) if name.endswith("_like")]),
        "NEW_METHODS": _following_a_tensor(Tensor, [name for name in dir(Tensor) if name.startswith("new")]),
        "JOINS": frozenset(name for name in by_name if _is_join(getattr(torch, name, None), by_name[name])),
        "DISTRIBUTIONS": frozenset(name for name, cls in classes.items() if _samples_beside_parameters(cls)),
    }


def _casts(names: list[str]) -> Iterator[tuple[str, DtypeKind]]:
    for name in names:
        result = attempt(getattr(Tensor, name, None), sample(real(4).to(GPU)))
        if is_on(GPU, result):
            yield name, kind_of(result.dtype)


def _factories() -> dict[str, Any]:
    """Functions that make a tensor from numbers, on the CPU unless they are given a device."""
    functions = {name: value for name, value in vars(torch).items() if inspect.isbuiltin(value) and name[0] != "_"}
    functions |= {f"fft.{name}": value for name, value in vars(torch.fft).items() if inspect.isbuiltin(value)}
    sized, others, integer = set(), {}, set()
    for name, function in functions.items():
        if function not in _device_constructors():
            continue
        if works(function, sample([0.5])):  # It takes data, not a size.
            continue
        lists = [(2, 3, 4), (4,), (4, 4), ((2, 3, 4), 0.5), (3, (2, 3, 4))]
        call = next(fitting(function, (sample(*args) for args in lists)), None)
        if call is None or not is_on(GPU, attempt(function, call.with_value("device", GPU))):
            continue
        made = attempt(function, call)
        if made.is_sparse:
            continue
        if made.shape != (2, 3, 4):
            others[name] = (made.dim(), 0)
        elif call.arguments[0] == 2:
            sized.add(name)
        else:
            others[name] = (None, 0 if call.arguments[0] == made.shape else -1)
        # `arange` takes its dtype from its arguments.
        if kind_of(made.dtype) == "integer" and not works(function, call.with_value(0, 0.5)):
            integer.add(name)
    return {"SIZED_FACTORIES": frozenset(sized), "FACTORIES": others, "INTEGER_FACTORIES": frozenset(integer)}


def _following_a_tensor(owner: Any, names: list[str]) -> frozenset[str]:
    like = real(4).to(GPU)
    calls = [sample(like), sample(like, 2), sample(like, (2,), 1), sample(like, (2,), (1,))]
    return frozenset(name for name in names if any(is_on(GPU, attempt(getattr(owner, name), call)) for call in calls))


def _is_join(function: Function | None, calls: list[Sample]) -> bool:
    """It makes one tensor of a list, whose members must share a device."""
    if not inspect.isroutine(function) or not any(isinstance(call.arguments[0], list | tuple) for call in calls):
        return False
    part = real(4, 4)
    joined = attempt(function, sample([part.to(GPU), part.to(GPU)]))
    return isinstance(joined, Tensor) and is_on(GPU, joined) and not works(function, sample([part.to(GPU), part]))


def _samples_beside_parameters(cls: type) -> bool:
    """Its samples are where its parameters are, and it cannot be used with one of them left on the CPU."""

    def use(*parameters: Tensor) -> Tensor:
        distribution = cls(*parameters)
        drawn = distribution.sample()
        distribution.log_prob(drawn)
        return drawn

    if not issubclass(cls, torch.distributions.Distribution):
        return False
    low = real(4)
    calls = list(fitting(use, [sample(low), sample(low, low + 1), sample(low, torch.eye(4)), sample(low, low, low)]))
    for call in calls:
        mixed = [call.on(GPU).with_value(slot, tensor) for slot, tensor in call.tensors().items()]
        if len(mixed) > 1 and any(works(use, one) for one in mixed):
            return False
    return bool(calls) and all(is_on(GPU, attempt(use, call.on(GPU))) for call in calls)
