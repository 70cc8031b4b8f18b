"""Python's operators."""

from __future__ import annotations

import operator
from collections.abc import Callable

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import containers, facts, strings
from devlint.static.interpreter.conditions import Condition
from devlint.static.interpreter.heap import Parameter, Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.values import SOME, Api, Array, Choice, Tensor, Value
from devlint.static.models.libraries import arrays
from devlint.static.models.pytorch import tensors
from devlint.static.trace.events import Operand

Relation = Callable[[Machine, Value, Value], Condition]

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_COMPARISONS = frozenset(["==", "!=", "<", "<=", ">", ">="])
_LARGEST_FOLDED = 1e12


def binary(
    m: Machine,
    op: str,
    left: Value,
    right: Value,
    left_node: ir.Expr | None,
    right_node: ir.Expr | None,
    site: Site,
    in_place: bool = False,
) -> Value:
    if isinstance(left, str) or isinstance(right, str) or not (_may_be_tensor(left) or _may_be_tensor(right)):
        if isinstance(left, Choice) and isinstance(right, Choice):
            return Unknown()
        return m.map(left, lambda a: m.map(right, lambda b: _plain(m, op, a, b, site)))
    if isinstance(left, Seq) or isinstance(right, Seq):
        return _plain(m, op, left, right, site)
    for array, other, node in ((left, right, right_node), (right, left, left_node)):
        if isinstance(array, Array) and array.rank and op not in ("==", "!="):
            arrays.meets_array(m, other, node, f"`{op}` with a NumPy array", site)
    for value in (left, right):
        if isinstance(value, Unknown) and tensors.OR_MODULE in value.derived:
            tensors.learn_tensor(value)
    strict = op == "@"
    if strict:
        tensors.learn_tensor(left, weak=True)
        tensors.learn_tensor(right, weak=True)
    operands = [
        Operand(tensors.view(m, left), left_node, "none" if strict or in_place else "scalar"),
        Operand(tensors.view(m, right), right_node, "none" if strict else "scalar"),
    ]
    name = f"`{op}=`" if in_place else f"`{op}`"
    result = tensors.combine(m, site, name, operands, (left, right))
    if op in _COMPARISONS:
        result = tensors.reshape(m, result, lambda rank: rank, "bool")
    elif strict:
        result = tensors.reshape(m, result, lambda rank: SOME if rank and rank != 1 else None)
    return tensors.unless_doubtful(m, result, (left, right))


def _may_be_tensor(value: Value) -> bool:
    if isinstance(value, Choice):
        return any(_may_be_tensor(one) for _, one in alternatives(value))
    if isinstance(value, Unknown):
        return tensors.has_view(value)
    return isinstance(value, (Tensor, Parameter))


def _plain(m: Machine, op: str, a: Value, b: Value, site: Site) -> Value:
    if isinstance(a, int | float) and isinstance(b, int | float):
        if op in _ARITHMETIC and (b or op in "+-*") and abs(a) < _LARGEST_FOLDED > abs(b):
            return _ARITHMETIC[op](a, b)
        return Unknown("data", role="number")
    if isinstance(a, str) and op == "%":
        return strings.interpolate(m, a, [one for _, one in b.contents[0]] if isinstance(b, Seq) else [b])
    if op == "+" and (isinstance(a, str) or isinstance(b, str)):
        return strings.join(m, [a, b])
    if op == "|" and isinstance(a, Api) and isinstance(b, Api):
        return m.seq([a, b], "tuple")  # A union of types.
    if isinstance(a, Seq) or isinstance(b, Seq):
        return containers.combine(m, op, a, b, site)
    if isinstance(a, Array) or isinstance(b, Array):
        found = [one for one in (a, b) if isinstance(one, Array)]
        wide = any(array.float64 for array in found) or (op == "/" and found[0].float64 is None)
        same = len(found) == 1 and op != "@" and (_is_number(a) or _is_number(b))
        rank = found[0].rank if same else SOME if any(array.rank for array in found) and op != "@" else None
        return Array(rank, wide and op not in _COMPARISONS)
    result = strings.computed_from(m, op, (a, b))
    if all(_is_number(one) for one in (a, b)):
        facts.learn(result, "number")
        if op in "+-" and isinstance(a, Unknown) and isinstance(b, int) and facts.FIRST_PASS in a.derived:
            result.derived.update({facts.FIRST_PASS: a.derived[facts.FIRST_PASS], "#shifted": True})
    return result


def _is_number(value: Value) -> bool:
    return isinstance(value, int | float) or (isinstance(value, Unknown) and value.role == "number")


def unary(m: Machine, op: str, value: Value) -> Value:
    def apply(one: Value) -> Value:
        if isinstance(one, int | float) and op != "~":
            return -one if op == "-" else one
        if isinstance(one, Array):
            return one
        if _may_be_tensor(one):
            return tensors.unless_doubtful(m, tensors.reshape(m, tensors.view(m, one), lambda rank: rank), (one,))
        return Unknown("data", role="number") if _is_number(one) else Unknown()

    return m.map(value, apply)
