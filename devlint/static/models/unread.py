"""Calls that are not followed."""

from __future__ import annotations

import re

from devlint.static.interpreter import escapes
from devlint.static.interpreter.heap import NUMBER, PLAIN, Instance, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Bound, Value, alternatives, is_constant
from devlint.static.models.pytorch import devices, optimizers, process
from devlint.static.trace import roles
from devlint.static.trace.evidence import about, has_weights, is_module

# An unread function with such a name may choose this process's GPU.
_SETS_UP = re.compile(r"init|setup|set_up|dist|launch|device|gpu", re.IGNORECASE)
_PREDICATE = re.compile(r"_?(is|has|on|uses?|needs?)_")
_ABOUT_DEVICES = re.compile(r"dev|[cgxnt]pu|cuda|mps|host|accel|parallel|ddp|dist|wrap", re.IGNORECASE)


def call(m: Machine, callee: Value, arguments: Call) -> Value:
    if not isinstance(callee, Bound):
        return _hand_over(m, arguments)
    node = callee.function.node
    if isinstance(callee.receiver, Instance) and (node.name != "forward" or m.domain.may_move(node.body)):
        escapes.escape(m, callee.receiver, arguments.site)
    return call_named(m, node.name, arguments)


def _hand_over(m: Machine, arguments: Call) -> Unknown:
    process.synchronise(m)
    if any(map(is_module, arguments.values())):
        optimizers.note_handed_on(m, m.seq(arguments.values()))
    for value in (*arguments.values(), arguments.spread_args):
        escapes.escape(m, value, arguments.site)
    return Unknown()


def call_named(m: Machine, name: str, arguments: Call) -> Value:
    if (optimizer := optimizers.from_unread(m, arguments)) is not None:
        return optimizer
    if _SETS_UP.search(name) and name != "init_process_group":
        process.forget_current_gpu(m)
    result = _hand_over(m, arguments)
    if "device" in arguments.keywords or any(map(devices.is_device, arguments.args)):
        about(result).given_device = True
    if _PREDICATE.match(name) and _may_ask_about_devices(name, arguments):
        result.source = "suspect"  # It may be asking where something is, or whether it is wrapped.
    if name[:1].isupper() and not any(
        isinstance(value, Instance) or has_weights(value) for value in arguments.values()
    ):
        about(result).fresh = arguments.site  # A class's own instance, and so no wrapper.
    return result


def _may_ask_about_devices(name: str, arguments: Call) -> bool:
    """Options, numbers and strings have no device, so a test of them alone is about one only if its name says so."""
    given = [one for value in arguments.values() for _, one in alternatives(value) if not is_constant(one)]
    return bool(given) and (bool(_ABOUT_DEVICES.search(name)) or not all(map(_has_no_device, given)))


def _has_no_device(value: Value) -> bool:
    if not isinstance(value, Unknown) or value.source == "suspect" or _ABOUT_DEVICES.search(value.name):
        return False
    return value.role in (PLAIN, NUMBER, roles.SHAPE) or value.source in ("option", "rank")
