"""Find a module's parameters and buffers."""

from __future__ import annotations

from typing import Any

from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import CONTENTS, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Choice, Value, alternatives
from devlint.static.models.pytorch import tensors
from devlint.static.trace import roles
from devlint.static.trace.evidence import about, has_weights, is_supposed
from devlint.static.trace.values import (
    INITIAL,
    SOME,
    SOME_TENSOR,
    TENSOR,
    AnyModule,
    Device,
    Module,
    Origin,
    Parameter,
    Tensor,
)

# Where a module was last sent, which is all there is to go by if none of its weights are seen.
PLACED = Slot[Value](None)
CALLED = Slot[Site | None](None)  # On a parameter: where its module has run.
UNSEEN = Tensor(INITIAL, SOME, Origin("unknown", weights=True))


def of_unknown(m: Machine, unknown: Unknown) -> Parameter:
    known = about(unknown)
    if known.weights is None:
        start: Value = UNSEEN
        if known.inside is not None:
            start = TENSOR.of(of_unknown(m, known.inside))
        elif isinstance(unknown.owner, Module):
            start = unknown.owner.cells.get(PLACED, start)
        elif known.given_device:
            start = SOME_TENSOR
        elif unknown.source == "input":
            symbol = Unknown("input", "device", roles.DEVICE)
            about(symbol).carried = about(symbol).initial = True
            start = Tensor(Device("symbolic", symbol), SOME, Origin("input", unknown.site, weights=True))
        elif known.view is not None and not is_supposed(known.view):  # A whole model from a checkpoint.
            start = like(m, known.view)
        known.weights = Parameter(TRUE, start)
    return known.weights


def like(m: Machine, seen: Value) -> Value:
    """Weights that are wherever this tensor is."""
    return tensors.change(m, seen, lambda one: Tensor(one.device, SOME, one.origin._replace(weights=True)))


def part_of(module: AnyModule, name: str = "") -> Unknown | None:
    """A part of a library's model, if that is what `module` is. It moves with the whole, and the whole with it."""
    if about(module).whole is None:
        return None
    part = Unknown(name=name)
    about(part).weights, about(part).whole = about(module).weights, about(module).whole
    return part


def note_called(m: Machine, own: Parameter | None, site: Site) -> None:
    if own is not None and CALLED.of(own) is None:
        CALLED.set(m, own, site)


def members(value: Value) -> list[Value]:
    """What a list or dict may hold, or else what the value may be."""
    wholes = value.values() if isinstance(value, (Seq, Table)) else [value]
    return [one for whole in wholes for _, one in alternatives(whole)]


def registered(module: AnyModule) -> list[AnyModule | Parameter]:
    """The submodules, parameters and buffers that a module holds itself."""
    own = about(module).weights
    found: list[Any] = [] if own is None else [own]
    for key, value in module.cells.items():
        if type(value) is Unknown:
            if value.notes is not None and _is_registered(value):
                found.append(value)
        elif isinstance(value, (Parameter, Module)):
            found.append(value)
        elif key is CONTENTS or type(value) is Choice:
            found += filter(_is_registered, members(value))
    found += filter(has_weights, module.derived.values())
    return found


def _is_registered(value: Value) -> bool:
    if isinstance(value, Unknown):
        return value.role in (None, roles.MODULE) and has_weights(value)
    return isinstance(value, (Parameter, Module))


def tree(module: AnyModule) -> list[AnyModule | Parameter]:
    found: dict[AnyModule | Parameter, None] = {}

    def visit(one: AnyModule | Parameter) -> None:
        if one not in found:
            found[one] = None
            if not isinstance(one, Parameter):
                for inner in registered(one):
                    visit(inner)

    visit(module)
    return list(found)


def of(m: Machine, module: AnyModule) -> list[Parameter]:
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
    for alike in groups.values():
        group = Parameter(TRUE, None, alike[0].kind)
        group.members = tuple(alike)
        result.append(group)
    return result


def placement(m: Machine, module: AnyModule) -> Value:
    """A tensor on the device of the module's first weights."""
    found = of(m, module)
    return m.read(found[0], TENSOR) if found else m.read(module, PLACED, SOME_TENSOR)
