"""Move a module's parameters and buffers, and note what stays behind."""

from __future__ import annotations

from typing import Any

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes, syntax
from devlint.static.interpreter.heap import CONTENTS, Class, Function, Instance, Scope, Seq, Slot, Table
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Value, among
from devlint.static.models.pytorch import builders, devices, moves, optimizers, tensors, weights, wrappers
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import MoveOverridden, Placed
from devlint.static.trace.evidence import about, is_module
from devlint.static.trace.values import (
    META,
    SOME_TENSOR,
    TENSOR,
    AnyModule,
    DeviceValue,
    Left,
    Module,
    Mover,
    Parameter,
    Tensor,
    devices_of,
)

STORED = Slot(None)  # With an attribute's name: where it was set to something that a move passes over.
_LOST = SOME_TENSOR._replace(origin=SOME_TENSOR.origin._replace(weights=True))


def move(
    m: Machine, module: AnyModule, target: Value, site: Site, node: ir.Expr | None, own_apply: bool = True
) -> None:
    """Do what `Module.to` does with a settled target."""
    if (whole := about(module).held_by) is not None:
        lose(m, whole, site)  # A model that is moved part by part is in no one place.
    found = weights.of(m, module)
    seen = [m.read(one, TENSOR) for one in found]
    parts = {one.device for one in seen if isinstance(one, Tensor) and one.origin.fixed}
    split = len(parts) > 1 and all(device.kind == "cpu" or isinstance(device.which, int) for device in parts)
    for before in dict.fromkeys(seen):
        if any(one.device == META or one.dtype == "float64" for one in among(before, Tensor)):
            m.emit(Placed(point(m, site), before, moves.relocate(m, before, target, site), node))
    _apply(m, module, Mover(target, site), split, set(), {}, own_apply)


def cast(m: Machine, module: AnyModule, to_float64: bool, site: Site) -> None:
    dtype: Any = "float64" if to_float64 else ""
    for one in weights.of(m, module):
        before = m.read(one, TENSOR)
        if (after := tensors.change(m, before, lambda tensor: tensor._replace(dtype=dtype))) != before:
            m.write(one, TENSOR, after)
            if to_float64:
                m.emit(Placed(point(m, site), None, after, None))


def _apply(
    m: Machine,
    module: AnyModule,
    mover: Mover,
    split: bool,
    done: set[Scope],
    moved: dict[Value, Value],
    own_apply: bool,
) -> None:
    done.add(module)
    builders.note_move(m, module, mover.target)
    if isinstance(module, Module):
        if own_apply and (own := classes.method_of(m, module, "_apply")) is not None:
            calls.invoke(m, own, Call(mover.site, [mover]))
            return
        if module.cls is not None or about(module).weights is None:
            m.write(module, weights.PLACED, moves.relocate(m, weights.UNSEEN, mover.target, mover.site), SOME_TENSOR)
        if module.cls is not None:
            _mark_left_behind(m, module, mover)
    for one in weights.registered(module):
        if one in done:
            continue
        if not isinstance(one, Parameter):
            _apply(m, one, mover, split, done, moved, True)
            continue
        done.add(one)
        before = m.read(one, TENSOR)
        if before not in moved:
            moved[before] = moves.relocate(m, before, mover.target, mover.site, split)
        wrappers.note_change(m, one, before, moved[before], mover.site)
        m.write(one, TENSOR, moved[before])


def _mark_left_behind(m: Machine, module: Module, mover: Mover) -> None:
    """Note on each thing that the move passes over why it stays, so that a later clash can say so."""
    expected = m.constructing and m.calls is None  # The move that library code has to allow for.
    overrides = classes.method_of(m, module, "to") is not None

    def mark(value: Value, left: Left, depth: int) -> Value:
        if isinstance(value, Tensor) and value.origin.left is None:
            return value._replace(origin=value.origin._replace(left=left._replace(nested=depth > 0)))
        if isinstance(value, (DeviceValue, str)) and devices.names_one(value) and not depth:
            stale = devices.parse(m, value)
            if isinstance(stale, DeviceValue) and stale.device.kind == "cpu" and (stale.of_weights or not expected):
                return stale._replace(left=left._replace(kind="device"))
        is_object = isinstance(value, Instance) and not isinstance(value, Module) and not (expected and value.cls)
        if isinstance(value, Instance) and is_object and not depth:
            for key, entry in list(value.cells.items()):
                if devices_of(entry):
                    m.set(value, key, m.map(entry, lambda item: mark(item, left, 1)))
        elif depth and isinstance(value, (Parameter, Module)):
            for one in [value] if isinstance(value, Parameter) else weights.of(m, value):
                held = left._replace(kind=left.kind if left.kind == "dict" else "list")
                m.write(one, TENSOR, m.map(one.cells[TENSOR], lambda tensor, held=held: mark(tensor, held, 0)))  # type: ignore[misc]
        elif (
            isinstance(value, Seq)
            and depth < 2
            and any(isinstance(one, (Tensor, Scope)) for one in weights.members(value))
        ):
            entries, exact = value.contents
            marked = tuple((when, m.map(one, lambda item: mark(item, left, depth + 1))) for when, one in entries)
            m.set(value, CONTENTS, (marked, exact))
        elif isinstance(value, Table) and depth < 2:
            for key, entry in list(value.cells.items()):
                inner = left._replace(kind="dict") if isinstance(entry, (Instance, Parameter)) else left
                m.set(value, key, m.map(entry, lambda item, inner=inner: mark(item, inner, depth + 1)))  # type: ignore[misc]
        return value

    for name, value in list(module.cells.items()):
        stored = module.cells.get((STORED, name))
        if stored is not None and isinstance(name, str):
            left = Left(
                "tensor", name, stored, None if expected else mover.site, overrides, base_is_unread=module.incomplete
            )
            marked = m.map(value, lambda one, left=left: mark(one, left, 0))  # type: ignore[misc]
            if marked != value:
                m.set(module, name, marked)


def note_overrides(m: Machine, cls: Class) -> None:
    for name in sorted(moves.MOVES & cls.cells.keys()):
        if isinstance(method := cls.cells[name], Function) and method.flavour == "plain" and not method.decorators:
            steps = list(syntax.walk(method.node.body))
            ends = any(isinstance(one, ir.Raise) or (isinstance(one, ir.Return) and one.value) for one in steps)
            if steps and not ends:
                m.emit(MoveOverridden(point(m, calls.identity(method)), name))


def lose(m: Machine, module: AnyModule, site: Site | None) -> None:
    """Code that is not followed gets the module, and may move it."""
    builders.forget(module)
    found = weights.of(m, module)
    known = [one for one in found if one.cells[TENSOR] is not _LOST]
    if not known:
        return
    optimizers.note_lost(m, known, site)
    for one in known:
        m.write(one, TENSOR, _LOST)
    if site is not None and is_module(module):
        m.note_unfollowed(site, "call", "lost track of a model: this call was not followed, and may have moved it")
