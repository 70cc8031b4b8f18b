"""Calls: evaluate the arguments, find what is called, and follow it if it is the project's own."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import (
    arguments,
    attributes,
    classes,
    containers,
    escapes,
    expressions,
    methods,
    statements,
    syntax,
)
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import Class, Frame, Function, Instance, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import MODELS, Call
from devlint.static.interpreter.values import (
    MISSING,
    Api,
    Bound,
    Choice,
    DeviceValue,
    Method,
    Mover,
    Partial,
    StateDict,
    Tensor,
    Value,
)
from devlint.static.models import library_calls, relevance, unknowns
from devlint.static.models.pytorch import frameworks, moves, optimizers
from devlint.static.trace.events import Calls

_MAX_DEPTH = 16
_MAX_RECURSION = 4
# How often a function is followed for its result alone, when no argument has anything to do with a device.
_IDLE_RUNS = 2
_SHORT_BODY = 40  # Nodes.
_SHORT_RUNS = 40
# Statements that one call from the checked file may run in others, so that it leaves enough for the calls after it.
_EXCURSION_STEPS = 250


def evaluate(m: Machine, node: ir.Call) -> Value:
    func = node.func
    if isinstance(func, ir.Attribute):
        receiver = expressions.evaluate(m, func.value)
        return methods.call(m, receiver, func.attr, _arguments(m, node))
    return invoke(m, expressions.evaluate(m, func), _arguments(m, node))


def _arguments(m: Machine, node: ir.Call) -> Call:
    args: list[Value] = []
    rest: list[tuple[Condition, Value]] | None = None  # From the first `*` of unknown length on.
    keywords: dict[str, Value] = {}
    open_keywords = False
    spread: Value = None
    for arg in node.args:
        if not isinstance(arg, ir.Starred):
            if rest is None:
                args.append(expressions.evaluate(m, arg))
            else:
                rest.append((TRUE, expressions.evaluate(m, arg)))
            continue
        entries, exact = containers.elements(m, expressions.evaluate(m, arg.value), m.site(arg))
        if exact and rest is None:
            args += [m.narrow(value) for _, value in entries]
        else:
            rest = [*(rest or ()), *entries]
    for name, arg in node.keywords:
        value = expressions.evaluate(m, arg)
        if name is not None:
            keywords[name] = value
        elif all(isinstance(one, Table) for _, one in alternatives(value)):
            items, more = containers.named_items(m, value)
            keywords.update(items)
            open_keywords = open_keywords or more
        else:
            open_keywords, spread = True, value
    call = Call(m.site(node), args, keywords, node)
    call.open_keywords, call.spread = open_keywords, spread
    if rest is not None:
        call.open_args, call.spread_args = True, Seq(m.guard, "tuple", tuple(rest), False)
    return call


def invoke(m: Machine, callee: Value, call: Call) -> Value:
    if isinstance(callee, Api):
        call.name = callee.name
        return MODELS.get(callee.name, library_calls.call)(m, call)
    if isinstance(callee, Bound):
        return _follow(m, callee.function, call, callee.receiver)
    if isinstance(callee, Function):
        return _follow(m, callee, call, MISSING)
    if isinstance(callee, Unknown):
        return unknowns.call(m, callee, call)
    if isinstance(callee, Instance):
        if (own := classes.method_of(m, callee, "__call__")) is not None:
            return invoke(m, own, call)
        return frameworks.call_object(m, callee, call)
    if isinstance(callee, Class):
        return classes.instantiate(m, callee, call)
    if isinstance(callee, Choice):
        return m.each(callee, lambda one: invoke(m, one, _narrowed(m, call)))
    if isinstance(callee, Method):
        return methods.call_modelled(m, callee.receiver, callee.name, call)
    if isinstance(callee, Partial):
        keywords = {**dict(callee.keywords), **call.keywords}
        return invoke(m, callee.function, call.with_args([*callee.args, *call.args], keywords))
    if isinstance(callee, Mover):
        return moves.move_tensor(m, call.get(0), callee.target, callee.site, None)
    return unfollowed(m, call)


def _narrowed(m: Machine, call: Call) -> Call:
    return call.with_args([m.narrow(value) for value in call.args], {k: m.narrow(v) for k, v in call.keywords.items()})


def unfollowed(m: Machine, call: Call) -> Unknown:
    m.synchronisations += 1
    if m.optimizers and any(
        getattr(one, "is_module", False) or getattr(one, "role", "") == "module" for one in call.values()
    ):
        optimizers.note_handed_on(m.seq(call.values()))
    for value in (*call.values(), call.spread_args):
        escapes.escape(m, value, call.site)
    return Unknown()


def default_of(m: Machine, function: Function, param: ir.Param) -> Value:
    if isinstance(param.default, ir.Const):
        return expressions.evaluate(m, param.default)
    if param.id not in function.cells and param.default is not None:
        outer, guard = m.frame, m.guard
        m.frame, m.guard = function.closure, TRUE
        function.cells[param.id] = Unknown()  # In case the default calls this very function.
        function.cells[param.id] = expressions.evaluate(m, param.default)
        m.frame, m.guard = outer, guard
    return m.read(function, param.id)


def identity(function: Function) -> Site:
    return Site(function.closure.unit.path, function.node.id)


def worth_building(m: Machine, cls: Class) -> bool:
    """Each class is checked by itself, so one under check gets stand-ins for the submodules that can add nothing."""
    key = Site(cls.frame.unit.path, cls.node.id)
    if (
        (m.constructing and not _may_trade_cpu_tensors(m, cls))
        or not _affordable(m, cls.frame.unit is m.checked)
        or (m.entry.number and m.runs.get(key, 0) >= _IDLE_RUNS)
    ):
        return False
    m.runs[key] = m.runs.get(key, 0) + 1
    return True


def _may_trade_cpu_tensors(m: Machine, child: Class) -> bool:
    """Whether this submodule, or the module that is building it, makes a tensor that the other could get."""
    parent = m.frame.receiver.cls if isinstance(m.frame.receiver, Instance) else None
    return any(cls is not None and relevance.makes_bare_tensor(m, cls) for cls in (child, parent))


def _follow(m: Machine, function: Function, call: Call, receiver: Value) -> Value:
    node, key = function.node, identity(function)
    runs = m.runs.get(key, 0)
    if not _worth_following(m, function, call, receiver, runs):
        return _summarise(m, function, call, receiver)
    m.runs[key] = runs + 1
    if not (isinstance(receiver, Instance) and classes.PART in receiver.derived):
        m.only_as_part.discard(key)
    elif not runs:
        m.only_as_part.add(key)
    if m.frame.unit is m.checked:
        m.excursion = m.steps
    frame = Frame(m.guard, function.closure.unit, function.closure)
    frame.function = function
    arguments.bind(m, frame, function, call, receiver)
    m.calls = Calls(call.site, m.calls)
    m.active.append(node)
    spending, m.spending = m.spending, bool(runs) or frame.unit is not m.checked
    result = run_body(m, frame, function)
    m.spending = spending
    m.active.pop()
    m.calls = m.calls.outer
    return result


def run_body(m: Machine, frame: Frame, function: Function) -> Value:
    outer, guard = m.frame, m.guard
    if function.node.is_generator:
        frame.yields = []
    m.frame = frame
    m.no_grad += function.no_grad
    statements.run(m, function.node.body)
    falls_off = m.guard
    m.no_grad -= function.no_grad
    m.frame, m.guard = outer, guard
    if frame.yields is not None:
        return Seq(guard, "generator", containers.distinct(m, frame.yields), False)
    results = frame.results if falls_off == FALSE else (*frame.results, (TRUE, None))
    result = results[-1][1] if results else Unknown()
    for when, value in reversed(results[:-1]):
        result = m.choose(when, value, result)
    return m.narrow(result)


def _worth_following(m: Machine, function: Function, call: Call, receiver: Value, runs: int) -> bool:
    node = function.node
    if function.flavour == "opaque" or (function.decorated and _decorator_moves(m, function)):
        return False
    if len(m.active) >= _MAX_DEPTH or (runs and sum(one is node for one in m.active) >= _recursion_limit(call)):
        return False
    own = function.closure.unit is m.checked
    if own and not runs:
        return True
    short = syntax.summarise(node.body).size <= _SHORT_BODY
    idle = not (short and runs < _SHORT_RUNS) and not any(map(_concerns_devices, (receiver, *call.values())))
    allowed = _IDLE_RUNS if m.entry.number else 4 * _IDLE_RUNS
    if idle and (runs >= allowed or not relevance.matters(m, function, strictly=False)):
        return False
    # A base class's constructor sets what the class's own code relies on.
    inherited = m.constructing and node.name == "__init__" and receiver is m.frame.receiver
    if not inherited and not _affordable(m, own, _SHORT_BODY if short else 0):
        m.note(call.site, f"this run reached its limit of steps, so `{node.name}` was not followed")
        return False
    return True


def _affordable(m: Machine, own: bool, overdraft: int = 0) -> bool:
    on_excursion = not own and m.frame.unit is not m.checked
    within_excursion = not on_excursion or m.steps - m.excursion < _EXCURSION_STEPS + overdraft
    return within_excursion and m.credit + overdraft > 0 and m.steps < m.step_limit * (2 if own or overdraft else 1)


def _recursion_limit(call: Call) -> int:
    """Recursion over a nest that is known ends with the nest. Over anything else it shows nothing new."""
    return _MAX_RECURSION if any(isinstance(value, Seq | Table | Tensor | Instance) for value in call.args[:1]) else 1


def _decorator_moves(m: Machine, function: Function) -> bool:
    key = ("decorator moves", identity(function))
    if key not in m.memo:
        m.memo[key] = any(
            isinstance(decorator, Function) and syntax.summarise(decorator.node.body).moves
            for decorator in classes.decorators_of(m, function)
        )
    return bool(m.memo[key])


def _concerns_devices(value: Value) -> bool:
    for _, one in alternatives(value):
        if isinstance(one, (Tensor, Parameter, DeviceValue, Function, StateDict)) or one in ("cuda", "cpu"):
            return True
        if isinstance(one, Instance) and (one.api or one.is_module or not one.cells or _holds_any(one)):
            return True
        if isinstance(one, Unknown) and (one.view or one.weights or one.role in ("tensor", "device")):
            return True
        if isinstance(one, Seq | Table) and _holds_any(one):
            return True
    return False


def _holds_any(holder: Seq | Table | Instance) -> bool:
    parts = (part for _, part in holder.contents[0]) if isinstance(holder, Seq) else holder.cells.values()
    return any(
        isinstance(part, (Tensor, Parameter, DeviceValue, Choice, Instance, Seq, Table, StateDict)) for part in parts
    )


def _summarise(m: Machine, function: Function, call: Call, receiver: Value) -> Value:
    """Assume the worst of a function that is not followed."""
    if isinstance(receiver, Instance):
        receiver.open = True
        for name in syntax.summarise(function.node.body).attributes:
            attributes.forget(m, receiver, name)
        if function.node.name != "forward" or syntax.summarise(function.node.body).moves:
            escapes.escape(m, receiver, call.site)
    for name in function.node.global_names:
        m.write(function.closure.unit, name, Unknown(name=name))
    return library_calls.call_unread(m, function.node.name, call)
