"""Calls that are not followed."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.static import ir
from devlint.static.interpreter import escapes, syntax
from devlint.static.interpreter.heap import NUMBER, PLAIN, Function, Instance, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Bound, Value, alternatives, is_constant
from devlint.static.models import guessing
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import devices, followers, optimizers, process, ranks
from devlint.static.trace import roles
from devlint.static.trace.evidence import about, has_weights, is_module
from devlint.static.trace.values import Tensor

_CHOOSE_GPU = frozenset(["set_device", "set_device_index", "Accelerator", "Fabric"])
_PLACE_TESTS = frozenset(["device", "is_cuda", "is_available", "device_count"])
_TO_HOST = frozenset(["cpu", "numpy", "tolist", "from_numpy"])
_TESTS = frozenset(["isinstance", "hasattr", "bool", "any", "all", "is_cuda", "startswith"])


def call(m: Machine, callee: Value, arguments: Call) -> Value:
    if not isinstance(callee, Bound):
        return _hand_over(m, arguments)
    node = callee.function.node
    ranks.note_unfollowed(m, callee.function, arguments.site)
    if isinstance(callee.receiver, Instance) and (node.name != "forward" or m.domain.may_move(node.body)):
        escapes.escape(m, callee.receiver, arguments.site)
    # A helper beside it may be the one that chooses.
    is_known = not m.entry or process.CURRENT_GPU in m.process.cells
    code = callee.function.closure.unit.module.body if is_known else node.body
    if not _CHOOSE_GPU.isdisjoint(syntax.summarise(code).calls):
        process.forget_current_gpu(m)
    result = _result(m, arguments)
    if isinstance(result, Unknown) and not syntax.mentions(node.body, _TO_HOST):
        followers.suppose(result, followers.given_to(m, arguments), arguments.site)
    if isinstance(result, Unknown) and not m.domain.may_move(node.body):
        result.made = (callee.function, arguments)
    if isinstance(result, Unknown) and _is_predicate(node):
        given = _given(arguments)
        if given and (syntax.mentions(node.body, _PLACE_TESTS) or not all(_has_no_device(m, one) for one in given)):
            result.source = "suspect"
    return result


def _is_predicate(node: ir.FunctionDef) -> bool:
    return syntax.last_name(node.returns) == "bool" or any(
        isinstance(step, ir.Return) and _is_test(step.value) for step in node.body
    )


def _is_test(node: ir.Expr | None) -> bool:
    if isinstance(node, ir.BoolOp):
        return _is_test(node.right)
    if isinstance(node, ir.Const):
        return isinstance(node.value, bool)
    is_negation = isinstance(node, ir.UnaryOp) and node.op == "not"
    return is_negation or isinstance(node, ir.Compare) or syntax.last_name(node) in _TESTS


def _hand_over(m: Machine, arguments: Call) -> Unknown:
    process.synchronise(m)
    ranks.note_unread(m, arguments)
    if any(map(is_module, arguments.values())):
        optimizers.note_handed_on(m, m.seq(arguments.values()))
    for value in (*arguments.values(), arguments.spread_args):
        escapes.escape(m, value, arguments.site)
        if isinstance(value, Function):
            ranks.note_unfollowed(m, value, arguments.site)
    return Unknown()


def _result(m: Machine, arguments: Call) -> Value:
    if (optimizer := optimizers.from_unread(m, arguments)) is not None:
        return optimizer
    result = _hand_over(m, arguments)
    if "device" in arguments.keywords or any(devices.is_device(m, value) for value in arguments.args):
        about(result).given_device = True
    return result


def call_named(m: Machine, name: str, arguments: Call) -> Value:
    """Call something that has no definition to read, so that its name is all there is to go by."""
    if not isinstance(result := _result(m, arguments), Unknown):
        return result
    if not any(map(has_weights, arguments.values())):
        result.made = (
            arguments.name or (arguments.node and syntax.dotted(arguments.node.func)) or arguments.site,
            arguments,
        )
    if arguments.node is not m.discarded and any(isinstance(value, Tensor) for value in arguments.args):
        m.note_unfollowed(arguments.site, "call", "this call's code was not read, so its result's device is unknown")
    if name != "init_process_group" and guessed(m, guesses.SETS_UP, name):
        process.forget_current_gpu(m)
    if operands := followers.given_to(m, arguments):
        followers.meet_on_gpus(m, name, operands, arguments.site)
        if not guessed(m, guesses.HOST_DEVICE, name):
            followers.suppose(result, operands, arguments.site)
            followers.meet_new_tensors(m, name, [] if guesses.is_class(name) else operands, arguments.site)
    # Options, numbers and strings have no device, so a test of them alone is about one only if its name says so.
    given = _given(arguments) if guesses.fits(guesses.PREDICATE, name) else []
    if given and (guessed(m, guesses.ABOUT_DEVICES, name) or not all(_has_no_device(m, one) for one in given)):
        guessing.note(m, name, guesses.PREDICATE.meaning)
        result.source = "suspect"
    if guesses.is_class(name) and not any(isinstance(one, Instance) or has_weights(one) for one in arguments.values()):
        about(result).fresh = arguments.site
    return result


def _given(arguments: Call) -> list[Value]:
    return [one for value in arguments.values() for _, one in alternatives(value) if not is_constant(one)]


def _has_no_device(m: Machine, value: Value) -> bool:
    if not isinstance(value, Unknown) or value.source == "suspect":
        return False
    is_plain = value.role in (PLAIN, NUMBER, roles.SHAPE) or value.source in ("option", "rank")
    return is_plain and not guessed(m, guesses.ABOUT_DEVICES, value.name)
