"""Moves of tensors, and what the arguments of `.to()` mean."""

from __future__ import annotations

from typing import Any, NamedTuple

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import operations
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import expressions, statements, syntax
from devlint.static.interpreter.conditions import FALSE
from devlint.static.interpreter.heap import PLAIN, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, ValueModel, models_values
from devlint.static.interpreter.values import Api, Choice, Value, alternatives, among
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import batches, defaults, devices, host, process, tensors, weights
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import Handled, MoveDropped, Operand, Placed, TensorMade
from devlint.static.trace.evidence import about, symbol_kind
from devlint.static.trace.values import (
    CURRENT,
    TENSOR,
    Device,
    DeviceValue,
    Module,
    Mover,
    Origin,
    Parameter,
    Tensor,
    devices_of,
)

MOVES = frozenset(["to", "cuda", "cpu", "xpu"])


class Request(NamedTuple):
    target: Value  # DeviceValues, with None where the device is left as it is.
    dtype: Any = None  # None if it is left as it is; otherwise as in Tensor.
    exact_dtype: str = ""  # Its name, if that is known.


def request(m: Machine, name: str, call: Call) -> Request:
    """What a call of `to`, `cuda`, `cpu`, `type` or `type_as` asks for."""
    if name == "cpu":
        return Request(devices.HOST)
    if name == "cuda":
        return Request(m.map(call.get(0, "device"), _gpu))
    if name == "xpu" or call.open_args or (call.open_keywords and not call.has(0, "device")):
        return Request(devices.UNKNOWN_DEVICE, "")
    first = call.get(0, "other", "tensor", "dtype" if name == "type" else "")
    named_dtype = call.get(1, "dtype")
    if name == "type_as":
        tensors.learn_tensor(first)
    if name == "type":
        return Request(m.map(first, lambda one: _legacy_target(m, one)), _dtype(m, first))
    if "device" in call.keywords or (call.args and named_dtype is not None and not isinstance(named_dtype, bool)):
        target = devices.parse(m, call.get(None, "device", default=first))
        cast = named_dtype if named_dtype is not None else first if "device" in call.keywords else None
    else:
        target = m.map(first, lambda one: _target(m, one))
        is_device = all(_is_device(m, one) for _, one in alternatives(first))
        cast = named_dtype if first is None or is_device else first
    exact = cast.name if isinstance(cast, Api) else ""
    return Request(target, None if cast is None else _dtype(m, cast), exact)


def _gpu(value: Value) -> Value:
    fixed = not isinstance(value, (Unknown, DeviceValue)) or (isinstance(value, DeviceValue) and value.fixed)
    return DeviceValue(Device("cuda", None if isinstance(value, bool) else devices.gpu_number(value)), fixed)


def _is_device(m: Machine, value: Value) -> bool:
    if isinstance(value, Unknown):
        return devices.looks_like_one(m, value)
    return value is None or isinstance(value, (str, int, DeviceValue))


def _target(m: Machine, value: Value) -> Value:
    if isinstance(value, (Tensor, Parameter)) or (isinstance(value, Unknown) and tensors.surely(value)):
        return devices.of_tensor(m, value)
    if _is_device(m, value):
        return devices.parse(m, value)
    if isinstance(value, Api):
        return None if value.name.count(".") == 1 and value.name.startswith("torch.") else devices.UNKNOWN_DEVICE
    return None if isinstance(value, Unknown) and guessed(m, guesses.DTYPE, value.name) else devices.UNKNOWN_DEVICE


def _legacy_target(m: Machine, value: Value) -> Value:
    if (legacy := devices.legacy_type(m, value)) is not None:
        return legacy[0]
    names_dtype = devices.dtype_of(value) is not None or (isinstance(value, Unknown) and value.role is PLAIN)
    return None if names_dtype else devices.UNKNOWN_DEVICE


def _dtype(m: Machine, value: Value) -> Any:
    legacy = devices.legacy_type(m, value)
    return legacy[1] if legacy else devices.dtype_of(value) or ""


def settle(m: Machine, target: Value, site: Site, what: str) -> Value:
    """Turn a bare "cuda" into the current GPU, and tell the host that the device is in use."""
    target = m.narrow(target)
    if target is devices.HOST:
        return target
    found = among(target, DeviceValue)
    fixed = all(one.fixed for one in found) and len({one.device.kind for one in found}) == 1
    # A default that the caller failed to override is that mistake, and no other.
    host.note_use(m, target, site, what, fixed and not any(one.defaulted for one in found))

    def resolve(one: Value) -> Value:
        if not isinstance(one, DeviceValue):
            return one
        if one.fixed and not fixed:
            one = one._replace(fixed=False)
        if one.device.which != CURRENT:
            return one
        settled = one
        return m.map(
            process.current_gpu(m), lambda number: settled._replace(device=Device("cuda", devices.gpu_number(number)))
        )

    return m.map(target, resolve)


def origin_for(how: Any, site: Site, target: DeviceValue) -> Origin:
    return Origin(how, site, left=target.left, defaulted=target.defaulted, fixed=target.fixed)


def relocate(m: Machine, seen: Value, target: Value, site: Site, was_split: bool = False) -> Value:
    """Each alternative of a tensor on each alternative of a settled target."""

    def to(tensor: Tensor, one: Value) -> Value:
        old = tensor.origin
        if not isinstance(one, DeviceValue):
            return tensor
        if one.device == tensor.device and old.weights and not was_split and (old.fixed or not one.fixed):
            return tensor
        _learn_from_move(tensor, one)
        if old.weights and old.defaulted is not None and one.defaulted is None:
            m.emit(Handled(old.defaulted), even_if_expected=True)
        origin = origin_for("moved", site, one)._replace(
            made=old.made, entry=old.entry, weights=old.weights, before=tensor.device, was_split=was_split
        )
        same = one.device == tensor.device
        unleafed = (site, False) if tensor.grad == "leaf" and not same else tensor.unleafed
        grad = tensor.grad if same else ""
        return Tensor(one.device, tensor.rank, origin, tensor.dtype, grad, unleafed, None, tensor.claim)

    if isinstance(seen, Tensor) and not isinstance(target, Choice):
        return to(seen, target)
    return m.narrow(tensors.change(m, seen, lambda tensor: m.map(target, lambda one: to(tensor, one))))


def _learn_from_move(tensor: Tensor, target: DeviceValue) -> None:
    """Where an input is sent shows where its author takes it to start."""
    symbol = tensor.device.which
    if tensor.origin.how != "input" or tensor.origin.weights or not isinstance(symbol, Unknown):
        return
    if target.device.kind == "cpu" and target.fixed and tensor.claim is None:
        about(symbol).fetched_from = True
    elif target.device.kind == "cuda" or symbol_kind(target.device) == "chosen":
        about(symbol).on_host = True


def move_tensor(m: Machine, value: Value, target: Value, site: Site, node: ir.Expr | None) -> Value:
    seen = tensors.view(m, value)
    if seen is None:
        return Unknown()
    tensors.note_handled(m, seen)
    # The copy of a module's output, or of one of its parameters, is no longer the module's.
    moved = relocate(m, tensors.change(m, seen, _disowned), target, site)
    if any(one.dtype == "float64" or one.device.kind == "meta" for one in among(seen, Tensor)):
        m.emit(Placed(point(m, site), seen, moved, node))
    return moved


def _disowned(tensor: Tensor) -> Tensor:
    return tensor._replace(origin=tensor.origin._replace(weights=False)) if tensor.origin.weights else tensor


def call_on_tensor(m: Machine, receiver: Value, name: str, call: Call) -> Value:
    asked = request(m, name, call)
    seen = tensors.view(m, receiver)
    if asked.dtype is not None:
        seen = tensors.change(m, seen, lambda tensor: tensor._replace(dtype=asked.dtype))
    if asked.target is None:
        return tensors.reshape(m, seen, lambda rank: rank)
    if isinstance(receiver, Parameter) and receiver.kind == "parameter":
        seen = tensors.change(m, seen, lambda tensor: tensor._replace(grad="leaf"))
    target = settle(m, asked.target, call.site, f"`.{name}()`")
    defaults.note_picked(m, target)
    if asked.dtype is None:
        batches.note_move(m, receiver, target)
    moved = move_tensor(m, seen, target, call.site, call.receiver_node)
    if name == "type" and target is devices.HOST:  # Meant as a cast, this makes a tensor on the CPU.
        moved = tensors.change(m, moved, lambda t: t._replace(origin=by_default(m, call.site)))
    if isinstance(receiver, Parameter):
        moved = tensors.change(m, moved, lambda t: t._replace(unleafed=t.unleafed and (t.unleafed[0], True)))
    may_go_to_host = target is devices.HOST or "non_blocking" in call.keywords
    to_host = devices.where_kind(m, target, "cpu") if may_go_to_host else FALSE
    if to_host != FALSE and call.keywords.get("non_blocking") is True:
        moved = tensors.change(m, moved, lambda tensor: in_flight(m, tensor, call.site))
    elif to_host != FALSE:
        process.synchronise(m)
    if is_dropped(m, call) and name in MOVES:
        note_dropped(m, receiver, call)
    return moved


def in_flight(m: Machine, tensor: Tensor, site: Site) -> Tensor:
    source = tensor.origin.before
    from_gpu = source is not None and source.kind in ("cuda", "symbolic")
    pending = site, process.SYNCHRONISATIONS.of(m.process)
    return tensor._replace(in_flight=pending) if from_gpu and tensor.device.kind == "cpu" else tensor


def is_dropped(m: Machine, call: Call) -> bool:
    """Whether the call is a statement of its own. A cast of a dropped move is dropped with it."""
    node = m.discarded
    while isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute) and node.func.attr in operations.CASTS:
        node = node.func.value
    return node is not None and node is call.node


def note_dropped(m: Machine, receiver: Value, call: Call) -> None:
    """Remember the dropped move on the tensor, so that a later clash can name it as the cause."""
    node, seen = call.receiver_node, tensors.view(m, receiver)
    if call.node is None or not isinstance(node, (ir.Name, ir.Attribute, ir.Subscript)):
        return  # A temporary, moved to warm the GPU up or to wait for it.
    if isinstance(receiver, Unknown):
        seen = tensors.change(m, seen, lambda tensor: tensor._replace(claim=receiver))
    m.emit(MoveDropped(point(m, call.site), Operand(seen, node), syntax.last_name(call.node), bool(call.values())))
    marked = tensors.change(m, seen, lambda tensor: tensor._replace(origin=tensor.origin._replace(dropped=call.site)))
    if isinstance(receiver, Unknown):
        m.write(receiver, TENSOR, marked, about(receiver).view)
    elif isinstance(receiver, Parameter):
        for member in receiver.members or (receiver,):
            m.write(member, TENSOR, marked)
    elif isinstance(node, ir.Name) or (
        isinstance(node.value, ir.Name) and not devices_of(expressions.evaluate(m, node.value))
    ):
        statements.assign(m, node, marked)


def by_default(m: Machine, site: Site, not_a_tensor: str = "") -> Origin:
    """The origin of a tensor that is given no device."""
    frame = m.frame
    if site.path == m.checked.path:
        _note_names(m, site, not_a_tensor)
    scope: Any = "function" if m.active else "file"
    if isinstance(frame.receiver, Module) and m.active:
        scope = "forward" if m.active[-1].node.name == "forward" else "module"
    return Origin("factory", site, site, m.entry, scope=scope, model=process.BUILDING.of(m.process))


def _note_names(m: Machine, site: Site, excluded: str) -> None:
    own, names = m.frame.receiver, {"device": m.checked.cells.get("device"), **m.frame.cells}
    names.pop(excluded, None)
    # Under check by itself, a module may yet be replicated, and a replica lists no parameters.
    held = weights.of(m, own) if isinstance(own, Module) and not process.ENTRY.of(m.process).in_module else []
    has_parameters = any(one.kind == "parameter" for one in held)
    m.emit(TensorMade(site, m.entry, names, own if has_parameters else None), even_if_expected=True)


@models_values(Mover)
class _MoverModel(ValueModel[Mover]):
    def call(self, m: Machine, call: Call) -> Value:
        return move_tensor(m, call.get(0), self.value.target, self.value.site, None)
