"""The conditions under which values are true, equal or in order."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from devlint.static import ir
from devlint.static.interpreter import classes, containers, expressions, facts, names, strings
from devlint.static.interpreter.conditions import DATA, FALSE, OPAQUE, TRUE, Condition
from devlint.static.interpreter.heap import CONTENTS, REST, Class, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Operator, model_of
from devlint.static.interpreter.values import MISSING, Api, Choice, Value, alternatives, is_constant

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_POSITIVE = {"not in": "in", "is not": "is", "!=": "=="}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def test(m: Machine, node: ir.Expr) -> Condition:
    if isinstance(node, ir.UnaryOp) and node.op == "not":
        return m.logic.negate(test(m, node.operand))
    if isinstance(node, ir.BoolOp):
        guard, left = m.guard, test(m, node.left)
        m.guard = m.logic.both(guard, left) if node.op == "and" else m.logic.unless(guard, left)
        right = FALSE if m.guard == FALSE else test(m, node.right)
        m.guard = guard
        return m.logic.both(left, right) if node.op == "and" else m.logic.either(left, right)
    when = of(m, expressions.evaluate(m, node))
    if m.program.observer is not None:
        m.program.tests.setdefault(when, m.site(node))
    return when


def of(m: Machine, value: Value) -> Condition:
    if value is None or isinstance(value, (int, float, str)):
        return TRUE if value else FALSE
    if isinstance(value, Choice):
        return m.where(value, lambda one: of(m, one))
    if isinstance(value, (Seq, Table)):
        return of(m, containers.length(m, value))
    if (modelled := model_of(value).truth(m)) is not None:
        return modelled
    if isinstance(value, Unknown):
        return facts.is_true(m, value)
    if isinstance(value, Api):
        return facts.is_true(m, unknown_for(m, value))
    if isinstance(value, Instance) and (CONTENTS in value.cells or value.cls):
        sized = value.cls is None or classes.find(m, value.cls, "__len__") is not MISSING
        return m.logic.fact(OPAQUE) if sized else TRUE
    return TRUE


def unknown_for(m: Machine, api: Api) -> Unknown:
    """A library's attribute, when it is used as data."""
    return m.once(api, lambda: Unknown("suspect" if m.domain.is_suspect(api) else "opaque", names.library_name(api)))


def as_value(m: Machine, when: Condition) -> Value:
    if when in (TRUE, FALSE):
        return when == TRUE
    return Choice(((when, True), (m.logic.negate(when), False)))


def compare(m: Machine, node: ir.Compare) -> Value:
    left, right, op = expressions.evaluate(m, node.left), expressions.evaluate(m, node.right), node.op
    if op not in ("is", "is not"):
        result = m.domain.operate(m, Operator(op, left, right, m.site(node), node.left, node.right))
        if result is not MISSING:
            return result
    when = _relate(m, _POSITIVE.get(op, op), left, right)
    return as_value(m, m.logic.negate(when) if op in _POSITIVE else when)


def _relate(m: Machine, op: str, a: Value, b: Value) -> Condition:
    if isinstance(a, Choice) or isinstance(b, Choice):
        found = FALSE
        for when, one in alternatives(a):
            related = m.where(b, functools.partial(_relate, m, op, one))
            found = m.logic.either(found, m.logic.both(when, related))
            if m.logic.is_far_too_large(found):  # It can double with each alternative, and any test would drop it.
                return m.logic.bounded(found)
        return found
    if (modelled := m.domain.relate(m, op, a, b)) is not None:
        return modelled
    if op == "in":
        return _contains(m, a, b)
    if op == "is":
        return _same(m, a, b)
    return _equal(m, a, b) if op == "==" else _ordered(m, op, a, b)


def _same(m: Machine, a: Value, b: Value) -> Condition:
    if b is None or a is None:
        other = a if b is None else b
        if isinstance(other, Api) and not other.name.startswith("builtins."):
            return FALSE if other.name.count(".") < 2 else facts.is_none(m, unknown_for(m, other))
        return facts.is_none(m, other) if isinstance(other, Unknown) else int(other is None)
    return _relate(m, "==", a, b)


def _equal(m: Machine, a: Value, b: Value) -> Condition:
    if a is b:
        return TRUE
    if is_constant(a) and not is_constant(b):
        a, b = b, a
    if b is None or isinstance(b, (int, float, str)):
        if isinstance(a, Api):
            a = unknown_for(m, a)
        if isinstance(a, Unknown):
            return facts.equals(m, a, b)
        return m.logic.fact(OPAQUE) if isinstance(a, Instance) and b is not None else int(a == b)
    if isinstance(a, (Api, Class)) and isinstance(b, (Api, Class)):
        return int(a == b)
    if isinstance(b, Unknown):
        a, b = b, a
    if any(isinstance(one, Unknown) and facts.in_first_pass(one) for one in (a, b)):
        return FALSE
    counts = any(isinstance(one, Unknown) and one.source == "data" for one in (a, b))
    return holds(m, "==", (a, b), DATA if counts else None)


def _ordered(m: Machine, op: str, a: Value, b: Value) -> Condition:
    if isinstance(a, (int, float)) and isinstance(b, (int, float)):
        return int(_ORDERINGS[op](a, b))
    if isinstance(a, int) and isinstance(b, Unknown):
        a, b, op = b, a, MIRRORED[op]
    if isinstance(a, Unknown) and isinstance(b, int):
        above = facts.exceeds(m, a, b if op in (">", "<=") else b - 1)
        return above if op in (">", ">=") else m.logic.negate(above)
    return holds(m, op, (a, b), DATA)


def holds(m: Machine, relation: str, parts: Sequence[Value], trust: int | None) -> Condition:
    """A fact that is the same whenever this relation is asked of these values."""
    return facts.ask(m, strings.computed_from(m, relation, parts), "holds", trust)


def _contains(m: Machine, item: Value, container: Value) -> Condition:
    if isinstance(item, str) and isinstance(container, str):
        return int(item in container)
    if isinstance(container, Seq) and container.contents[1]:
        found = FALSE
        for member in container.values():
            found = m.logic.either(found, _relate(m, "==", item, member))
        return found
    if isinstance(container, Table) and is_constant(item) and (item in container.cells or REST not in container.cells):
        return m.where(m.read(container, item), lambda value: value is not MISSING)
    if isinstance(container, (Seq, Table)):
        return m.logic.fact(OPAQUE)
    return facts.is_true(m, strings.computed_from(m, "in", (item, container)))
