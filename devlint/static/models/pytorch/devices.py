"""Values that name a device, and questions about them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import operations
from devlint.knowledge.torch_api.cuda import DEVICE_TYPES
from devlint.static import ir
from devlint.static.interpreter import facts, syntax, truth
from devlint.static.interpreter.conditions import FALSE, OPAQUE, SUSPECT, TRUE, Condition
from devlint.static.interpreter.heap import NUMBER, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Operator
from devlint.static.interpreter.values import MISSING, Api, Value, alternatives, among
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import tensors, weights
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import ComparedWithText
from devlint.static.trace.evidence import about
from devlint.static.trace.values import CPU, CURRENT, NOWHERE, Device, DeviceValue, Module, Parameter, Tensor, is_kind

UNKNOWN_DEVICE = DeviceValue(NOWHERE)
CURRENT_GPU = DeviceValue(Device("cuda", CURRENT), fixed=True)
HOST = DeviceValue(CPU, fixed=True)


def names_one(value: Value) -> bool:
    return isinstance(value, DeviceValue) or (isinstance(value, str) and value.partition(":")[0] in DEVICE_TYPES)


def looks_like_one(m: Machine, unknown: Unknown) -> bool:
    if unknown.role is roles.DEVICE:
        return True
    if guessed(m, guesses.DTYPE, unknown.name):
        return False
    return unknown.role is NUMBER or unknown.source in ("option", "rank") or guessed(m, guesses.DEVICE, unknown.name)


def parse(m: Machine, value: Value) -> Value:
    """The DeviceValue that torch would make of a value. None stays None."""
    return m.map(value, lambda one: _parse(m, one))


def _parse(m: Machine, value: Value) -> Value:
    if value is None or isinstance(value, DeviceValue):
        return value and _named(value)
    if isinstance(value, str):
        kind, _, number = value.partition(":")
        if kind == "cuda":
            return DeviceValue(Device(kind, int(number) if number.isdecimal() else CURRENT), fixed=True)
        return DeviceValue(Device(kind), fixed=True) if kind in DEVICE_TYPES else UNKNOWN_DEVICE
    if isinstance(value, int):
        return DeviceValue(Device("cuda", value), fixed=True) if value >= 0 else UNKNOWN_DEVICE
    if isinstance(value, Unknown):
        if value.role is NUMBER or value.source == "rank":
            return DeviceValue(Device("cuda", gpu_number(value)))
        is_other = value.source in ("data", "suspect") or value.role in (roles.TENSOR, roles.MODULE)
        if is_other or guessed(m, guesses.HOST_DEVICE, value.name):
            return UNKNOWN_DEVICE
        value.role = roles.DEVICE
        return DeviceValue(Device("symbolic", value))
    return UNKNOWN_DEVICE


def as_object(m: Machine, device: Value) -> Value:
    return m.map(device, lambda one: one._replace(is_object=True) if isinstance(one, DeviceValue) else one)


def _named(device: DeviceValue) -> DeviceValue:
    return device._replace(is_object=False) if device.is_object else device


def note_comparison(m: Machine, operation: Operator) -> None:
    _, left, right, site, left_node, right_node, _ = operation
    for device, node, text in ((left, left_node, right_node), (right, right_node, left_node)):
        is_object = all(isinstance(one, DeviceValue) and one.is_object for _, one in alternatives(device))
        if is_object and isinstance(text, ir.Const) and names_one(str(text.value)) and not _is_argument(m, node):
            m.emit(ComparedWithText(point(m, site), syntax.describe(node), str(text.value)))


def _is_argument(m: Machine, node: ir.Expr | None) -> bool:
    """Another caller may pass a string for it."""
    params = m.frame.function.node.params if m.frame.function else ()
    return isinstance(node, ir.Name) and any(param.name == node.name for param in params)


def gpu_number(value: Value) -> int | Unknown | None:
    """The GPU that an argument such as that of `.cuda()` names."""
    if value is None:
        return CURRENT
    if isinstance(value, int):
        return int(value) if value >= 0 else None
    if isinstance(value, str):
        number = value.rpartition(":")[2]
        return int(number) if number.isdecimal() else CURRENT if value == "cuda" else None
    if isinstance(value, DeviceValue):
        return value.device.which
    return value if isinstance(value, Unknown) else None


def of_tensor(m: Machine, value: Value) -> Value:
    def device_of(tensor: Value) -> Value:
        if not isinstance(tensor, Tensor):
            return UNKNOWN_DEVICE
        if tensor.device.kind in ("unknown", "initial"):
            if _called_with_cpu_tensors(m):
                return UNKNOWN_DEVICE
            # Code that asks for a tensor's device expects that it may be a GPU.
            symbol = Unknown(name="device", role=roles.DEVICE)
            about(symbol).carried = True
            return _of_unread(m, symbol)
        return DeviceValue(tensor.device, of_weights=tensor.origin.weights, left=tensor.origin.left)

    return m.map(tensors.view(m, value), device_of)


def _called_with_cpu_tensors(m: Machine) -> bool:
    """Whether the running function's caller works on the CPU, so that a tensor that was not followed may be there."""
    frame = m.frame
    if m.calls is None or frame.function is None:
        return False
    given = [frame.cells.get(param.name) for param in frame.function.node.params]
    if isinstance(frame.receiver, Module):
        given.append(weights.placement(m, frame.receiver))
    return any(isinstance(one, Tensor) and one.device == CPU and one.rank != 0 for one in given)


def of_unknown(m: Machine, unknown: Unknown) -> Value:
    if about(unknown).weights is not None and unknown.role is roles.MODULE:
        return of_tensor(m, about(unknown).weights)
    if unknown.source != "input" and tensors.has_view(unknown) and "device" not in unknown.derived:
        return of_tensor(m, unknown)
    if unknown.source == "input" and (about(unknown).view is not None or unknown.cells):
        return of_tensor(m, unknown)
    symbol = facts.derive(unknown.root or unknown, "device", "device", roles.DEVICE)
    symbol.parents = (unknown,)
    return _of_unread(m, symbol) if unknown.source == "opaque" else DeviceValue(Device("symbolic", symbol))


def _of_unread(m: Machine, symbol: Unknown) -> DeviceValue:
    """The device of something that unread code gave. That code decides it, so tests of it prove nothing."""
    symbol.trust = OPAQUE
    if m.calls not in about(symbol).asked_in:
        about(symbol).asked_in += (m.calls,)
    return DeviceValue(Device("symbolic", symbol))


def where_kind(m: Machine, value: Value, kind: str) -> Condition:
    """Where a device or tensor is of this kind."""

    def test(one: Value) -> Condition:
        if isinstance(one, Parameter):
            return where_kind(m, tensors.view(m, one), kind)
        return is_kind(m, one.device, kind) if isinstance(one, (Tensor, DeviceValue)) else FALSE

    return m.where(value, test)


def equal(m: Machine, a: Value, b: Value) -> Condition:
    if a is None or b is None:
        return FALSE
    first, second = _parse(m, a), _parse(m, b)
    assert isinstance(first, DeviceValue) and isinstance(second, DeviceValue)
    one, other = first.device, second.device
    if one.kind == "symbolic":
        one, other = other, one
    if one == other and one.kind != "unknown" and (one.kind != "cuda" or one.which is not None):
        return TRUE
    if one.kind not in ("symbolic", "unknown"):
        same_kind = is_kind(m, other, one.kind)
        if one.kind != "cuda" or CURRENT in (one.which, other.which):
            return same_kind
        if isinstance(one.which, int) and isinstance(other.which, int):
            return FALSE
    else:
        same_kind = TRUE
    return m.logic.both(same_kind, truth.holds(m, "==", (first, second), SUSPECT))


def mentions(m: Machine, value: Value, text: str) -> Condition | None:
    """Whether a device's name holds this text, as in `"cuda" in device`. None if that is not the question."""
    kind = text.rstrip(":")
    if kind not in DEVICE_TYPES:
        return None
    if isinstance(value, DeviceValue):
        return is_kind(m, value.device, kind)
    return facts.equals(m, value, kind) if isinstance(value, Unknown) else None


def string_method(m: Machine, value: Value, name: str, call: Call) -> Value:
    if name in ("lower", "strip"):
        return value
    if name == "startswith" and isinstance(text := call.get(0), str) and (when := mentions(m, value, text)) is not None:
        return m.choose(when, True, False)
    return Unknown("suspect")


def dtype_of(value: Value) -> Any:
    """The kind of dtype that a value names, or None if it is not known to name one."""
    if isinstance(value, Api) and value.name.startswith("torch."):
        return operations.DTYPES.get(value.name.removeprefix("torch."))
    return None


def legacy_type(m: Machine, value: Value) -> tuple[Value, Any] | None:
    """The device and dtype that a class such as `torch.cuda.FloatTensor`, or its name, stands for."""
    name = value.name if isinstance(value, Api) else value if isinstance(value, str) else ""
    home, _, kind = name.rpartition(".")
    if home in ("torch", "torch.cuda") and kind in operations.LEGACY_TYPES:
        return HOST if home == "torch" else CURRENT_GPU, operations.LEGACY_TYPES[kind]
    return None


def is_device(m: Machine, value: Value) -> bool:
    unknowns = among(value, Unknown)
    named = any(one.role is roles.DEVICE or guessed(m, guesses.DEVICE, one.name) for one in unknowns)
    return named or any(names_one(one) for _, one in alternatives(value))


def join(m: Machine, parts: Sequence[Value]) -> Value:
    """Text that names a device."""
    if len(parts) == 2 and parts[0] == "cuda:":
        return m.map(parts[1], lambda number: DeviceValue(Device("cuda", gpu_number(number))))
    return _named(parts[0]) if len(parts) == 1 and isinstance(parts[0], DeviceValue) else MISSING
