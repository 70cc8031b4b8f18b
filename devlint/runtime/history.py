"""Which of the user's lines moved, replaced and loaded what. Only the latest are kept, so memory stays flat."""

from __future__ import annotations

import ast
import itertools
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from devlint.live.frames import Place, statements_at, user_place
from devlint.live.weak import WeakIdMap
from devlint.runtime.objects import has_plain_memory, modules_in, own_buffers, own_parameters, shape_of
from devlint.runtime.placement import slots

_WATCHED_TENSORS = 8
_REPLACEMENTS_KEPT = 4
_clock = itertools.count()  # Orders events.


class Seen(NamedTuple):
    """A parameter or buffer as it was at one moment."""

    owner: nn.Module
    name: str
    identity: int | None  # Of a parameter. Holding the tensors themselves through a move would double their memory.
    shape: tuple[int, ...]
    device: torch.device
    dtype: torch.dtype


class Move(NamedTuple):
    """The last change of device of one module's own tensors."""

    place: Place | None
    source: torch.device
    collapsed: bool  # The call gathered a model from several GPUs onto one.
    time: int
    undoes: int  # The time of the move that this one reverses, or -1.


class Replacement(NamedTuple):
    """A parameter that its module let go of."""

    identity: int
    shape: tuple[int, ...]  # With the identity, enough to recognise it without keeping it alive.
    place: Place | None


@dataclass
class StateHistory:
    """What happened to one optimizer's state."""

    loaded: Place | None = None
    loaded_by_library: bool = False
    compiled: bool = False
    sound_at: int = -1  # When a step last found the state in order. The rest is since then.
    fresh_load: bool = False
    exposed: Place | None = None  # `state_dict()` was called.
    moved: Place | None = None  # `move_optimizer()` was called.
    _releases: list[Place] = field(default_factory=list)
    _watchers: list[weakref.ref[Any]] = field(default_factory=list)

    def stepped(self) -> None:
        self.sound_at = next(_clock)
        self.fresh_load, self.exposed, self.moved = False, None, None
        self._releases, self._watchers = [], []

    def watch(self, optimizer: Optimizer) -> None:
        """Learn which line overwrites the state, by noticing when the old memory is released.

        The state is in plain dicts, which have no hooks, and they must stay plain because they go into checkpoints.
        """
        releases = self._releases

        def released(_: object) -> None:
            if len(releases) < _WATCHED_TENSORS and (place := user_place()) is not None:
                releases.append(place)

        self._watchers = []
        for slot in slots(optimizer):
            if has_plain_memory(slot.tensor):
                self._watchers.append(weakref.ref(slot.tensor.untyped_storage(), released))
            if len(self._watchers) == _WATCHED_TENSORS:
                break

    def overwritten(self) -> Place | None:
        return next(filter(None, map(_assignment_at, self._releases)), None)


class History:
    def __init__(self) -> None:
        self._moves: WeakIdMap[nn.Module, Move] = WeakIdMap()
        self._replacements: WeakIdMap[nn.Module, dict[str, list[Replacement]]] = WeakIdMap()
        self.copies: WeakIdMap[nn.Module, Place | None] = WeakIdMap()  # Deep-copied or unpickled there.
        self._states: WeakIdMap[Optimizer, StateHistory] = WeakIdMap()

    def state(self, optimizer: Optimizer) -> StateHistory:
        return self._states.get(optimizer) or self._states.set(optimizer, StateHistory())

    def last_move(self, modules: Iterable[nn.Module]) -> Move | None:
        """That of the first of these modules that has moved."""
        return next(filter(None, map(self._moves.get, modules)), None)

    def replacements(self, module: nn.Module) -> dict[str, list[Replacement]]:
        return self._replacements.get(module) or {}

    def replaced(self, module: nn.Module, name: str, old: Replacement) -> None:
        known = self._replacements.get(module) or self._replacements.set(module, {})
        # More than the latest: a trip through the meta device replaces each parameter twice.
        known[name] = [*known.get(name, ()), old][-_REPLACEMENTS_KEPT:]

    def converted(self, before: list[Seen], after: list[Seen]) -> list[tuple[Seen, Seen]]:
        """Record a call such as `.to()`, and return what it really changed."""
        was = {(id(seen.owner), seen.name): seen for seen in before}
        pairs = [(was[key], new) for new in after if (key := (id(new.owner), new.name)) in was]
        changes = [
            (old, new)
            for old, new in pairs
            if old.identity != new.identity or old.device != new.device or old.dtype != new.dtype
        ]
        if changes:
            place = user_place()
            collapsed = len(_accelerators(before)) > 1 and len(_accelerators(after)) == 1
            earlier = {id(new.owner): self._moves.get(new.owner) for _, new in changes}
            for old, new in changes:
                if old.device != new.device:
                    last = earlier[id(new.owner)]
                    undoes = last.time if last and last.source == new.device else -1
                    self._moves.set(new.owner, Move(place, old.device, collapsed, next(_clock), undoes))
                if old.identity is not None and old.identity != new.identity:
                    self.replaced(new.owner, new.name, Replacement(old.identity, old.shape, place))
        return changes


def look(module: nn.Module) -> list[Seen]:
    seen = []
    for owner in modules_in(module):
        seen += [Seen(owner, name, None, (), each.device, each.dtype) for name, each in own_buffers(owner)]
        for name, each in own_parameters(owner):
            seen.append(Seen(owner, name, id(each), shape_of(each), each.device, each.dtype))
    return seen


def _accelerators(seen: list[Seen]) -> set[torch.device]:
    return {each.device for each in seen if each.device.type not in ("cpu", "meta")}


def _assignment_at(place: Place) -> Place | None:
    """The store into a container that explains a tensor's release at this line, if there is one.

    In `for key, value in state.items(): state[key] = ...` the release comes at the `for`, when `value` moves on.
    """
    for statement in statements_at(place):
        if isinstance(statement, ast.For | ast.Assign) and statement.lineno == place.line:
            for node in ast.walk(statement):
                match node:
                    case ast.Subscript(ctx=ast.Store()) | ast.Attribute(attr="data", ctx=ast.Store()):
                        return Place(place.filename, node.lineno)
    return None
