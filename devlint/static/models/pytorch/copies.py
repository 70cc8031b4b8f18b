"""Deep copies, which is also what saving and loading make."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from devlint.static.diagnostic import Site
from devlint.static.interpreter.heap import CONTENTS, Instance, Scope, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Choice, Value
from devlint.static.models.pytorch import optimizers, state_keys, tensors
from devlint.static.trace import roles
from devlint.static.trace.evidence import about
from devlint.static.trace.values import SOME_TENSOR, TENSOR, Module, Parameter, StateDict, Tensor

_MAX_OBJECTS = 3000


def deep(m: Machine, value: Value, site: Site, place: Callable[[Value], Value] | None = None) -> Value:
    """Copy a value. `place` says where each tensor goes, if not to the same device."""
    copies: dict[Scope, Value] = {}
    put = place or (lambda seen: seen)

    def visit(one: Any) -> Any:
        if isinstance(one, Tensor):
            return put(one)
        if isinstance(one, Choice):
            return m.map(m.narrow(one), visit)
        if isinstance(one, StateDict):
            return one._replace(tensors=tuple(put(tensor) for tensor in state_keys.values_of(m, one)))
        if not isinstance(one, (Parameter, Seq, Table, Instance, Unknown)):
            return one
        if one not in copies:
            copies[one] = Unknown()  # What a cycle, or the excess, gets.
            if len(copies) < _MAX_OBJECTS:
                copies[one] = copy_of(one)
        return copies[one]

    def copy_of(one: Parameter | Seq | Table | Instance | Unknown) -> Value:
        if isinstance(one, Parameter):
            parameter = Parameter(m.guard, put(tensors.view(m, one)), one.kind)
            parameter.copy_of = (one, site)
            return parameter
        if isinstance(one, Seq):
            entries, exact = one.cells[CONTENTS]
            return Seq(m.guard, one.kind, tuple((when, visit(item)) for when, item in entries), exact)
        if isinstance(one, Unknown):
            return unknown_copy(one)
        if isinstance(one, (optimizers.Optimizer, optimizers.StateView)):
            return Unknown()
        scope = copies[one] = copy.copy(one) if isinstance(one, Instance) else Table()
        scope.birth = m.guard
        if isinstance(scope, Instance):
            scope.derived, scope.notes = {}, copy.copy(one.notes)
        if isinstance(scope, Module):
            known = about(scope)
            known.weights, known.whole = visit(known.weights), known.whole and scope
        scope.cells = {key: visit(item) for key, item in one.cells.items()}
        return scope

    def unknown_copy(one: Unknown) -> Value:
        if about(one).weights is None and about(one).view is None and TENSOR not in one.cells:
            if place is None or one.role not in (None, roles.TENSOR, roles.SHAPED):
                return one
            return tensors.wrap(place(SOME_TENSOR), sure=False)
        other = Unknown(name=one.name, role=one.role)
        if tensors.has_view(one):
            about(other).view, about(other).sure = put(tensors.view(m, one)), about(one).sure
        about(other).weights = visit(about(one).weights)
        return other

    result: Value = visit(value)
    if result is value and isinstance(value, Unknown) and value.source != "option":
        return Unknown(name=value.name, role=value.role)
    return result
