"""Finding what the program calls a tensor, by searching what its frames or its models can reach.

Only instance dictionaries and built-in containers are read, so none of the program's code runs.
"""

from __future__ import annotations

import contextlib
import types
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.live.frames import Stop

_MOST_OBJECTS = 50_000
_MOST_ITEMS = 2_000  # Of one container: a data set may hold millions.
_OPAQUE = (types.ModuleType, type, types.FunctionType, types.MethodType, str, bytes, int, float, types.NoneType)
_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Holding(NamedTuple):
    """A way to reach an object from a variable."""

    name: str
    value: Any
    modules: tuple[nn.Module, ...] = ()  # Those on the way, outermost first.
    optimizer: Optimizer | None = None  # Set if the value is in its `state`.
    left_by: nn.Module | None = None  # A module that holds it where `.to()` does not look.
    hidden_in: type | None = None  # The first list, dict or plain object between that module and the value.

    # Modules and optimizers may define __len__, so they are never tested for truth.

    @property
    def attribute(self) -> str:
        """The last one on the way, before any subscript."""
        return self.name.partition("[")[0].rpartition(".")[2]

    @property
    def is_kept(self) -> bool:
        """Whether a module or an optimizer holds it."""
        return bool(self.modules) or self.optimizer is not None

    @property
    def is_registered(self) -> bool:
        return bool(self.modules) and self.left_by is None


class Holdings:
    """The best way to reach each tensor that can be reached from some roots."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}  # Of all that has been searched.
        self._holdings: dict[int, Holding] = {}
        self._optimizers: list[Holding] = []

    @classmethod
    def within(cls, *groups: Sequence[Holding]) -> Holdings:
        """An earlier group gives the better paths. Within one, every registered path comes before any other."""
        found = cls()
        with contextlib.suppress(Exception):  # The program's objects can be anything, and matter more than their names.
            for roots in groups:
                found._walk(roots)
            found._add_optimizers()
        return found

    @classmethod
    def around(cls, stack: Sequence[Stop]) -> Holdings:
        """From the variables of these frames, which are innermost first."""
        own = [stop.frame for who in ("user", "library") for stop in stack if stop.author == who]
        scopes = [_variables(frame.f_locals) for frame in own] + [_variables(frame.f_globals) for frame in own[:1]]
        # A library's names mean nothing to the user, though its models and optimizers may tell the cause.
        users = sum(stop.author == "user" for stop in stack) or len(own)
        for scope in scopes[users : len(own)]:
            scope[:] = [
                variable for variable in scope if _is(variable.value, nn.Module | Optimizer) or variable.name == "self"
            ]
        inside_out = [variable for scope in scopes for variable in scope]
        outside_in = [variable for scope in reversed(scopes) for variable in scope]
        found = cls()
        with contextlib.suppress(Exception):
            # A path through a model says more than a local name, and the outermost model gives the fullest path.
            found._search([variable for variable in outside_in if _is(variable.value, nn.Module)])
            found._search([variable for variable in outside_in if _is(variable.value, Optimizer)])
            found._add_optimizers()
            found._search([variable for variable in inside_out if _is(variable.value, Tensor)])
            found._search(inside_out)
            unnamed = running(stack, nn.Module | Optimizer)[::-1]
            found._search([Holding(type(value).__name__, value) for value in unnamed])
            found._add_optimizers()
        return found

    def __iter__(self) -> Iterator[Holding]:
        return iter(self._holdings.values())

    def of(self, tensor: Tensor) -> Holding | None:
        return self._holdings.get(id(tensor))

    def name_of(self, module: nn.Module) -> str:
        return self._names.get(id(module), "")

    def _search(self, roots: Sequence[Holding]) -> None:
        for root in roots:
            self._walk([root])

    def _walk(self, roots: Sequence[Holding]) -> None:
        # Registered paths come first: a layer may be both a submodule and in a plain list.
        queue, later = deque(roots), deque[Holding]()
        while queue or later:
            holding = queue.popleft() if queue else later.popleft()
            value = holding.value
            if _is(value, Tensor):
                self._note(holding)
            elif id(value) not in self._names and not _is(value, _OPAQUE) and len(self._names) < _MOST_OBJECTS:
                self._names[id(value)] = holding.name
                if _is(value, Optimizer):
                    self._optimizers.append(holding)
                else:
                    for part in _parts(holding):
                        (queue if part.left_by is None else later).append(part)

    def _note(self, holding: Holding) -> None:
        if isinstance(holding.value, nn.UninitializedParameter | nn.UninitializedBuffer):
            return
        known = self._holdings.get(id(holding.value))
        if known is None or _weight(holding) > _weight(known):
            self._holdings[id(holding.value)] = holding
            if holding.value.is_leaf and holding.value.grad is not None:
                self._holdings[id(holding.value.grad)] = Holding(f"{holding.name}.grad", holding.value.grad)

    def _add_optimizers(self) -> None:
        while self._optimizers:
            self._add_optimizer(self._optimizers.pop())

    def _add_optimizer(self, holding: Holding) -> None:
        attributes = dict(vars(holding.value))
        attributes.pop("param_groups", None)
        kept = holding._replace(optimizer=holding.value, modules=(), left_by=None, hidden_in=None)
        states = attributes.pop("state", None)
        for position, (parameter, state) in enumerate(list(states.items()) if _is(states, dict) else []):
            owner = self._holdings.get(id(parameter))
            self._names.pop(id(state), None)
            self._search([kept._replace(name=f"{kept.name}.state[{owner.name if owner else position}]", value=state)])
        self._search([Holding(f"{kept.name}.{name}", value) for name, value in attributes.items()])


def running(stack: Sequence[Stop], kind: Any) -> list[Any]:
    """The objects of this kind whose methods these frames are running."""
    return [this for stop in stack if _is(this := stop.frame.f_locals.get("self"), kind)]


def _variables(scope: Mapping[str, Any]) -> list[Holding]:
    named = ((name, value) for name, value in list(scope.items()) if isinstance(name, str) and name.isidentifier())
    return [Holding(name, value) for name, value in named if not name.startswith("__")]


def _is(value: object, kind: Any) -> bool:
    # isinstance() would ask a proxy for its __class__.
    return issubclass(type(value), kind)


def _weight(holding: Holding) -> int:
    if holding.modules:
        return 3 if holding.is_registered else 2
    return 0 if holding.optimizer is None else 1


def _parts(holding: Holding) -> Iterator[Holding]:
    name, value = holding.name, holding.value
    if holding.left_by is not None and holding.hidden_in is None and not _is(value, nn.Module):
        holding = holding._replace(hidden_in=type(value))
    if _is(value, dict):
        for key, item in list(islice(dict.items(value), _MOST_ITEMS)):
            yield holding._replace(name=f"{name}[{key!r}]" if _is(key, str | int) else f"{name}[...]", value=item)
    elif type(value) in (list, deque) or _is(value, tuple):
        for index, item in enumerate(islice(value, _MOST_ITEMS)):
            yield holding._replace(name=f"{name}[{index}]", value=item)
    else:
        try:
            attributes = dict(object.__getattribute__(value, "__dict__"))
        except (AttributeError, TypeError):
            return
        if _is(value, nn.Module):
            holding = holding._replace(modules=(*holding.modules, value))
            for registry in _REGISTRIES:
                for key, item in attributes.pop(registry, {}).items():
                    yield holding._replace(name=f"{name}.{key}".removeprefix("."), value=item)
            attributes.pop("_flat_weights", None)  # An RNN's second list of its own parameters.
            holding = holding._replace(left_by=value if holding.left_by is None else holding.left_by)
        elif type(value).__module__.startswith(("_pytest", "devlint", "threading", "logging")):
            return
        for key, item in attributes.items():
            yield holding._replace(name=f"{name}.{key}".removeprefix("."), value=item)


def tensors_of(module: nn.Module) -> Iterator[Tensor]:
    """Its registered parameters and buffers, at any depth. It has none until `nn.Module.__init__` has run."""
    if "_modules" in vars(module):
        yield from nn.Module.parameters(module)
        yield from nn.Module.buffers(module)
