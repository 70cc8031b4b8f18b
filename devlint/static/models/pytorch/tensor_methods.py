"""The methods and attributes of tensors."""

from __future__ import annotations

from typing import Any

from devlint.knowledge.torch_api import operations
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts, statements, truth
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import TENSOR, Parameter, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import (
    CPU,
    META,
    NO_ORIGIN,
    SOME,
    SOME_TENSOR,
    Array,
    Device,
    Method,
    Tensor,
    Value,
)
from devlint.static.models.libraries import arrays
from devlint.static.models.pytorch import devices, factories, functions, host, moves, optimizers, tensors, wrappers
from devlint.static.trace.events import LeafUsed, Operand, Placed

_VIEWS = frozenset(["data", "T", "mT", "H", "real", "imag"])
_FLAGS = {"is_cuda": "cuda", "is_cpu": "cpu", "is_mps": "mps", "is_xpu": "xpu", "is_meta": "meta"}
ATTRIBUTES = frozenset([*_VIEWS, *_FLAGS, "device", "grad", "shape", "dtype", "ndim", "requires_grad"])
_OTHER_METHODS = frozenset(
    [
        "type",
        "type_as",
        "size",
        "numpy",
        "tolist",
        "pin_memory",
        "requires_grad_",
        "retain_grad",
        "backward",
        "get_device",
    ]
)


def exists(name: str) -> bool:
    return (
        name.removesuffix("_") in operations.OPERATIONS
        or name in moves.MOVES
        or name in operations.CASTS
        or name in operations.NUMBER_METHODS
        or name in operations.NEW_METHODS
        or name in _OTHER_METHODS
        or name in ATTRIBUTES
    )


def call(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    if name.removesuffix("_") in operations.OPERATIONS:
        if name == "copy_":
            return _copy(m, receiver, arguments)
        return functions.apply(m, name, arguments.with_receiver(receiver))
    tensors.learn_tensor(receiver)
    if name in moves.MOVES or name == "type_as" or (name == "type" and arguments.values()):
        return moves.call_on_tensor(m, receiver, name, arguments)
    seen = tensors.view(m, receiver) or SOME_TENSOR
    if name in operations.CASTS:
        cast = tensors.reshape(m, seen, lambda rank: rank, operations.CASTS[name])
        if name == "double" and Device("mps") in tensors.devices_of(cast):
            m.emit(Placed(m.point(arguments.site), None, cast, None))
        return cast
    if name == "size":
        return Unknown("data", role="number") if arguments.values() else _shape(m, seen)
    if name in ("numel", "nelement"):
        return tensors.change(m, seen, lambda tensor: 0 if tensor.origin.empty else Unknown("data", role="number"))
    if name in ("dim", "ndimension"):
        return _dimensions(m, seen)
    if name in operations.NUMBER_METHODS or name == "tolist":
        if name in ("item", "tolist"):
            tensors.note_read(m, seen, arguments.site)
            if META in tensors.devices_of(seen):
                m.emit(Placed(m.point(arguments.site), seen, Tensor(CPU, None, NO_ORIGIN), None))
            m.synchronisations += any(device.kind != "cpu" for device in tensors.devices_of(seen))
        return Unknown("data", role="plain" if name == "tolist" else "number")
    if name in operations.NEW_METHODS:
        return factories.new_like(m, name, seen, arguments)
    if name == "numpy":
        return _to_numpy(m, receiver, seen, arguments)
    if name == "pin_memory":
        host.needs_cuda(m, arguments.site, "`.pin_memory()`")
        arrays.on_host(m, arguments, "pin", ".pin_memory()", receiver, arguments.receiver_node)
        return seen
    if name in ("requires_grad_", "retain_grad"):
        return _set_grad(m, receiver, seen, name, arguments)
    if name == "backward":
        given = Operand(tensors.view(m, arguments.get(0, "gradient")), arguments.node_of(0, "gradient"), "scalar")
        tensors.meet(m, arguments.site, "`backward`", Operand(seen, arguments.receiver_node, "any"), given)
        wrappers.note_backward(m, arguments.site)
        return None
    if name == "type":
        return m.map(devices.of_tensor(m, seen), _type_name)
    return Unknown("device" if name == "get_device" else "opaque")


def _copy(m: Machine, receiver: Value, arguments: Call) -> Value:
    node, source = arguments.receiver_node, tensors.view(m, arguments.get(0, "src"))
    if arguments.get(1, "non_blocking") is not True:
        m.synchronisations += 1
    elif isinstance(node, ir.Name) and tensors.devices_of(receiver) == {CPU}:
        pending = tensors.change(m, receiver, lambda t: t._replace(in_flight=(arguments.site, m.synchronisations)))
        from_gpu = m.where(source, lambda one: isinstance(one, Tensor) and one.device.kind == "cuda")
        receiver = m.choose(from_gpu, pending, receiver)
        statements.assign(m, node, receiver)
    return receiver


def _type_name(device: Any) -> Value:
    names = {"cpu": "torch.FloatTensor", "cuda": "torch.cuda.FloatTensor"}
    return names.get(device.device.kind) or Unknown("device")


def _to_numpy(m: Machine, receiver: Value, seen: Value, arguments: Call) -> Value:
    if not arguments.keywords.get("force"):
        arrays.on_host(m, arguments, "numpy", ".numpy()", receiver, arguments.receiver_node)
    tensors.note_read(m, seen, arguments.site)
    return Array(seen.rank if isinstance(seen, Tensor) else None, False)


def _set_grad(m: Machine, receiver: Value, seen: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, Parameter | Unknown):
        return receiver

    def mark(tensor: Tensor) -> Value:
        if name == "retain_grad":
            return tensor._replace(unleafed=None)
        wanted = arguments.get(0, "requires_grad", default=True) is True
        return tensor if tensor.unleafed else tensor._replace(grad="leaf" if wanted else "")

    marked = tensors.change(m, seen, mark)
    if isinstance(node := arguments.receiver_node, ir.Name):
        statements.assign(m, node, marked)
    return marked


def _dimensions(m: Machine, seen: Value) -> Value:
    def count(tensor: Tensor) -> Value:
        if tensor.rank is not None and tensor.rank != SOME:
            return tensor.rank
        unknown = Unknown("data", role="number")
        if tensor.rank == SOME:
            unknown.derived["#exceeds"] = {0: TRUE}
        return unknown

    return tensors.change(m, seen, count)


def _shape(m: Machine, seen: Value) -> Value:
    if all(isinstance(one, Tensor) and one.rank == 0 for _, one in alternatives(seen)):
        return m.seq([], "tuple")
    return Unknown("data", role="shape")


def attribute(m: Machine, receiver: Value, name: str, node: ir.Expr | None) -> Value:
    if name == "dtype":
        return Unknown(name="dtype", role="plain")
    seen = tensors.view(m, receiver)
    if name == "shape":
        return _shape(m, seen)
    if name == "device":
        return devices.of_tensor(m, seen)
    if name in _FLAGS:
        return truth.as_value(m, devices.where_kind(m, seen, _FLAGS[name]))
    if name == "grad":
        if node is not None:
            note_leaf_use(m, seen, "grad", m.site(node))
        return tensors.reshape(m, seen, lambda rank: rank)
    if name in _VIEWS:
        return tensors.reshape(m, seen, lambda rank: SOME if name == "mT" else rank)
    if name == "ndim":
        return _dimensions(m, seen)
    return Method(receiver, name) if exists(name) and name not in ATTRIBUTES else Unknown(name=name)


def note_leaf_use(m: Machine, value: Value, use: Any, site: Site) -> None:
    if any(isinstance(one, Tensor) and one.unleafed for _, one in alternatives(value)):
        m.emit(LeafUsed(m.point(site), use, value))


def store_on_parameter(m: Machine, parameter: Parameter, name: str, value: Value, site: Site) -> None:
    if name == "grad":
        own = Operand(tensors.view(m, parameter), None, role="weights")
        tensors.meet(m, site, "setting `.grad`", own, Operand(tensors.view(m, value), None, "scalar"))
    if name != "data":
        return
    if parameter.slots_of is not None:
        optimizers.store_item(m, parameter.slots_of, Unknown(), value, site)
        return
    if isinstance(value, Unknown):
        facts.learn(value, "tensor")
    replacement = factories.as_weights(m, value, parameter.kind).cells[TENSOR]
    for weights in parameter.members or (parameter,):
        m.write(weights, TENSOR, replacement)
