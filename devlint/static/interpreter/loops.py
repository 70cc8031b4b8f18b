"""Loops and comprehensions.

A loop over a few known things runs once for each. Any other is taken to run at least once, and runs a second time only
if the first pass changed where something is.
"""

from __future__ import annotations

from collections.abc import Callable

from devlint.static import ir
from devlint.static.interpreter import containers, escapes, expressions, facts, names, statements, syntax, truth
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import NUMBER, REST, Frame, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import MISSING, Alternatives, Value, alternatives, is_constant

_MAX_UNROLLED = 8
_UNROLLING_BUDGET = 700  # Nodes in the body, times passes.
_MAX_REPEATS = 2
_MAX_WRAPPERS = 3


def run_for(m: Machine, node: ir.For) -> None:
    entries, exact = containers.elements(m, expressions.evaluate(m, node.iterable), m.site(node.iterable))
    if not entries:
        statements.skip(m, node.body)
    entries, exact = _limit(m, entries, exact, syntax.summarise(node.body).size, m.domain.may_move(node.body))
    if not exact:
        m.domain.on_binding(m, node, m.seq([value for _, value in entries]))
    _iterate(m, node, entries, exact, lambda value: statements.assign(m, node.target, value))


def run_while(m: Machine, node: ir.While) -> None:
    asked = {syntax.last_name(call) for call in syntax.walk(node.test) if isinstance(call, ir.Call)}
    if asked and asked <= {"isinstance", "hasattr"} and all(map(_only_assigns, node.body)):
        # It peels off wrappers, of which there are few.
        statements.run(m, (ir.If(node.id, node.test, node.body, ()),) * _MAX_WRAPPERS)
        return
    if not m.possible(truth.test(m, node.test)):
        statements.skip(m, node.body)
        statements.run(m, node.orelse)
    else:
        _iterate(m, node, ((TRUE, None),), False, lambda _: None)


def _only_assigns(statement: ir.Stmt) -> bool:
    if isinstance(statement, ir.If):
        return all(map(_only_assigns, (*statement.body, *statement.orelse)))
    return isinstance(statement, ir.Assign)


def _limit(m: Machine, entries: Alternatives, exact: bool, size: int, moves: bool) -> tuple[Alternatives, bool]:
    """The entries to run the body for: all of them if that is cheap or matters, else one that stands for them."""
    if len(entries) <= 1:
        return entries, exact
    constants = all(is_constant(value) for _, value in entries)
    cheap = size * len(entries) << m.repeats <= _UNROLLING_BUDGET and m.budget.steps < m.budget.limit
    if len(entries) <= _MAX_UNROLLED and (cheap or (moves and not constants and m.repeats < _MAX_REPEATS)):
        return entries, exact
    if moves:
        for _, value in entries:
            escapes.escape(m, value, None)
    return ((TRUE, Unknown("data") if constants else m.one_of(entries)),), False


def _iterate(
    m: Machine, node: ir.For | ir.While, entries: Alternatives, exact: bool, bind: Callable[[Value], None]
) -> None:
    frame, logic, guard = m.frame, m.logic, m.guard
    outer_broken, outer_left = frame.broken, frame.left
    frame.broken = FALSE

    def one_pass(is_repeat: bool = False) -> None:
        m.repeats += len(entries) > 1
        for when, value in entries:
            frame.left = logic.either(frame.returned, frame.broken)
            m.guard = logic.unless(logic.both(guard, when), frame.left)
            if is_repeat and isinstance(node, ir.While) and m.guard != FALSE:
                m.guard = logic.both(m.guard, logic.bounded(truth.test(m, node.test)))
            if m.guard != FALSE:
                bind(m.narrow(value))
                statements.run(m, node.body)
        m.repeats -= len(entries) > 1

    if exact:
        one_pass()
    else:
        counters = [*_widen(m, node.body), *(one for _, value in entries for one in _counters(value))]
        m.loops += 1
        mark = len(m.trail)
        one_pass()
        # From here on they are past their first value.
        compared = [one for one in counters if facts.leave_first_pass(one)]
        if m.repeats < _MAX_REPEATS and m.budget.steps < m.budget.limit and (compared or _placement_changed(m, mark)):
            for one in counters:
                facts.renew(one, least=1 if one in compared else None)
            _forget_items_of_this_pass(m, mark)
            m.repeats += 1
            one_pass(is_repeat=True)
            m.repeats -= 1
        m.guard = guard
        for one in counters:
            facts.renew(one)
        m.loops -= 1
    broken = frame.broken
    frame.broken, frame.left = outer_broken, logic.either(outer_left, frame.returned)
    if node.orelse:
        m.guard = logic.unless(guard, logic.either(broken, frame.returned))
        statements.run(m, node.orelse)
    statements.resume(m, guard, outer_left)
    is_endless = isinstance(node, ir.While) and isinstance(node.test, ir.Const)
    if is_endless and m.possible(broken) and not logic.is_large(broken) and m.domain.may_move(node.body):
        # Only a `break` leads on from here, so what was moved just before one has been moved.
        m.end_where(logic.unless(m.guard, broken))
        m.guard = logic.both(m.guard, broken)


def _counters(value: Value) -> list[Unknown]:
    if isinstance(value, Seq):
        return [one for part in value.values() for one in _counters(part)]
    return [value] if isinstance(value, Unknown) and value.source == "data" and value.role is NUMBER else []


def _widen(m: Machine, body: ir.Block) -> list[Unknown]:
    """A number that the body changes may have any value in a later pass."""
    counters = []
    for name in sorted(syntax.summarise(body).names):
        value = m.read(m.frame, name)
        if isinstance(value, (int, float)) and not isinstance(value, bool):
            counters.append(facts.counter(value == 0 and isinstance(value, int)))
            names.bind(m, name, counters[-1])
    return counters


def _forget_items_of_this_pass(m: Machine, mark: int) -> None:
    """The index in `items[i] = ...` is another one in the next pass, though one unknown stands for both."""
    for scope, key, _ in m.trail[mark:]:
        if isinstance(scope, Unknown) and isinstance(key, tuple) and isinstance(key[-1], Unknown):
            m.set(scope, key, Unknown())


def _placement_changed(m: Machine, mark: int) -> bool:
    """Whether anything that existed before the pass is now somewhere else."""
    seen = set()
    for scope, key, old in m.trail[mark:]:
        if (scope, key) in seen:
            continue
        seen.add((scope, key))
        if isinstance(scope, Seq) or (isinstance(scope, Frame) and scope is not m.frame):
            continue
        new = None if old is MISSING else _placements(m, scope.cells.get(key))
        if new and new != (before := _placements(m, old)) and (before or old is None):
            return True
    return False


def _placements(m: Machine, value: Value) -> set[object]:
    places = ((when, m.domain.place_of(one)) for when, one in alternatives(value))
    flags = {one for _, one in alternatives(value) if isinstance(one, bool)}
    return {(when, place) for when, place in places if place is not None and place is not MISSING} | flags


def comprehend(m: Machine, node: ir.Comprehension) -> Value:
    outer, guard = m.frame, m.guard
    results: list[tuple[Condition, Value, Value]] = []
    exact = True

    def visit(depth: int, kept: Condition) -> None:
        nonlocal exact
        if depth == len(node.clauses):
            key = None if node.key is None else expressions.evaluate(m, node.key)
            results.append((kept, key, expressions.evaluate(m, node.element)))
            return
        clause, before = node.clauses[depth], m.guard
        entries, counted = containers.elements(m, expressions.evaluate(m, clause.iterable), m.site(clause.iterable))
        entries, counted = _limit(m, entries, counted, 30 << 2 * depth, False)
        exact = exact and counted
        m.loops += not counted
        for when, value in entries:
            m.guard = m.frame.birth = m.logic.both(before, when)
            if m.guard == FALSE:
                continue
            for counter in _counters(value):
                facts.leave_first_pass(counter)
            statements.assign(m, clause.target, m.narrow(value))
            for condition in clause.conditions:
                passes = truth.test(m, condition)
                m.guard = m.logic.both(m.guard, passes)
                if m.guard == FALSE:
                    break
                # What passes a filter is there for sure if the element stood for many.
                when = m.logic.both(when, passes) if counted else when
            if m.guard != FALSE:
                exact = exact and m.guard == guard
                visit(depth + 1, m.logic.both(kept, when))
        m.loops -= not counted
        m.guard = before

    m.frame = Frame(guard, outer.unit, outer)
    m.frame.receiver, m.frame.statement = outer.receiver, outer.statement
    visit(0, TRUE)
    m.frame, m.guard = outer, guard
    if node.kind != "dict":
        entries = tuple((when, value) for when, _, value in results)
        return Seq(guard, node.kind, entries, exact and node.kind != "set")
    table = Table(guard)
    rest = tuple((when, value) for when, key, value in results if not is_constant(key))
    for when, key, value in results:
        if is_constant(key):
            table.cells[key] = m.choose(when, value, MISSING)
    if rest:
        table.cells[REST] = m.one_of(rest)
        table.made_of = m.one_of(tuple((when, key) for when, key, _ in results)), table.cells[REST]
    return table
