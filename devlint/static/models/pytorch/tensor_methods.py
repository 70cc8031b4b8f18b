"""The methods and attributes of tensors."""

from __future__ import annotations

from typing import Any

from devlint.knowledge.torch_api import operations, words
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts, statements, truth
from devlint.static.interpreter.conditions import DATA, TRUE, Condition
from devlint.static.interpreter.heap import NUMBER, PLAIN, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, ValueModel, models_values
from devlint.static.interpreter.values import MISSING, Method, Value, alternatives, among
from devlint.static.models.pytorch import (
    devices,
    factories,
    functions,
    host,
    indexing,
    moves,
    process,
    tensors,
    wrappers,
)
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import Operand, Placed
from devlint.static.trace.evidence import learn
from devlint.static.trace.values import (
    CPU,
    META,
    NO_ORIGIN,
    SOME,
    SOME_TENSOR,
    TENSOR,
    Array,
    Device,
    Parameter,
    Tensor,
    devices_of,
)

_VIEWS = frozenset(["data", "T", "mT", "H", "real", "imag"])
_FLAGS = {"is_cuda": "cuda", "is_cpu": "cpu", "is_mps": "mps", "is_xpu": "xpu", "is_meta": "meta"}
ATTRIBUTES = frozenset([*_VIEWS, *_FLAGS, "device", "grad", "shape", "dtype", "ndim", "requires_grad"])
_OTHER_METHODS = words("type type_as size numpy tolist pin_memory requires_grad_ retain_grad backward get_device")
_OTHER_NAMES = _OTHER_METHODS.union(
    ATTRIBUTES, moves.MOVES, operations.CASTS, operations.NUMBER_METHODS, operations.NEW_METHODS
)


def exists(name: str) -> bool:
    return name in _OTHER_NAMES or name.removesuffix("_") in operations.OPERATIONS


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
        if name == "double" and Device("mps") in devices_of(cast):
            m.emit(Placed(point(m, arguments.site), None, cast, None))
        return cast
    if name == "size":
        return Unknown("data", role=NUMBER) if arguments.values() else _shape(m, seen)
    if name in ("numel", "nelement"):
        return tensors.change(m, seen, _count)
    if name in ("dim", "ndimension"):
        return _dimensions(m, seen)
    if name in operations.NUMBER_METHODS or name == "tolist":
        if name in ("item", "tolist"):
            tensors.note_read(m, seen, arguments.site)
            tensors.note_handled(m, seen)
            if META in devices_of(seen):
                m.emit(Placed(point(m, arguments.site), seen, Tensor(CPU, None, NO_ORIGIN), None))
            if any(device.kind != "cpu" for device in devices_of(seen)):
                process.synchronise(m)
        return Unknown("data", role=PLAIN if name == "tolist" else NUMBER)
    if name in operations.NEW_METHODS:
        return factories.new_like(m, name, seen, arguments)
    if name == "numpy":
        return _to_numpy(m, receiver, seen, arguments)
    if name == "pin_memory":
        host.needs_cuda(m, arguments.site, "`.pin_memory()`")
        tensors.on_host(m, arguments.site, "pin", ".pin_memory()", receiver, arguments.receiver_node)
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
    return Unknown("suspect" if name == "get_device" else "opaque")


def _copy(m: Machine, receiver: Value, arguments: Call) -> Value:
    node, source = arguments.receiver_node, tensors.view(m, arguments.get(0, "src"))
    if arguments.get(1, "non_blocking") is not True:
        process.synchronise(m)
    elif isinstance(node, ir.Name) and devices_of(receiver) == {CPU}:
        copying = arguments.site, process.SYNCHRONISATIONS.of(m.process)
        pending = tensors.change(m, receiver, lambda tensor: tensor._replace(in_flight=copying))
        from_gpu = m.where(source, lambda one: isinstance(one, Tensor) and one.device.kind == "cuda")
        receiver = m.choose(from_gpu, pending, receiver)
        statements.assign(m, node, receiver)
    return receiver


def _type_name(device: Any) -> Value:
    names = {"cpu": "torch.FloatTensor", "cuda": "torch.cuda.FloatTensor"}
    return names.get(device.device.kind) or Unknown("suspect")


def _to_numpy(m: Machine, receiver: Value, seen: Value, arguments: Call) -> Value:
    if not arguments.keywords.get("force"):
        tensors.on_host(m, arguments.site, "numpy", ".numpy()", receiver, arguments.receiver_node)
    tensors.note_read(m, seen, arguments.site)
    return Array(seen.rank if isinstance(seen, Tensor) else None, False)


def _set_grad(m: Machine, receiver: Value, seen: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, (Parameter, Unknown)):
        return receiver
    if name == "retain_grad":
        marked = tensors.change(m, seen, lambda tensor: tensor._replace(unleafed=None))
    else:
        marked = _requiring_grad(m, seen, arguments.get(0, "requires_grad", default=True) is True)
    if isinstance(node := arguments.receiver_node, ir.Name):
        statements.assign(m, node, marked)
    return marked


def _requiring_grad(m: Machine, seen: Value, wanted: bool) -> Value:
    return tensors.change(m, seen, lambda one: one if one.unleafed else one._replace(grad="leaf" if wanted else ""))


def _count(tensor: Tensor) -> Value:
    return 0 if tensor.origin.size == "empty" else facts.count("data", least=1 if tensor.origin.size else 0)


def _dimensions(m: Machine, seen: Value) -> Value:
    def count(tensor: Tensor) -> Value:
        if tensor.rank is not None and tensor.rank != SOME:
            return tensor.rank
        return facts.count("data", least=1) if tensor.rank == SOME else Unknown("data", role=NUMBER)

    return tensors.change(m, seen, count)


def _shape(m: Machine, seen: Value) -> Value:
    if all(isinstance(one, Tensor) and one.rank == 0 for _, one in alternatives(seen)):
        return m.seq([], "tuple")
    # A test of a placeholder's shape is likely the one that keeps it from being used.
    is_placeholder = any(one.origin.size in ("empty", "one") for one in among(seen, Tensor))
    return Unknown("suspect" if is_placeholder else "data", role=roles.SHAPE)


def attribute(m: Machine, receiver: Value, name: str, node: ir.Expr | None) -> Value:
    if name == "dtype":
        return Unknown(name="dtype", role=PLAIN)
    seen = tensors.view(m, receiver)
    if name == "shape":
        return _shape(m, seen)
    if name == "device":
        return devices.as_object(m, devices.of_tensor(m, seen))
    if name in _FLAGS:
        return truth.as_value(m, devices.where_kind(m, seen, _FLAGS[name]))
    if name == "grad":
        if node is not None:
            tensors.note_leaf_use(m, seen, "grad", m.site(node))
        return tensors.reshape(m, seen, lambda rank: rank)
    if name in _VIEWS:
        return tensors.reshape(m, seen, lambda rank: SOME if name == "mT" else rank)
    if name == "ndim":
        return _dimensions(m, seen)
    return Method(receiver, name) if exists(name) and name not in ATTRIBUTES else Unknown(name=name)


def _store_on_parameter(m: Machine, parameter: Parameter, name: str, value: Value, site: Site) -> None:
    if name == "grad":
        own = Operand(tensors.view(m, parameter), None, role="weights")
        tensors.meet(m, site, "setting `.grad`", own, Operand(tensors.view(m, value), None, "scalar"))
    if name != "data":
        return
    if parameter.slots_of is not None:
        parameter.slots_of.store_item(m, Unknown(), value, site, None)
        return
    if isinstance(value, Unknown):
        learn(value, roles.TENSOR)
    replacement = factories.as_weights(m, value, parameter.kind).cells[TENSOR]
    for weights in parameter.members or (parameter,):
        m.write(weights, TENSOR, replacement)


@models_values(Tensor, Parameter)
class TensorModel(ValueModel[Value]):
    """Also the base of the model of a choice, since the alternatives of a tensor go through an operation together."""

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return attribute(m, self.value, name, node)

    def store(self, m: Machine, name: str, value: Value, site: Site, node: ir.Attribute | None) -> bool:
        if isinstance(self.value, Parameter):
            _store_on_parameter(m, self.value, name, value, site)
            return True
        holder = node.value if node is not None and devices_of(self.value) else None
        # Tensors are values here, so the name takes the changed one.
        if name == "data" and isinstance(holder, (ir.Name, ir.Attribute)):
            statements.assign(m, holder, value)
        elif name == "requires_grad" and isinstance(holder, ir.Name):
            statements.assign(m, holder, _requiring_grad(m, self.value, value is True))
        else:
            return False
        return True

    def method(self, m: Machine, name: str, arguments: Call) -> Value:
        return call(m, self.value, name, arguments)

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return indexing.row(m, self.value) if node is None else indexing.load(m, self.value, key, node)

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        return indexing.store(m, self.value, key, value, node)

    def elements(self, m: Machine, site: Site) -> Elements:
        return ((TRUE, indexing.row(m, self.value)),), False

    def length(self, m: Machine) -> Value:
        return _count(self.value) if isinstance(self.value, Tensor) else MISSING

    def truth(self, m: Machine) -> Condition:
        return m.logic.fact(DATA)

    def lasts(self) -> bool:
        return isinstance(self.value, Parameter)
