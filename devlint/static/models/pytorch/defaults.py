"""Calls that leave a `device` parameter to its default, though the caller has a device of its own."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import arguments, attributes, classes, syntax
from devlint.static.interpreter.heap import Class, Frame, Function, Instance, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Choice, Value, alternatives, among
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import devices, weights
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import DeviceDefaulted, SettingDropped
from devlint.static.trace.evidence import about
from devlint.static.trace.values import AnyModule, DeviceValue, Module, Tensor, may_be_on_gpu

_LEFT_TO_NONE = Slot(None)  # With a frame: the call, if it left the device to a default of None.
_DEFAULTED = Slot(None)  # With a call: its event, and the only models that the event may concern.


def note_default(m: Machine, frame: Frame, function: Function, call: Call, param: ir.Param) -> None:
    available, device = device_in_scope(m)
    holder, new = m.frame.cells.get(available.removesuffix(".device")), frame.receiver
    is_replaced = isinstance(holder, Instance) and isinstance(new, Instance) and holder.site == call.site == new.site
    if not available or is_replaced:  # In a loop's next pass, the object from the last one is still in scope.
        return
    value = frame.cells[param.name]
    where = Site(frame.unit.path, param.id)
    parsed = None if value in (None, "") else devices.parse(m, value)
    event = DeviceDefaulted(point(m, call.site), _name_of(function), where, param.name, parsed, available, device)
    is_lost = (available == "device" and _ignores_its_device(m)) or _is_recursion(m, function)
    m.emit(event._replace(is_lost=is_lost or _keeps_its_device(m, function, available, value)))
    # A function that could see the file's `device`, and hides it behind "cpu", means its own models to stay there.
    hides = isinstance(parsed, DeviceValue) and parsed.device.kind == "cpu" and _is_the_files(m, frame, device)
    m.set(m.process, (_DEFAULTED, call.site), (event, call.values() if hides else None))
    if parsed is None or parsed is devices.UNKNOWN_DEVICE:  # A word such as "auto" leaves the choice to the callee too.
        m.set(m.process, (_LEFT_TO_NONE, frame), call.site)
    if isinstance(parsed, DeviceValue) and parsed.device.kind in ("cpu", "cuda"):
        frame.cells[param.name] = parsed._replace(defaulted=call.site)


def note_unbuilt(m: Machine, cls: Class, call: Call) -> None:
    """A module is not built, but the call shows all the same whether it is given a device."""
    if isinstance(constructor := classes.find(m, cls, "__init__"), Function):
        _bind_only(m, constructor, call)


def note_same_method(m: Machine, receiver: Unknown, name: str, call: Call) -> None:
    """A method calls itself on another object, which `isinstance` has shown to be of its class."""
    method = _outside_comprehensions(m.frame).function
    if method is None or method.node.name != name:
        return
    is_alike = receiver.answers.get(("is a", method.owner))
    if is_alike is not None and m.certain(is_alike):
        _bind_only(m, method, call)


def _bind_only(m: Machine, function: Function, call: Call) -> None:
    if any(param.name == "device" for param in function.node.params):
        frame = Frame(m.guard, function.closure.unit, function.closure)
        frame.function = function
        arguments.bind(m, frame, function, call, Unknown())


def _is_recursion(m: Machine, function: Function) -> bool:
    return _outside_comprehensions(m.frame).function is function


def _keeps_its_device(m: Machine, constructor: Function, available: str, default: Value) -> bool:
    """Whether an object that was given a device builds a part that keeps its default one, and uses it later."""
    cls = constructor.owner if constructor.node.name == "__init__" else None
    own = _outside_comprehensions(m.frame).receiver
    if cls is None or not isinstance(own, Instance) or available.count(".") > 1 or default not in (None, "cpu"):
        return False
    methods = {one.node.name: one.node for one in classes.methods(m, cls)}
    others = [node for name, node in methods.items() if name != "__init__"]
    is_set = any("device" in syntax.summarise(node.body).attributes for node in others) or "device" in methods
    has_device = "device" in own.cells or (available == "device" and isinstance(own, Module))
    return has_device and not is_set and any(map(_reads_own_device, others))


def _ignores_its_device(m: Machine) -> bool:
    """Whether the running function takes a device, and never reads it."""
    function = _outside_comprehensions(m.frame).function
    if function is None or not any(param.name == "device" for param in function.node.params):
        return False
    return not any(isinstance(node, ir.Name) and node.name == "device" for node in syntax.walk(function.node.body))


def left_to_none(m: Machine) -> Site | None:
    """The call of the running function, if it left the device to a default of None."""
    site: Site | None = m.process.cells.get((_LEFT_TO_NONE, _outside_comprehensions(m.frame)))
    return site


def _outside_comprehensions(frame: Frame) -> Frame:
    return _outside_comprehensions(frame.parent) if frame.function is None and frame.parent else frame


def _is_the_files(m: Machine, callee: Frame, device: Value) -> bool:
    own = m.read(callee.unit, "device") if callee.unit is m.frame.unit else MISSING
    return own is not MISSING and own is not None and devices.parse(m, own) == device


def note_picked(m: Machine, target: Value) -> None:
    """A tensor is sent to a device that its function picked because the caller did not pass its own."""
    if _is_picked(target) and (noted := m.process.cells.get((_DEFAULTED, left_to_none(m)))):
        m.emit(noted[0]._replace(default=target, places_model=True))


def _is_picked(target: Value) -> bool:
    found = among(target, DeviceValue)
    return len(found) > 1 and not any(one.of_weights or one.device.kind in ("symbolic", "unknown") for one in found)


def note_default_used(m: Machine, model: AnyModule, target: Value) -> None:
    """A model is moved to a device that its function picked because the caller did not pass its own."""
    _note_recorded_default(m, model, target)
    found = among(target, DeviceValue)
    picked = _is_picked(target)
    site = next((one.defaulted for one in found if one.defaulted), left_to_none(m) if picked else None)
    event, only_for = m.process.cells.get((_DEFAULTED, site), (None, None))
    # A copy that is sent to the CPU is a snapshot. If it meets the caller's tensors after all, that clash is reported.
    if not picked and any(one.copy_of for one in weights.of(m, model)):
        return
    if event is not None and (only_for is None or any(one is model for v in only_for for _, one in alternatives(v))):
        m.emit(event._replace(default=target, places_model=True))


def _note_recorded_default(m: Machine, model: AnyModule, target: Value) -> None:
    """A model is sent to its builder's device, but has recorded its default one, and sends tensors there."""
    if not isinstance(model, Module) or model.cls is None or classes.method_of(m, model, "to"):
        return
    recorded = model.cells.get("device")
    if not isinstance(recorded, DeviceValue) or recorded.defaulted is None or recorded == target:
        return
    methods = (one.node for one in classes.methods(m, model.cls) if one.node.name != "__init__")
    event, _ = m.process.cells.get((_DEFAULTED, recorded.defaulted), (None, None))
    if event is not None and any(map(_reads_own_device, methods)):
        m.emit(event._replace(places_model=True))


def _reads_own_device(method: ir.FunctionDef) -> bool:
    read = (syntax.dotted(node) for node in syntax.walk(method.body) if isinstance(node, ir.Attribute))
    return bool(method.params) and f"{method.params[0].name}.device" in read


def note_dropped_setting(m: Machine, frame: Frame, call: Call, param: ir.Param) -> None:
    """A method builds another object of its class, and leaves out a device that its own object was given."""
    own, new = _outside_comprehensions(m.frame).receiver, frame.receiver
    if not (isinstance(own, Instance) and isinstance(new, Instance) and own is not new and own.cls is new.cls):
        return
    for name, value in own.cells.items():
        is_setting = isinstance(value, Unknown) and value.site == Site(frame.unit.path, param.id)
        if is_setting and own.cls is not None and guessed(m, guesses.DEVICE, param.name):
            where = Site(frame.unit.path, param.id)
            m.emit(
                SettingDropped(
                    point(m, call.site), f"the new `{own.cls.node.name}`", where, param.name, f"self.{name}", value
                )
            )


def note_dropped_flag(m: Machine, frame: Frame, call: Call, param: ir.Param) -> None:
    """A function is told whether to use a GPU, and does not tell the one that it calls."""
    caller = _outside_comprehensions(m.frame)
    own = caller.cells.get(param.name) if caller.function is not None and frame.function is not None else None
    if isinstance(own, Unknown) and own not in call.values() and guessed(m, guesses.USES_GPU, own.name):
        assert frame.function is not None
        where = Site(frame.unit.path, param.id)
        m.emit(
            SettingDropped(point(m, call.site), f"`{_name_of(frame.function)}`", where, param.name, param.name, None)
        )


def _name_of(function: Function) -> str:
    return function.owner.node.name if function.owner and function.node.name == "__init__" else function.node.name


def _has_device_property(m: Machine, module: Module) -> bool:
    getter = classes.method_of(m, module, "device")
    is_busy = getter is not None and (getter.function in m.active or m.constructing)
    return getter is not None and getter.function.flavour == "property" and not is_busy


def _was_only_taken_for_a_tensor(holder: Unknown) -> bool:
    """Whether it has a device because an argument may be a tensor, and not because the code reads one from it."""
    symbol = holder.derived.get("device")
    return holder.role is roles.TENSOR or (symbol is not None and about(symbol).carried and not symbol.parents)


def device_in_scope(m: Machine) -> tuple[str, Value]:
    """The device that the calling code works with, and its name there."""
    frame = _outside_comprehensions(m.frame)
    for scope in (frame, frame.unit):
        if (value := m.read(scope, "device")) is not MISSING and value is not None:
            return "device", devices.parse(m, value)
    for name, holder in frame.cells.items():
        if isinstance(holder, (Instance, Unknown)) and "device" in holder.cells:
            return f"{name}.device", devices.parse(m, m.read(holder, "device"))
        if isinstance(holder, Module) and _has_device_property(m, holder):
            return f"{name}.device", devices.parse(m, attributes.load(m, holder, "device", None))
        known = (*holder.derived, *(about(holder).defaults or ())) if isinstance(holder, Unknown) else ()
        if isinstance(holder, Unknown) and "device" in known and not _was_only_taken_for_a_tensor(holder):
            return f"{name}.device", devices.parse(m, attributes.load(m, holder, "device", None))
    for name, holder in frame.cells.items():
        if isinstance(holder, Unknown) and holder.source == "input" and holder.role in (roles.TENSOR, roles.SHAPED):
            return f"{name}.device", devices.of_unknown(m, holder)
        if isinstance(holder, (Tensor, Choice)) and may_be_on_gpu(holder):
            return f"{name}.device", devices.of_tensor(m, holder)
    return "", None
