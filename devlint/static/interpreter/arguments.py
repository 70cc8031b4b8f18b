"""Bind a call's arguments to a function's parameters, or make symbolic ones for an entry."""

from __future__ import annotations

import re

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, classes, containers, syntax
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import REST, Frame, Function, Instance, Role, Seq, Source, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Api, Choice, DeviceValue, Tensor, Value
from devlint.static.models.pytorch import devices, tensors, weights
from devlint.static.trace.events import DeviceDefaulted

_WRAPPERS = frozenset(["Optional", "Union", "None", "typing", "t", "torch", "nn", "np", "numpy", "npt"])
_COLLECTIONS = frozenset(["List", "list", "Tuple", "tuple", "Sequence", "Dict", "dict", "Iterable", "Mapping"])
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("Tensor", "FloatTensor", "LongTensor", "BoolTensor", "IntTensor", "Variable"), "tensor"),
    **dict.fromkeys(("int", "float"), "number"),
    **dict.fromkeys(("str", "bool", "dtype", "Path", "bytes"), "plain"),
    **dict.fromkeys(("ndarray", "NDArray"), "host"),
    "Module": "module",
    "device": "device",
}


def bind(m: Machine, frame: Frame, function: Function, call: Call, receiver: Value) -> None:
    args = call.args if receiver is MISSING else [receiver, *call.args]
    keywords = dict(call.keywords)
    cells = frame.cells
    position = 0
    for param in function.node.params:
        value: Value
        if param.kind == "*":
            value, position = m.seq(args[position:], "tuple"), len(args)
            if call.open_args:
                containers.extend(m, value, call.spread_args)
        elif param.kind == "**":
            value = Table(m.guard)
            value.cells.update(keywords.items())
            if call.open_keywords:
                value.cells[REST] = Unknown()
        elif param.kind == "positional" and position < len(args):
            value = args[position]
            position += 1
            if type(value) is Unknown and not value.role and param.annotation is not None:
                value.role = role_of(param.annotation)
        elif param.name in keywords:
            value = keywords.pop(param.name)
        elif call.open_keywords or (call.open_args and param.kind == "positional"):
            spread = call.spread_args.contents[0] if isinstance(call.spread_args, Seq) else ()
            alike = len(spread) == 1 and param.default is None and not call.open_keywords
            value = spread[0][1] if alike and tensors.devices_of(spread[0][1]) else Unknown(name=param.name)
        elif param.default is None or (function.decorated and is_command(m, function)):
            value = Unknown("option" if function.decorated else "opaque", param.name)
        else:
            value = calls.default_of(m, function, param)
            if param.name == "device" or param.name.endswith("_device"):
                value = _default_device(m, frame, function, call, param, value)
        cells[param.name] = value
    if args and function.owner is not None:
        frame.receiver = args[0]


def _default_device(m: Machine, frame: Frame, function: Function, call: Call, param: ir.Param, value: Value) -> Value:
    available, device = device_in_scope(m)
    if not available or param.name != "device":
        return value
    where = Site(frame.unit.path, param.id)
    name = function.owner.node.name if function.owner and function.node.name == "__init__" else function.node.name
    parsed = None if value in (None, "") else devices.parse(m, value)
    event = DeviceDefaulted(m.point(call.site), name, where, param.name, parsed, available, device)
    m.emit(event)
    # A function that could see the file's `device`, and hides it behind "cpu", means its own models to stay there.
    hides = isinstance(parsed, DeviceValue) and parsed.device.kind == "cpu" and _is_the_files(m, frame, device)
    m.memo["defaulted", call.site] = event, [*call.args, *call.keywords.values()] if hides else None
    if parsed is None:
        frame.defaulted = call.site
    if isinstance(parsed, DeviceValue) and parsed.device.kind in ("cpu", "cuda"):
        return parsed._replace(defaulted=call.site)
    return value


def _is_the_files(m: Machine, callee: Frame, device: Value) -> bool:
    own = m.read(callee.unit, "device") if callee.unit is m.frame.unit else MISSING
    return own is not MISSING and own is not None and devices.parse(m, own) == device


def note_default_used(m: Machine, model: Value, target: Value) -> None:
    """A model is moved to a device that its function picked because the caller did not pass its own."""
    found = [one for _, one in alternatives(target) if isinstance(one, DeviceValue)]
    picked = len(found) > 1 and not any(one.of_weights or one.device.kind in ("symbolic", "unknown") for one in found)
    site = next((one.defaulted for one in found if one.defaulted), m.frame.defaulted if picked else None)
    event, only_for = m.memo.get(("defaulted", site), (None, None))
    # A copy that is sent to the CPU is a snapshot. If it meets the caller's tensors after all, that clash is reported.
    if not picked and isinstance(model, Instance | Unknown) and any(one.copy_of for one in weights.of(m, model)):
        return
    if event is not None and (only_for is None or any(one is model for v in only_for for _, one in alternatives(v))):
        m.emit(event._replace(default=target, places_model=True))


def device_in_scope(m: Machine) -> tuple[str, Value]:
    """The device that the calling code works with, and its name there."""
    frame = m.frame
    while frame.function is None and frame.parent is not None:  # Out of comprehensions.
        frame = frame.parent
    for scope in (frame, frame.unit):
        if (value := m.read(scope, "device")) is not MISSING and value is not None:
            return "device", devices.parse(m, value)
    for name, holder in frame.cells.items():
        if isinstance(holder, Instance | Unknown) and "device" in holder.cells:
            return f"{name}.device", devices.parse(m, m.read(holder, "device"))
        if (
            isinstance(holder, Unknown)
            and holder.role != "tensor"
            and ("device" in holder.derived or "device" in holder.derived.get("#defaults", ()))
        ):
            return f"{name}.device", devices.parse(m, attributes.load(m, holder, "device", None))
    for name, holder in frame.cells.items():
        if isinstance(holder, Unknown) and holder.source == "input" and holder.role in ("tensor", "shaped"):
            return f"{name}.device", devices.of_unknown(m, holder)
        if isinstance(holder, Tensor | Choice) and any(
            d.kind in ("cuda", "symbolic") for d in tensors.devices_of(holder)
        ):
            return f"{name}.device", devices.of_tensor(m, holder)
    return "", None


def is_command(m: Machine, function: Function) -> bool:
    """Whether a decorator fills its parameters from the command line or a configuration."""
    return any(
        isinstance(decorator, Api) and decorator.name.startswith(libraries.COMMAND_DECORATORS)
        for decorator in classes.decorators_of(m, function)
    )


def symbolic(m: Machine, function: Function, source: Source, skip_first: bool) -> Call:
    """Arguments that may be anything the signature allows."""
    path = function.closure.unit.path
    call = Call(Site(path, function.node.id), [])
    for param in function.node.params[skip_first:]:
        if param.kind in ("*", "**"):
            continue
        unknown = Unknown(source, param.name, role_of(param.annotation))
        unknown.site, unknown.entry = Site(path, param.id), m.entry.number
        default = param.default.value if isinstance(param.default, ir.Const) else MISSING
        unknown.optional = default is None
        if default is not ...:
            unknown.default = default
        if not unknown.role and isinstance(default, str | bool):
            unknown.role = "plain"
        elif not unknown.role and param.annotation is None and isinstance(default, int | float):
            unknown.role = "number"
        elif not unknown.role and function.node.name == "forward" and not call.keywords and param.annotation is None:
            unknown.role = "shaped"
        if function.node.name == "forward" and not call.keywords:
            unknown.derived["#batched"] = True
        call.keywords[param.name] = unknown
    return call


def open_ends(m: Machine, frame: Frame, function: Function) -> None:
    """An entry's `*args` and `**kwargs` may hold anything."""
    for param in function.node.params:
        if param.kind == "*":
            frame.cells[param.name] = Seq(m.guard, "tuple", ((TRUE, Unknown("input", param.name)),), False)
        elif param.kind == "**":
            frame.cells[param.name] = Unknown("setting", param.name)


def role_of(annotation: ir.Expr | None) -> Role:
    """What an annotation says that a value is, if it says one thing."""
    if annotation is None:
        return ""
    if isinstance(annotation, ir.Name | ir.Attribute):
        return _ROLES.get(syntax.last_name(annotation), "")
    words = set()
    for node in syntax.walk(annotation):
        if isinstance(node, ir.Name | ir.Attribute):
            words.add(syntax.last_name(node))
        elif isinstance(node, ir.Const) and isinstance(node.value, str):
            words.update(re.findall(r"\w+", node.value))
    words -= _WRAPPERS
    if "device" in words:
        return "device"
    roles = {_ROLES.get(word, "") for word in words - _COLLECTIONS}
    if words & _COLLECTIONS:
        return (
            "tensors" if roles - {"plain"} == {"tensor"} else "plain" if roles <= {"number", "plain"} and roles else ""
        )
    return roles.pop() if len(roles) == 1 else "plain" if roles == {"number", "plain"} else ""
