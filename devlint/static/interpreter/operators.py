"""Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable

from devlint.static.diagnostic import Site
from devlint.static.interpreter import containers, strings
from devlint.static.interpreter.heap import NUMBER, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Operator
from devlint.static.interpreter.values import MISSING, Api, Choice, Value

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_LARGEST_FOLDED = 1e12


def apply(m: Machine, operation: Operator) -> Value:
    op, left, right, site = operation[:4]
    if (result := m.domain.operate(m, operation)) is not MISSING:
        return result
    if isinstance(left, Choice) and isinstance(right, Choice):
        return Unknown()
    if isinstance(left, Choice):
        return m.map(left, lambda one: apply(m, operation._replace(left=one)))
    if isinstance(right, Choice):
        return m.map(right, lambda one: apply(m, operation._replace(right=None if one is MISSING else one)))
    return _unary(op, left) if right is MISSING else _plain(m, op, left, right, site)


def _plain(m: Machine, op: str, a: Value, b: Value, site: Site) -> Value:
    if isinstance(a, (int, float)) and isinstance(b, (int, float)):
        if op in _ARITHMETIC and (b or op in "+-*") and abs(a) < _LARGEST_FOLDED > abs(b):
            return _ARITHMETIC[op](a, b)
        return Unknown("data", role=NUMBER)
    if isinstance(a, str) and op == "%":
        return strings.interpolate(m, a, b.values() if isinstance(b, Seq) else [b])
    if op == "+" and (isinstance(a, str) or isinstance(b, str)):
        return strings.join(m, [a, b])
    if op == "|" and isinstance(a, Api) and isinstance(b, Api):
        return m.seq([a, b], "tuple")  # A union of types.
    if isinstance(a, Seq) or isinstance(b, Seq):
        return containers.combine(m, op, a, b, site)
    result = strings.computed_from(m, op, (a, b))
    if all(is_number(one) for one in (a, b)):
        result.role = result.role or NUMBER
        if op in "+-" and isinstance(a, Unknown) and isinstance(b, int) and a.first_pass is not None:
            result.first_pass = a.first_pass
    return result


def is_number(value: Value) -> bool:
    return isinstance(value, (int, float)) or (isinstance(value, Unknown) and value.role is NUMBER)


def _unary(op: str, value: Value) -> Value:
    if isinstance(value, (int, float)) and op != "~":
        return -value if op == "-" else value
    return Unknown("data", role=NUMBER) if is_number(value) else Unknown()
