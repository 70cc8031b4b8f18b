"""Tell the interpreter that devices are what is tracked. Importing this registers every model."""

from __future__ import annotations

import importlib
import os
import pkgutil
from collections.abc import Sequence

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.interpreter import calls
from devlint.static.interpreter.heap import Frame, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Domain, Operator
from devlint.static.interpreter.values import MISSING, Api, Choice, Value
from devlint.static.models import guessing, purposes, relevance, signatures, unread
from devlint.static.models.pytorch import (
    arithmetic,
    batches,
    defaults,
    devices,
    host,
    optimizers,
    ranks,
    relations,
    restoring,
    results,
    state_keys,
    tensors,
)
from devlint.static.trace import roles
from devlint.static.trace.values import DeviceValue, Marker, Tensor, devices_of

for _found in pkgutil.walk_packages([os.path.dirname(__file__)], f"{__package__}."):
    importlib.import_module(_found.name)


def _place_of(value: Value) -> object:
    if isinstance(value, Tensor):
        return MISSING if value.device.kind == "unknown" else value.device
    return value if isinstance(value, Marker) else None


def _is_replaceable(value: Value) -> bool:
    return isinstance(value, DeviceValue) or bool(devices_of(value))


def _is_suspect(value: Value) -> bool:
    if isinstance(value, Choice):
        return any(devices.names_one(one) for _, one in value.alternatives)
    if isinstance(value, Api):
        return value.name.startswith(("torch.cuda", "torch.backends", "torch.version.cuda"))
    return isinstance(value, DeviceValue) or (isinstance(value, Unknown) and value.role is roles.DEVICE)


def _unbound(m: Machine, name: str) -> Value:
    if name not in guesses.USUAL_MEANINGS:
        return MISSING
    guessing.note(m, name, f"is `{guesses.USUAL_MEANINGS[name]}`")
    return Api(guesses.USUAL_MEANINGS[name])


def _on_call(m: Machine, frame: Frame, call: Call, defaulted: list[ir.Param]) -> None:
    function = frame.function
    assert function is not None
    for param in function.node.params:
        value = frame.cells[param.name]
        if type(value) is Unknown and not value.role and param.annotation is not None and value in call.args:
            value.role = signatures.role_of(m, function, param.annotation)
        if call.open_keywords and param.name == "device" and value not in call.values() and param.default is not None:
            frame.cells[param.name] = devices.UNKNOWN_DEVICE  # A `**` that may hold one shows no GPU.
    is_placed = any(one.kind in ("cpu", "cuda") for value in call.values() for one in devices_of(value))
    settles = is_placed if m.entry else not purposes.only_tries_itself(m)
    settles = settles or any(caller.node.name == "__init__" for caller in m.active)
    site = calls.identity(function)
    m.program.settled[site] = settles and m.program.settled.get(site, True)
    results.note_call(m, frame, function.node)
    for param in defaulted:
        if signatures.is_command(function):
            frame.cells[param.name] = Unknown("option", param.name)
        elif param.name == "device":
            defaults.note_default(m, frame, function, call, param)
        elif isinstance(frame.cells[param.name], bool):
            defaults.note_dropped_flag(m, frame, call, param)
        if function.node.name == "__init__":
            defaults.note_dropped_setting(m, frame, call, param)


def _on_binding(m: Machine, statement: ir.Assign | ir.For, value: Value) -> None:
    if isinstance(statement, ir.For):
        if isinstance(value, Seq) and (isinstance(statement.target, ir.Display) or relevance.may_move(statement.body)):
            batches.note_loop(m, statement, value)
    elif isinstance(value, Choice) and all(devices.names_one(one) for _, one in value.alternatives):
        host.note_choice(m, devices.parse(m, value), m.site(statement), is_used=False)
    elif isinstance(statement.value, ir.Call) and optimizers.FOLLOWED.of(m.process):
        for target in statement.targets:
            optimizers.note_rebinding(m, target, statement.value, value)


def _operate(m: Machine, operation: Operator) -> Value:
    if operation.op not in ("in", "not in"):
        return arithmetic.operate(m, operation)
    state_keys.note_lookup(m, operation.left, operation.right, operation.site)
    return MISSING


def _join(m: Machine, parts: Sequence[Value]) -> Value:
    state_keys.note_joined(m, parts)
    joined = devices.join(m, parts)
    if joined is not MISSING and m.frame.statement is not None:
        ranks.note_gpu(m, joined, m.site(m.frame.statement))
    return joined


DEVICES = Domain(
    never_read=libraries.MODELLED,
    libraries=libraries.HARMLESS | libraries.FRAMEWORKS,
    neutral_bases=libraries.NEUTRAL_BASES,
    place_of=_place_of,
    is_replaceable=_is_replaceable,
    is_suspect=_is_suspect,
    may_move=relevance.may_move,
    matters=relevance.worth_following,
    widen=tensors.widen,
    unbound=_unbound,
    call_unread=unread.call,
    on_call=_on_call,
    on_return=results.note_return,
    on_binding=_on_binding,
    replacing=restoring.assign,
    operate=_operate,
    relate=relations.relate,
    join=_join,
)
