"""Run statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from devlint.static import ir
from devlint.static.interpreter import (
    attributes,
    calls,
    classes,
    containers,
    expressions,
    imports,
    loops,
    names,
    operators,
    syntax,
    truth,
)
from devlint.static.interpreter.conditions import FALSE, OPAQUE, SUSPECT, TRUE, Condition
from devlint.static.interpreter.heap import CONTENTS, NUMBER, Instance, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Entered, Operator, model_of
from devlint.static.interpreter.values import Value

_BROAD_EXCEPTIONS = frozenset(["Exception", "BaseException", "RuntimeError", "TypeError", "AttributeError"])
_MAX_PROBE_STATEMENTS = 2


def run(m: Machine, block: ir.Block) -> None:
    budget, program = m.budget, m.program
    for position, statement in enumerate(block):
        if m.guard == FALSE:
            skip(m, block[position:])
            return
        budget.steps += 1
        program.credit += -1 if budget.spending else 1
        m.frame.statement = statement
        _RUNNERS[type(statement)](m, statement)


def skip(m: Machine, code: ir.Block | tuple[ir.Expr]) -> None:
    """Remember code that was ruled out. A rule that needs no flow still applies to it."""
    if code and m.frame.unit is m.checked:
        m.program.skipped.setdefault(code[0].id, (code, m.frame))


def resume(m: Machine, guard: Condition, left: Condition) -> None:
    """Go on after a compound statement, on the paths that have not jumped out of it."""
    m.guard = guard if m.frame.left == left else m.logic.unless(guard, m.frame.left)


def assign(m: Machine, target: ir.Expr, value: Value) -> None:
    if m.program.observer is not None:
        m.program.observer(m, m.site(target), value)
    if isinstance(target, ir.Name):
        names.bind(m, target.name, value)
    elif isinstance(target, ir.Attribute):
        owner = expressions.evaluate(m, target.value)
        attributes.store(m, owner, target.attr, value, m.site(target), target)
    elif isinstance(target, ir.Subscript):
        owner = expressions.evaluate(m, target.value)
        containers.store_item(m, owner, expressions.key_of(m, target.key), value, m.site(target), target)
    elif isinstance(target, ir.Display):
        starred = next((at for at, item in enumerate(target.items) if isinstance(item, ir.Starred)), None)
        for item, part in zip(target.items, containers.unpack(m, value, len(target.items), starred), strict=True):
            assign(m, item.value if isinstance(item, ir.Starred) else item, part)


def _assign(m: Machine, node: ir.Assign) -> None:
    value = expressions.evaluate(m, node.value)
    m.domain.on_binding(m, node, value)
    for target in node.targets:
        assign(m, target, m.domain.replacing(m, target, value))


def _annotated(m: Machine, node: ir.AnnAssign) -> None:
    if m.frame.defining is not None and isinstance(node.target, ir.Name):
        m.frame.defining.fields.append(node.target.name)
    if node.value is not None:
        assign(m, node.target, expressions.evaluate(m, node.value))


def _augmented(m: Machine, node: ir.AugAssign) -> None:
    old = expressions.evaluate(m, node.target)
    change = expressions.evaluate(m, node.value)
    contents = CONTENTS.of(old) if isinstance(old, Instance) else old
    if isinstance(contents, Seq) and contents.kind == "list" and node.op == "+":
        containers.extend(m, contents, change)
        return
    new = operators.apply(m, Operator(node.op, old, change, m.site(node), node.target, node.value, in_place=True))
    if isinstance(new, (int, float)) and (m.loops or not isinstance(node.target, ir.Name)):
        new = Unknown("data", role=NUMBER)  # A counter, of which one pass shows one value.
    assign(m, node.target, new)


def _expression(m: Machine, node: ir.ExprStmt) -> None:
    for part in node.value.items if isinstance(node.value, ir.Display) else (node.value,):
        m.discarded = part
        expressions.evaluate(m, part)


def _return(m: Machine, node: ir.Return) -> None:
    value = None if node.value is None else expressions.evaluate(m, node.value)
    m.domain.on_return(m, node, value)
    frame, logic = m.frame, m.logic
    frame.results += ((m.within(frame), value),)
    frame.returned = logic.either(frame.returned, m.guard)
    frame.left = logic.either(frame.left, m.guard)
    frame.birth = logic.unless(frame.birth, m.guard)
    m.guard = FALSE


def _raise(m: Machine, node: ir.Raise) -> None:
    if m.guard == m.frame.birth and _builtin(m, node.value) == "NotImplementedError":
        # An abstract method: what really runs is an override.
        m.frame.results += ((TRUE, Unknown()),)
        m.frame.returned, m.guard = m.logic.either(m.frame.returned, m.guard), FALSE
    else:
        m.end()


def _assert(m: Machine, node: ir.Assert) -> None:
    guard = m.guard
    m.end_where(m.logic.unless(guard, truth.test(m, node.test)))
    m.guard = FALSE if isinstance(node.test, ir.Const) and not node.test.value and m.active else guard


def _delete(m: Machine, node: ir.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ir.Attribute):
            attributes.delete(m, expressions.evaluate(m, target.value), target.attr)
        elif isinstance(target, ir.Subscript):
            owner = expressions.evaluate(m, target.value)
            containers.delete(m, owner, expressions.evaluate(m, target.key), m.site(target))


def _jump(m: Machine, node: ir.Break | ir.Continue) -> None:
    frame = m.frame
    if isinstance(node, ir.Break):
        frame.broken = m.logic.either(frame.broken, m.guard)
    frame.left = m.logic.either(frame.left, m.guard)
    m.guard = FALSE


def _if(m: Machine, node: ir.If) -> None:
    guard, left = m.guard, m.frame.left
    when = m.logic.bounded(truth.test(m, node.test))
    for block, taken in ((node.body, when), (node.orelse, m.logic.negate(when))):
        if block:
            m.guard = m.logic.both(guard, taken)
            if m.guard != FALSE and m.frame.unit is m.checked:
                m.program.reached.add(block[0].id)
            run(m, block)
    resume(m, guard, left)


def _with(m: Machine, node: ir.With) -> None:
    exits = []
    for expression, target in node.items:
        value, leave = _enter(m, expressions.evaluate(m, expression), expression)
        exits.append(leave)
        if target is not None:
            assign(m, target, value)
    guard = m.guard
    run(m, node.body)
    after, m.guard = m.guard, guard
    for leave in reversed(exits):
        leave()
    m.guard = after


def _enter(m: Machine, manager: Value, node: ir.Expr) -> Entered:
    if isinstance(manager, Instance):
        site = m.site(node)
        start, stop = classes.method_of(m, manager, "__enter__"), classes.method_of(m, manager, "__exit__")
        if start is not None and stop is not None:
            return calls.invoke(m, start, Call(site, [])), lambda: calls.invoke(m, stop, Call(site, [None, None, None]))
    return model_of(manager).enter(m, node) or (manager if isinstance(manager, Unknown) else Unknown(), lambda: None)


def _try(m: Machine, node: ir.Try) -> None:
    guard, left = m.guard, m.frame.left
    # A handler is taken as an alternative to the body, unless it only reports the failure and stops.
    recovering = [handler for handler in node.handlers if not only_gives_up(handler)]
    # A short `try` with a broad handler is a probe: its author expects it to fail sometimes.
    is_short = len(node.body) <= _MAX_PROBE_STATEMENTS and not _hands_over(node.body)
    caught = [handler.exception for handler in recovering]
    tries_attribute = len(node.body) == 1 and any(_builtin(m, one) == "AttributeError" for one in caught)
    probe = tries_attribute or (is_short and are_broad(m, caught))
    # Whether an attribute is there may be the very test of what kind of object this is.
    fails = m.logic.fact(SUSPECT if tries_attribute else OPAQUE) if recovering else FALSE
    m.guard = m.logic.unless(guard, fails)
    m.quiet += probe
    run(m, node.body)
    m.quiet -= probe
    run(m, node.orelse)
    rest = m.logic.both(guard, fails)
    for handler in node.handlers:
        if handler not in recovering:
            skip(m, handler.body)
            continue
        m.guard = rest if handler is recovering[-1] else m.logic.both(rest, m.logic.fact(OPAQUE))
        rest = m.logic.unless(rest, m.guard)
        if handler.name:
            names.bind(m, handler.name, Unknown())
        run(m, handler.body)
    if node.finalbody:
        m.guard = guard
        run(m, node.finalbody)
    resume(m, guard, left)


def only_gives_up(handler: ir.Handler) -> bool:
    if syntax.last_name(handler.exception) == "KeyboardInterrupt":
        return True
    return bool(handler.body) and isinstance(handler.body[-1], ir.Raise)


def _hands_over(body: ir.Block) -> bool:
    """Whether the body is a loop, or just starts the real work, as `try: main()` does."""
    return any(
        isinstance(step, (ir.For, ir.While))
        or (isinstance(step, ir.ExprStmt) and isinstance(step.value, ir.Call) and isinstance(step.value.func, ir.Name))
        for step in body
    )


def are_broad(m: Machine, exceptions: Iterable[ir.Expr | None]) -> bool:
    """Whether one of these catches what nearly any failure raises. None stands for a bare `except`."""
    return any(
        are_broad(m, one.items) if isinstance(one, ir.Display) else one is None or _builtin(m, one) in _BROAD_EXCEPTIONS
        for one in exceptions
    )


def _builtin(m: Machine, node: ir.Expr | None) -> str:
    return names.library_name(names.referent(m, node, m.frame))


_RUNNERS: dict[type, Callable[[Machine, Any], None]] = {
    ir.Assign: _assign,
    ir.AnnAssign: _annotated,
    ir.AugAssign: _augmented,
    ir.ExprStmt: _expression,
    ir.Return: _return,
    ir.Raise: _raise,
    ir.Assert: _assert,
    ir.Delete: _delete,
    ir.Break: _jump,
    ir.Continue: _jump,
    ir.If: _if,
    ir.With: _with,
    ir.Try: _try,
    # These modules import this one, so their functions are looked up when they are called.
    ir.While: lambda m, node: loops.run_while(m, node),
    ir.For: lambda m, node: loops.run_for(m, node),
    ir.FunctionDef: lambda m, node: classes.define_function(m, node),
    ir.ClassDef: lambda m, node: classes.define_class(m, node),
    ir.Import: lambda m, node: imports.run_import(m, node),
    ir.ImportFrom: lambda m, node: imports.run_import_from(m, node),
}
