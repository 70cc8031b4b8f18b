"""Find a module's parameters and buffers, and move them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import CONTENTS, TENSOR, Instance, Module, Parameter, Scope, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import (
    INITIAL,
    META,
    SOME,
    SOME_TENSOR,
    Device,
    DeviceValue,
    Left,
    Mover,
    Origin,
    Tensor,
    Value,
)
from devlint.static.models.pytorch import devices, moves, tensors, wrappers
from devlint.static.trace.events import Placed

PLACED = "#placed"  # Where a module was last sent, which is all there is to go by if none of its weights are seen.


def of_unknown(m: Machine, unknown: Unknown) -> Parameter:
    if unknown.weights is None:
        whole = unknown.derived.get("#inside") or unknown.derived.get("#owner")
        start: Value = Tensor(INITIAL, SOME, Origin("unknown", weights=True))
        if isinstance(whole, Unknown) and whole.weights is not None:
            start = whole.weights.cells[TENSOR]
        elif isinstance(whole, Instance) and whole.is_module:
            start = whole.cells.get(PLACED, start)
        elif "#given a device" in unknown.derived:
            start = SOME_TENSOR
        elif unknown.source == "input":
            symbol = Unknown("input", "device", "device")
            symbol.carried = symbol.derived["#initial"] = True
            start = Tensor(Device("symbolic", symbol), SOME, Origin("input", unknown.site, weights=True))
        elif unknown.view is not None:  # A whole model from a checkpoint.
            start = tensors.change(m, unknown.view, lambda t: Tensor(t.device, SOME, t.origin._replace(weights=True)))
        unknown.weights = Parameter(TRUE, start)
    return unknown.weights


def _members(value: Value) -> Iterator[Value]:
    if isinstance(value, Seq):
        return (one for _, entry in value.contents[0] for _, one in alternatives(entry))
    if isinstance(value, Table):
        return (one for entry in value.cells.values() for _, one in alternatives(entry))
    return (one for _, one in alternatives(value))


def registered(module: Module) -> list[Module | Parameter]:
    """The submodules, parameters and buffers that a module holds itself."""
    found: list[Any] = [] if module.weights is None else [module.weights]
    for key, value in module.cells.items():
        for one in _members(value) if key == CONTENTS else (one for _, one in alternatives(value)):
            if (
                isinstance(one, Parameter)
                or (isinstance(one, Instance) and one.is_module)
                or (isinstance(one, Unknown) and one.weights is not None and one.role in ("", "module"))
            ):
                found.append(one)
    attributes = (part for name, part in module.derived.items() if not (isinstance(name, str) and name.startswith("#")))
    found += [part for part in attributes if isinstance(part, Unknown) and part.weights is not None]
    return found


def tree(module: Module) -> list[Module | Parameter]:
    found: dict[Module | Parameter, None] = {}

    def visit(one: Module | Parameter) -> None:
        if one not in found:
            found[one] = None
            if not isinstance(one, Parameter):
                for inner in registered(one):
                    visit(inner)

    visit(module)
    return list(found)


def of(m: Machine, module: Module) -> list[Parameter]:
    if isinstance(module, Unknown):
        of_unknown(m, module)
    return [one for one in tree(module) if isinstance(one, Parameter)]


def grouped(m: Machine, found: list[Parameter]) -> list[Parameter]:
    """One stand-in for each set of weights that are in the same place."""
    groups: dict[Any, list[Parameter]] = {}
    for one in found:
        seen = m.read(one, TENSOR)
        key = frozenset((when, t.device) for when, t in alternatives(seen) if isinstance(t, Tensor))
        groups.setdefault(key, []).append(one)
    result = []
    for members in groups.values():
        group = Parameter(TRUE, None, members[0].kind)
        group.members = tuple(members)
        result.append(group)
    return result


def placement(m: Machine, module: Module) -> Value:
    """A tensor on the device of the module's first weights."""
    found = of(m, module)
    return m.read(found[0], TENSOR) if found else m.read(module, PLACED, SOME_TENSOR)


def move(m: Machine, module: Module, target: Value, site: Site, node: ir.Expr | None, own_apply: bool = True) -> None:
    """Do what `Module.to` does with a settled target."""
    found = of(m, module)
    seen = [m.read(one, TENSOR) for one in found]
    parts = {one.device for one in seen if isinstance(one, Tensor) and one.origin.fixed}
    split = len(parts) > 1 and all(device.kind == "cpu" or isinstance(device.which, int) for device in parts)
    for before in dict.fromkeys(seen):
        if any(
            isinstance(one, Tensor) and (one.device == META or one.dtype == "float64")
            for _, one in alternatives(before)
        ):
            m.emit(Placed(m.point(site), before, moves.relocate(m, before, target, site), node))
    _apply(m, module, Mover(target, site), split, set(), {}, own_apply)


def cast(m: Machine, module: Module, to_float64: bool, site: Site) -> None:
    dtype: Any = "float64" if to_float64 else ""
    for one in of(m, module):
        before = m.read(one, TENSOR)
        if (after := tensors.change(m, before, lambda tensor: tensor._replace(dtype=dtype))) != before:
            m.write(one, TENSOR, after)
            if to_float64:
                m.emit(Placed(m.point(site), None, after, None))


def _apply(
    m: Machine, module: Module, mover: Mover, split: bool, done: set[Scope], moved: dict[Value, Value], own_apply: bool
) -> None:
    done.add(module)
    if isinstance(module, Instance):
        if own_apply and (own := classes.method_of(m, module, "_apply")) is not None:
            calls.invoke(m, own, Call(mover.site, [mover]))
            return
        if module.cls is not None or module.weights is None:
            start = Tensor(INITIAL, SOME, Origin("unknown", weights=True))
            m.write(module, PLACED, moves.relocate(m, start, mover.target, mover.site), SOME_TENSOR)
        if module.cls is not None:
            _mark_left_behind(m, module, mover)
    for one in registered(module):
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


def _mark_left_behind(m: Machine, module: Instance, mover: Mover) -> None:
    """Note on each thing that the move passes over why it stays, so that a later clash can say so."""
    expected = m.constructing and m.calls is None  # The move that library code has to allow for.
    overrides = classes.method_of(m, module, "to") is not None

    def mark(value: Value, left: Left, depth: int) -> Value:
        if isinstance(value, Tensor) and value.origin.left is None:
            return value._replace(origin=value.origin._replace(left=left._replace(nested=depth > 0)))
        if isinstance(value, DeviceValue | str) and devices.names_one(value) and not depth:
            stale = devices.parse(m, value)
            if isinstance(stale, DeviceValue) and stale.device.kind == "cpu" and (stale.of_weights or not expected):
                return stale._replace(left=left._replace(kind="device"))
        if isinstance(value, Instance) and not value.is_module and not depth and (not expected or value.cls is None):
            for key, entry in list(value.cells.items()):
                if tensors.devices_of(entry):
                    m.set(value, key, m.map(entry, lambda item: mark(item, left, 1)))
        elif depth and (isinstance(value, Parameter) or (isinstance(value, Instance) and value.is_module)):
            for one in [value] if isinstance(value, Parameter) else of(m, value):
                held = left._replace(kind=left.kind if left.kind == "dict" else "list")
                m.set(one, TENSOR, m.map(one.cells[TENSOR], lambda tensor, held=held: mark(tensor, held, 0)))  # type: ignore[misc]
        elif isinstance(value, Seq) and depth < 2 and any(isinstance(one, Tensor | Scope) for one in _members(value)):
            entries, exact = value.contents
            marked = tuple((when, m.map(one, lambda item: mark(item, left, depth + 1))) for when, one in entries)
            m.set(value, CONTENTS, (marked, exact))
        elif isinstance(value, Table) and depth < 2:
            for key, entry in list(value.cells.items()):
                inner = left._replace(kind="dict") if isinstance(entry, Instance | Parameter) else left
                m.set(value, key, m.map(entry, lambda item, inner=inner: mark(item, inner, depth + 1)))  # type: ignore[misc]
        return value

    for name, value in list(module.cells.items()):
        stored = module.cells.get(("#stored", name))
        if stored is not None and isinstance(name, str):
            left = Left("tensor", name, stored, None if expected else mover.site, overrides)
            marked = m.map(value, lambda one, left=left: mark(one, left, 0))  # type: ignore[misc]
            if marked != value:
                m.set(module, name, marked)
