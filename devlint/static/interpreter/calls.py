"""Calls: evaluate the arguments, find what is called, and follow it if it is the project's own."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import (
    arguments,
    attributes,
    classes,
    collections,
    containers,
    escapes,
    expressions,
    names,
    statements,
    strings,
    syntax,
)
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import OPENED, Class, Frame, Function, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import CLASSES, Call, function_model, model_of
from devlint.static.interpreter.values import MISSING, Api, Bound, Calls, Choice, Method, Partial, Value, alternatives

_MAX_DEPTH = 16
_MAX_RECURSION = 4
# How often a function is followed for its result alone, when no argument has to do with what is tracked.
_IDLE_RUNS = 2
_SHORT_BODY = 40  # Nodes.
_SHORT_RUNS = 40
# Statements that one call from the checked file may run in others, so that it leaves enough for the calls after it.
_EXCURSION_STEPS = 250


def evaluate(m: Machine, node: ir.Call) -> Value:
    func = node.func
    if isinstance(func, ir.Attribute):
        receiver = expressions.evaluate(m, func.value)
        return call_method(m, receiver, func.attr, _arguments(m, node))
    return invoke(m, expressions.evaluate(m, func), _arguments(m, node))


def _arguments(m: Machine, node: ir.Call) -> Call:
    args: list[Value] = []
    rest: list[tuple[Condition, Value]] | None = None  # From the first `*` of unknown length on.
    keywords: dict[str, Value] = {}
    open_keywords = False
    spread: Value = None
    for arg in node.args:
        if type(arg) is not ir.Starred:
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
    if isinstance(callee, Instance):
        callee = classes.method_of(m, callee, "__call__") or callee
    if isinstance(callee, Api) and (result := _call_library(m, callee.name, call)) is not MISSING:
        return result
    if isinstance(callee, Bound):
        return _follow(m, callee.function, call, callee.receiver)
    if isinstance(callee, Function):
        return _follow(m, callee, call, MISSING)
    if isinstance(callee, Choice):
        if (result := model_of(callee).call(m, call)) is not MISSING:
            return result
        return m.each(callee, lambda one: invoke(m, one, _narrowed(m, call)))
    if isinstance(callee, Method):
        return call_modelled(m, callee.receiver, callee.name, call)
    if isinstance(callee, Partial):
        keywords = {**dict(callee.keywords), **call.keywords}
        return invoke(m, callee.function, call.with_args([*callee.args, *call.args], keywords))
    if (result := model_of(callee).call(m, call)) is not MISSING:
        return result
    return classes.instantiate(m, callee, call) if isinstance(callee, Class) else m.domain.call_unread(m, callee, call)


def _call_library(m: Machine, name: str, call: Call) -> Value:
    call.name = name
    if (model := function_model(name)) is not None:
        return model(m, call)
    if name in CLASSES:
        instance = CLASSES[name](m.guard, call.site, name)
        instance.method(m, "__init__", call)
        return instance
    home, _, method = name.rpartition(".")
    receiver = call.get(0)
    if method == "__init__" and isinstance(receiver, Instance) and home in receiver.ancestors_of(receiver.base):
        return None  # It passes over the modelled constructor.
    return call_unbound(m, method, call) if home in CLASSES else MISSING


def call_unbound(m: Machine, name: str, call: Call) -> Value:
    """`Base.__init__(self)` and the like, where the method is a library's."""
    if isinstance(receiver := call.get(0), Instance):
        return call_modelled(m, receiver, name, call.with_args(call.args[1:]))
    return unfollowed(m, call)


def call_method(m: Machine, receiver: Value, name: str, call: Call) -> Value:
    if isinstance(receiver, (Seq, Table, str)):
        return call_modelled(m, receiver, name, call)
    # An object's own attributes come before its model's methods.
    has_own = name in receiver.cells if type(receiver) is Unknown else isinstance(receiver, (Instance, Class))
    if not has_own and (result := model_of(receiver).method(m, name, call)) is not MISSING:
        return result
    if isinstance(receiver, Choice):
        return m.each(receiver, lambda one: call_method(m, one, name, call))
    return invoke(m, attributes.load(m, receiver, name, call.node.func if call.node else None), call)


def call_modelled(m: Machine, receiver: Value, name: str, call: Call) -> Value:
    """Call a method that the project does not define."""
    if isinstance(receiver, Seq):
        return collections.list_method(m, receiver, name, call)
    if isinstance(receiver, Table):
        return collections.dict_method(m, receiver, name, call)
    if isinstance(receiver, str):
        return strings.method(m, receiver, name, call)
    if name == "__init__" and isinstance(receiver, Instance):
        classes.initialise_later_bases(m, receiver, call.site)
    if (result := model_of(receiver).method(m, name, call)) is not MISSING:
        return result
    if isinstance(receiver, Instance):
        if name == "__init__":
            return None
        escapes.escape(m, receiver, call.site)
    return unfollowed(m, call)


def _narrowed(m: Machine, call: Call) -> Call:
    return call.with_args([m.narrow(value) for value in call.args], {k: m.narrow(v) for k, v in call.keywords.items()})


def unfollowed(m: Machine, call: Call) -> Value:
    """Call something of which nothing is known."""
    return m.domain.call_unread(m, None, call)


def default_of(m: Machine, function: Function, param: ir.Param) -> Value:
    if isinstance(param.default, ir.Const):
        return expressions.evaluate(m, param.default)
    if param.id not in function.cells and param.default is not None:
        function.cells[param.id] = Unknown()  # In case the default calls this very function.
        function.cells[param.id] = expressions.evaluate_in(m, function.closure, param.default)
    return m.read(function, param.id)


def identity(function: Function) -> Site:
    return tuple.__new__(Site, (function.closure.unit.path, function.node.id))


def afford_to_build(m: Machine, cls: Class) -> bool:
    """Whether the budget allows for following this constructor, which is then counted."""
    key, runs = Site(cls.frame.unit.path, cls.node.id), m.program.runs
    if not _affordable(m, cls.frame.unit is m.checked) or (m.entry and runs.get(key, 0) >= _IDLE_RUNS):
        return False
    runs[key] = runs.get(key, 0) + 1
    return True


def _follow(m: Machine, function: Function, call: Call, receiver: Value) -> Value:
    key = identity(function)
    runs = m.program.runs.get(key, 0)
    if _is_abstract(m, function):
        return m.domain.call_unread(m, Bound(function, MISSING), call)
    if not _worth_following(m, function, call, receiver, runs):
        return _summarise(m, function, call, receiver)
    m.program.runs[key] = runs + 1
    if not (isinstance(receiver, Instance) and receiver.is_part):
        m.program.only_as_part.discard(key)
    elif not runs:
        m.program.only_as_part.add(key)
    if m.frame.unit is m.checked:
        m.budget.excursion = m.budget.steps
    frame = Frame(m.guard, function.closure.unit, function.closure)
    frame.function = function
    arguments.bind(m, frame, function, call, receiver)
    m.calls = Calls(call.site, m.calls, m.guard)
    spending, m.budget.spending = m.budget.spending, bool(runs) or frame.unit is not m.checked
    result = run_body(m, frame, function)
    m.budget.spending = spending
    m.calls = m.calls.outer
    if isinstance(result, Unknown) and result.made is not None and result not in call.values():
        result.made = (function, call)
    return result


def _is_abstract(m: Machine, function: Function) -> bool:
    """Whether what really runs is an override."""
    body = function.node.body
    if len(body) == 1 and isinstance(body[0], ir.Raise):
        return names.referent(m, body[0].value, function.closure) == Api("builtins.NotImplementedError")
    return len(body) <= 1 and Api("abc.abstractmethod") in function.decorators and not syntax.summarise(body).calls


def run_body(m: Machine, frame: Frame, function: Function) -> Value:
    outer, guard = m.frame, m.guard
    if function.node.is_generator:
        frame.yields = []
    m.frame = frame
    if m.program.observer is not None:
        for param in function.node.params:
            m.program.observer(m, m.site(param), frame.cells.get(param.name))
    m.active.append(function)
    statements.run(m, function.node.body)
    falls_off = m.guard
    m.active.pop()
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
    if function.flavour == "opaque" or _decorator_moves(m, function):
        m.note_unfollowed(call.site, "call", f"a decorator changes what `{node.name}` does, so it was not followed")
        return False
    if len(m.active) >= _MAX_DEPTH or (runs and sum(one.node is node for one in m.active) >= _recursion_limit(m, call)):
        m.note_unfollowed(call.site, "call", f"the calls go too deep, so `{node.name}` was not followed")
        return False
    own = function.closure.unit is m.checked
    if (own and not runs) or m.registering:
        return True
    short = syntax.summarise(node.body).size <= _SHORT_BODY
    often_idle = runs >= (_IDLE_RUNS if m.entry else 4 * _IDLE_RUNS)
    if not (short and runs < _SHORT_RUNS) and not m.domain.matters(m, function, [receiver, *call.values()], often_idle):
        return False
    # A base class's constructor sets what the class's own code relies on.
    inherited = m.constructing and node.name == "__init__" and receiver is m.frame.receiver
    if not inherited and not _affordable(m, own, _SHORT_BODY if short else 0):
        m.note_unfollowed(call.site, "call", f"this run reached its limit of steps, so `{node.name}` was not followed")
        return False
    return True


def _affordable(m: Machine, own: bool, overdraft: int = 0) -> bool:
    budget = m.budget
    on_excursion = not own and m.frame.unit is not m.checked
    if on_excursion and budget.steps - budget.excursion >= _EXCURSION_STEPS + overdraft:
        return False
    return m.program.credit + overdraft > 0 and budget.steps < budget.limit * (2 if own or overdraft else 1)


def _recursion_limit(m: Machine, call: Call) -> int:
    """Recursion over a nest that is known ends with the nest. Over anything else it shows nothing new."""
    first = call.get(0)
    return _MAX_RECURSION if isinstance(first, (Seq, Table, Instance)) or m.domain.place_of(first) is not None else 1


def _decorator_moves(m: Machine, function: Function) -> bool:
    return any(isinstance(one, Function) and m.domain.may_move(one.node.body) for one in function.decorators)


def _summarise(m: Machine, function: Function, call: Call, receiver: Value) -> Value:
    """Assume the worst of a function that is not followed."""
    if isinstance(receiver, Instance):
        OPENED.set(m, receiver, True)
        for name in syntax.summarise(function.node.body).attributes:
            attributes.forget(m, receiver, name)
    for name in function.node.global_names:
        m.write(function.closure.unit, name, Unknown(name=name))
    return m.domain.call_unread(m, Bound(function, receiver), call)
