"""Forget what code that cannot be followed may have changed."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import syntax
from devlint.static.interpreter.heap import CONTENTS, OPENED, REST, Function, Instance, Scope, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import model_of
from devlint.static.interpreter.values import Bound, Choice, Value, alternatives

_MAX_DEPTH = 3
_IMMUTABLE = frozenset([type(None), bool, int, float, str])


def escape(m: Machine, value: Value, site: Site | None, depth: int = 0) -> None:
    """A mutable value is handed over, so it and what it holds may have been moved."""
    if type(value) in _IMMUTABLE or model_of(value).escape(m, site) or depth > _MAX_DEPTH:
        return
    if isinstance(value, Function) and depth < _MAX_DEPTH and m.domain.may_move(value.node.body):
        # It may be called, and move what it closes over.
        for name in sorted(
            {node.name for node in syntax.walk(value.node.body) if isinstance(node, ir.Name)} - value.node.local_names
        ):
            found = value.closure.cells.get(name, value.closure.unit.cells.get(name))
            escape(m, found if isinstance(found, (Instance, Unknown, Choice)) else None, site, depth + 1)
    inside: list[Value] = []
    if isinstance(value, Choice):
        inside = [one for _, one in value.alternatives]
    elif isinstance(value, Bound):
        inside = [value.receiver]
    elif isinstance(value, Seq):
        inside = value.values()
        if value.kind == "list" and any(m.places(one) for one in inside):
            m.set(value, CONTENTS, (m.seq([Unknown()]).contents[0], False))
    elif isinstance(value, Table):
        inside = list(value.cells.values())
        _forget_replaceable(m, value)
        if REST not in value.cells:
            m.set(value, REST, Unknown())
    elif isinstance(value, Instance) and value.cls is not None:
        inside = list(value.cells.values())
        _forget_replaceable(m, value)
    for one in inside:
        escape(m, one, site, depth + 1)


def _forget_replaceable(m: Machine, scope: Scope) -> None:
    for key, value in list(scope.cells.items()):
        if m.domain.is_replaceable(value):
            m.write(scope, key, Unknown())


def escape_attributes(m: Machine, value: Value) -> None:
    """Attributes are reached by a computed name, so any of the plain ones may be changed."""
    for _, one in alternatives(value):
        if isinstance(one, Instance):
            OPENED.set(m, one, True)
            _forget_replaceable(m, one)
