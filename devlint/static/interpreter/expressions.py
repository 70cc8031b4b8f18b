"""Evaluate expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from devlint.static import ir
from devlint.static.interpreter import (
    attributes,
    calls,
    classes,
    containers,
    loops,
    names,
    operators,
    statements,
    strings,
    truth,
)
from devlint.static.interpreter.conditions import TRUE, Condition
from devlint.static.interpreter.heap import PLAIN, Frame, Function, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Operator
from devlint.static.interpreter.values import MISSING, Api, Value

ELLIPSIS = Api("builtins.Ellipsis")


def evaluate(m: Machine, node: ir.Expr) -> Value:
    if type(node) is ir.Name:
        value = names.look_up(m, node.name)
    elif type(node) is ir.Call:
        value = calls.evaluate(m, node)
    else:
        value = _EVALUATORS[type(node)](m, node)
    if m.program.observer is not None:
        m.program.observer(m, m.site(node), value)
    return value


def evaluate_in(m: Machine, frame: Frame, node: ir.Expr, guard: Condition = TRUE) -> Value:
    """Evaluate an expression that belongs to another frame, such as a default or a base class."""
    outside = m.frame, m.guard
    m.frame, m.guard = frame, guard
    value = evaluate(m, node)
    m.frame, m.guard = outside
    return value


def key_of(m: Machine, node: ir.Expr) -> Value:
    """Evaluate a subscript, where `...` is an index and not a placeholder."""
    if isinstance(node, ir.Const) and node.value is ...:
        return ELLIPSIS
    if isinstance(node, ir.Display) and node.kind == "tuple":
        return m.seq([key_of(m, item) for item in node.items], "tuple")
    return evaluate(m, node)


def _constant(m: Machine, node: ir.Const) -> Value:
    return Unknown() if node.value is ... else node.value


def _opaque(m: Machine, node: ir.Opaque) -> Value:
    for part in node.parts:
        evaluate(m, part)
    return Unknown(role=PLAIN)


def _attribute(m: Machine, node: ir.Attribute) -> Value:
    return attributes.load(m, evaluate(m, node.value), node.attr, node)


def _subscript(m: Machine, node: ir.Subscript) -> Value:
    return containers.item(m, evaluate(m, node.value), key_of(m, node.key), m.site(node), node)


def _slice(m: Machine, node: ir.Slice) -> Value:
    parts = (node.lower, node.upper, node.step)
    return m.seq([None if part is None else evaluate(m, part) for part in parts], "slice")


def _binary(m: Machine, node: ir.BinOp) -> Value:
    left, right = evaluate(m, node.left), evaluate(m, node.right)
    return operators.apply(m, Operator(node.op, left, right, m.site(node), node.left, node.right))


def _unary(m: Machine, node: ir.UnaryOp) -> Value:
    if node.op == "not":
        return m.choose(truth.test(m, node.operand), False, True)
    return operators.apply(m, Operator(node.op, evaluate(m, node.operand), MISSING, m.site(node)))


def under(m: Machine, when: Condition, node: ir.Expr) -> Value:
    """Evaluate an expression that runs only where the condition holds."""
    if not m.possible(when):
        statements.skip(m, (node,))
    return m.branch(when, lambda: evaluate(m, node))


def _pick(m: Machine, when: Condition, value: Value, otherwise: Value) -> Value:
    if not m.possible(when):
        return otherwise
    return value if m.certain(when) else m.choose(when, value, otherwise)


def _boolean(m: Machine, node: ir.BoolOp) -> Value:
    left = evaluate(m, node.left)
    true = truth.of(m, left)
    goes_on = true if node.op == "and" else m.logic.negate(true)
    return _pick(m, goes_on, under(m, goes_on, node.right), left)


def _conditional(m: Machine, node: ir.IfExp) -> Value:
    when = truth.test(m, node.test)
    return _pick(m, when, under(m, when, node.body), under(m, m.logic.negate(when), node.orelse))


def _display(m: Machine, node: ir.Display) -> Value:
    entries: list[tuple[Condition, Value]] = []
    uncounted: list[int] = []  # Where the runs of unknown length start and end.
    for item in node.items:
        if isinstance(item, ir.Starred):
            more, counted = containers.elements(m, evaluate(m, item.value), m.site(item))
            uncounted += [] if counted else [len(entries), len(entries) + len(more)]
            entries += more
        else:
            entries.append((TRUE, evaluate(m, item)))
    seq = Seq(m.guard, node.kind, tuple(entries), not uncounted)
    if uncounted and node.kind == "tuple":
        values = tuple(value for _, value in entries)
        seq.ends = values[: uncounted[0]], values[uncounted[-1] :]
    return seq


def _dict(m: Machine, node: ir.DictDisplay) -> Value:
    table = Table(m.guard)
    for key, value in node.items:
        if key is None:
            containers.update(m, table, evaluate(m, value))
        else:
            containers.put(m, table, evaluate(m, key), evaluate(m, value))
    return table


def _named(m: Machine, node: ir.NamedExpr) -> Value:
    value = evaluate(m, node.value)
    names.bind(m, node.name, value)
    return value


def _lambda(m: Machine, node: ir.Lambda) -> Value:
    statements.skip(m, node.function.body)  # In case nothing calls it.
    function = Function(node.function, m.frame)
    classes.fix_defaults(m, function)
    return function


def _yield(m: Machine, node: ir.Yield) -> Value:
    value = None if node.value is None else evaluate(m, node.value)
    if m.frame.yields is not None:
        found = containers.elements(m, value, m.site(node))[0] if node.delegates else ((TRUE, value),)
        m.frame.yields += [(m.logic.both(m.within(m.frame), when), one) for when, one in found]
    return Unknown()


_EVALUATORS: dict[type, Callable[[Machine, Any], Value]] = {
    ir.Const: _constant,
    ir.Opaque: _opaque,
    ir.Attribute: _attribute,
    ir.Subscript: _subscript,
    ir.Slice: _slice,
    ir.Starred: lambda m, node: evaluate(m, node.value),
    ir.BinOp: _binary,
    ir.UnaryOp: _unary,
    ir.BoolOp: _boolean,
    ir.IfExp: _conditional,
    ir.Display: _display,
    ir.DictDisplay: _dict,
    ir.NamedExpr: _named,
    ir.Yield: _yield,
    ir.Lambda: _lambda,
    # These modules import this one, so their functions are looked up when they are called.
    ir.Compare: lambda m, node: truth.compare(m, node),
    ir.Comprehension: lambda m, node: loops.comprehend(m, node),
    ir.FString: lambda m, node: strings.join(m, [evaluate(m, part) for part in node.parts]),
}
