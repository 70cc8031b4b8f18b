"""Python's operators on tensors and arrays."""

from __future__ import annotations

from devlint.static.interpreter import operators
from devlint.static.interpreter.heap import NUMBER, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Operator
from devlint.static.interpreter.values import MISSING, Choice, Value, alternatives
from devlint.static.models.pytorch import devices, tensors
from devlint.static.trace.events import Operand
from devlint.static.trace.evidence import about
from devlint.static.trace.values import SOME, Array, Parameter, Tensor

_COMPARISONS = frozenset(["==", "!=", "<", "<=", ">", ">="])


def operate(m: Machine, operation: Operator) -> Value:
    op, left, right = operation[:3]
    if right is MISSING:
        return _unary(m, left)
    if op in ("==", "!=") and (isinstance(left, str) or isinstance(right, str)):
        devices.note_comparison(m, operation)
    if isinstance(left, (str, Seq)) or isinstance(right, (str, Seq)):
        return MISSING
    if op in _COMPARISONS and not (_compares_elements(left, right) or _compares_elements(right, left)):
        return MISSING
    if tensors.may_be_one(left) or tensors.may_be_one(right):
        return _on_tensors(m, operation)
    if isinstance(left, Choice) or isinstance(right, Choice):
        return MISSING
    return _on_arrays(op, left, right) if isinstance(left, Array) or isinstance(right, Array) else MISSING


def _compares_elements(value: Value, other: Value) -> bool:
    if other is None or isinstance(other, str):
        return False
    return any(
        isinstance(one, (Tensor, Parameter, Array)) or (isinstance(one, Unknown) and tensors.surely(one))
        for _, one in alternatives(value)
    )


def _unary(m: Machine, value: Value) -> Value:
    if isinstance(value, Choice) or not tensors.may_be_one(value):
        return value if isinstance(value, Array) else MISSING
    return tensors.unless_doubtful(m, tensors.reshape(m, tensors.view(m, value), lambda rank: rank), (value,))


def _on_tensors(m: Machine, operation: Operator) -> Value:
    op, left, right, site, left_node, right_node, in_place = operation
    for array, other, node in ((left, right, right_node), (right, left, left_node)):
        if isinstance(array, Array) and array.rank and op not in ("==", "!="):
            tensors.meets_array(m, other, node, f"`{op}` with a NumPy array", site)
    for value in (left, right):
        if isinstance(value, Unknown) and about(value).or_module:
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
    if in_place and all(isinstance(one, Parameter) for _, one in alternatives(left)):
        return left
    if op in _COMPARISONS:
        result = tensors.reshape(m, result, lambda rank: rank, "bool")
    elif strict:
        result = tensors.reshape(m, result, lambda rank: SOME if rank and rank != 1 else None)
    result = tensors.unless_doubtful(m, result, (left, right))
    numbers = m.logic.both(m.where(left, operators.is_number), m.where(right, operators.is_number))
    return m.choose(numbers, Unknown("data", role=NUMBER), result) if m.possible(numbers) else result


def _on_arrays(op: str, a: Value, b: Value) -> Array:
    found = [one for one in (a, b) if isinstance(one, Array)]
    wide = any(array.float64 for array in found) or (op == "/" and found[0].float64 is None)
    same = len(found) == 1 and op != "@" and (operators.is_number(a) or operators.is_number(b))
    rank = found[0].rank if same else SOME if any(array.rank for array in found) and op != "@" else None
    return Array(rank, wide and op not in _COMPARISONS)
