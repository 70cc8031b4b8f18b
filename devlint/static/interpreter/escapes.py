"""Forget what code that cannot be followed may have changed."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import syntax
from devlint.static.interpreter.heap import (
    CONTENTS,
    REST,
    TENSOR,
    Function,
    Instance,
    Parameter,
    Scope,
    Seq,
    Table,
    Unknown,
)
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.values import SOME_TENSOR, Bound, Choice, DeviceValue, Tensor, Value
from devlint.static.models.pytorch import batches, checkpoints, optimizers, weights

_MAX_DEPTH = 3


def escape(m: Machine, value: Value, site: Site | None, depth: int = 0) -> None:
    """A mutable value is handed over, so it may have been moved. Tensors keep their device."""
    if value is None or isinstance(value, (str, int, Tensor)):
        return
    checkpoints.note_keys_seen(m, value)
    if isinstance(value, Unknown):
        value.derived.pop(batches.UNMOVED, None)
        if value.weights is not None and value.role not in ("tensor", "shaped", "batch"):
            _lose_module(m, value, site)
        if value.view is not None and value.role == "batch" and not value.parents:
            m.write(value, TENSOR, SOME_TENSOR, value.view)
        return
    if isinstance(value, Function) and depth < _MAX_DEPTH and syntax.summarise(value.node.body).moves:
        # It may be called, and move what it closes over.
        for name in sorted(
            {node.name for node in syntax.walk(value.node.body) if isinstance(node, ir.Name)} - value.node.local_names
        ):
            found = value.closure.cells.get(name, value.closure.unit.cells.get(name))
            escape(m, found if isinstance(found, Instance | Unknown | Choice) else None, site, depth + 1)
    if depth > _MAX_DEPTH or not isinstance(value, (Scope, Choice, Bound)) or isinstance(value, Function | Parameter):
        return
    inside: list[Value] = []
    if isinstance(value, Choice):
        inside = [one for _, one in value.alternatives]
    elif isinstance(value, Bound):
        inside = [value.receiver]
    elif isinstance(value, Seq):
        inside = [one for _, one in value.contents[0]]
        if value.kind == "list" and any(_holds_tensor(one) for one in inside):
            m.set(value, CONTENTS, (m.seq([Unknown()]).contents[0], False))
    elif isinstance(value, Table):
        inside = list(value.cells.values())
        _forget_tensors(m, value)
        if REST not in value.cells:
            m.set(value, REST, Unknown())
    elif isinstance(value, Instance):
        if value.api.startswith(("torch.optim.", "#state", "#slots")):
            optimizers.escape(m, value, site)
        elif value.is_module:
            _lose_module(m, value, site)
        elif value.cls is not None:
            inside = list(value.cells.values())
            _forget_tensors(m, value)
    for one in inside:
        escape(m, one, site, depth + 1)


def _holds_tensor(value: Value) -> bool:
    return any(isinstance(one, Tensor) for _, one in alternatives(value))


def _forget_tensors(m: Machine, scope: Scope) -> None:
    for key, value in list(scope.cells.items()):
        if _holds_tensor(value) or isinstance(value, DeviceValue):
            m.write(scope, key, Unknown())


def escape_attributes(m: Machine, value: Value) -> None:
    """Attributes are reached by a computed name, so any of the plain ones may be changed."""
    for _, one in alternatives(value):
        if isinstance(one, Instance):
            one.open = True
            _forget_tensors(m, one)


def _lose_module(m: Machine, module: Instance | Unknown, site: Site | None) -> None:
    found = weights.of(m, module)
    known = [one for one in found if one.cells[TENSOR] is not _LOST]
    if not known:
        return
    optimizers.note_lost(m, known, site)
    for one in known:
        m.write(one, TENSOR, _LOST)
    if site is not None and (isinstance(module, Instance) or module.role == "module"):
        m.note(site, "lost track of a model: this call was not followed, and may have moved it")


_LOST = SOME_TENSOR._replace(origin=SOME_TENSOR.origin._replace(weights=True))
