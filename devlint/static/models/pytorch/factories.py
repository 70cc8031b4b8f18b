"""Functions that make a tensor."""

from __future__ import annotations

from typing import Any

from devlint.knowledge.torch_api import libraries as tables
from devlint.knowledge.torch_api import operations
from devlint.static.interpreter import syntax
from devlint.static.interpreter.heap import NUMBER, PLAIN, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.operators import is_number
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Api, Value
from devlint.static.models.pytorch import defaults, devices, functions, kinds, moves, process, tensors
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import MadeOfTensors, Placed
from devlint.static.trace.evidence import IS_TENSOR, learn
from devlint.static.trace.values import (
    CPU,
    SOME,
    SOME_TENSOR,
    Array,
    DeviceValue,
    Parameter,
    Rank,
    Tensor,
    may_be_on_gpu,
)

_PLAIN_TENSOR: tuple[Value, Any] = (None, "")


def _size(call: Call) -> Any:
    """How many elements the call's arguments show that its result has."""
    first, name = call.get(0), call.name.removeprefix("torch.")
    if isinstance(first, Seq) and first.contents[1] and name in ("tensor", "as_tensor"):
        values = first.values()
        return "empty" if not values else "one" if len(values) == 1 and is_number(values[0]) else "several"
    if name not in operations.SIZED_FACTORIES:
        return ""
    size = first.values() if isinstance(first, Seq) and first.contents[1] else call.args
    return "empty" if size[:1] == [0] else "one" if size == [1] else ""


def make(m: Machine, call: Call, rank: Rank, dtype: Any = "", like: Value = None, how: Any = "factory") -> Value:
    """A new tensor: on the device that the call names, else on that of `like`, else on the default device."""
    if "dtype" in call.keywords:
        dtype = devices.dtype_of(call.keywords["dtype"]) or ""
    grad: Any = "leaf" if call.keywords.get("requires_grad") is True else ""
    weights = how == "layer"
    site, entry, size = call.site, m.entry, _size(call)

    def on(target: Value) -> Value:
        if isinstance(target, DeviceValue):
            origin = moves.origin_for("chosen", site, target)._replace(
                made=site, entry=entry, weights=weights, size="" if size == "empty" else size
            )
            return Tensor(target.device, rank, origin, dtype, grad)
        if like is not None:
            return tensors.change(m, like, lambda tensor: Tensor(tensor.device, rank, tensor.origin, dtype, grad))
        named = "device" in call.keywords
        origin = moves.by_default(m, site)._replace(
            how=how, call=None if named or weights else call.node, weights=weights, size=size
        )
        if named:
            origin = origin._replace(defaulted=defaults.left_to_none(m))
        default = m.read(m.process, process.LAYER_DEVICE) if weights else MISSING
        default = process.default_device(m) if default is MISSING else default
        return m.map(
            default, lambda one: Tensor(one.device, rank, origin, dtype, grad) if isinstance(one, DeviceValue) else one
        )

    if "out" in call.keywords or (call.open_keywords and "device" not in call.keywords):
        return SOME_TENSOR._replace(rank=rank)
    target = devices.parse(m, call.keywords.get("device"))
    result = on(None) if target is None else m.map(moves.settle(m, target, site, "this tensor"), on)
    if dtype == "float64" and target is not None:
        m.emit(Placed(point(m, site), None, result, None))
    if "generator" in call.keywords:
        functions.note_generator(m, call, call.name.rpartition(".")[2], result)
    return tensors.as_traced(m, site, result) if how == "factory" and like is None else result


@models(*operations.SIZED_FACTORIES, prefix="torch.")
def _sized(m: Machine, call: Call) -> Value:
    return make(m, call, tensors.rank_of_size(call.args or [call.get(None, "size")], call.open_args))


@models(*operations.FACTORIES, prefix="torch.")
def _factory(m: Machine, call: Call) -> Value:
    name = call.name.removeprefix("torch.")
    rank, position = operations.FACTORIES[name]
    if rank is None:
        size = call.keywords.get("size", call.args[position] if call.args else Unknown())
        rank = tensors.rank_of_size([size])
    return make(m, call, rank, "integer" if name in operations.INTEGER_FACTORIES else "")


@models(*operations.LIKE_FACTORIES, prefix="torch.")
def _like(m: Machine, call: Call) -> Value:
    tensors.learn_tensor(call.get(0, "input"))
    like = tensors.view(m, call.get(0, "input")) or SOME_TENSOR
    return make(m, call, tensors.rank_of(m, like), like=like)


def new_like(m: Machine, name: str, like: Value, call: Call) -> Value:
    """`x.new_zeros(...)` and its kin."""
    if name == "new_tensor":
        return make(m, call, _rank_of_data(call.get(0, "data")), like=like)
    size = call.args[:1] if name == "new_full" else call.args
    return make(m, call, tensors.rank_of_size(size, call.open_args), like=like)


def _rank_of_data(data: Value) -> Rank:
    if isinstance(data, (int, float)) or (isinstance(data, Unknown) and data.role is NUMBER):
        return 0
    if isinstance(data, (Array, Tensor)):
        return data.rank
    if isinstance(data, Unknown):
        is_list = (data.role is PLAIN and not isinstance(data.default, bool)) or len in data.derived
        is_array = data.role is roles.HOST and data.source == "input"
        return SOME if is_list or is_array or data.role is roles.SHAPE else None
    return SOME if isinstance(data, Seq) else None


@models("torch.tensor", "torch.as_tensor", "torch.asarray")
def _from_data(m: Machine, call: Call) -> Value:
    def convert(data: Value) -> Value:
        like: Value = None
        if isinstance(data, (Tensor, Parameter)):
            like = tensors.view(m, data)
        elif isinstance(data, Unknown) and data.role not in (NUMBER, PLAIN, roles.HOST, roles.SHAPE):
            maybe = m.possible(kinds.is_instance(m, data, kinds.TENSOR_TYPE)) if IS_TENSOR in data.answers else None
            if maybe is not False and tensors.surely(data):
                like = tensors.view(m, data)
            elif maybe or (maybe is None and call.name != "torch.tensor" and data.source != "option"):
                like = SOME_TENSOR
        if isinstance(data, Seq) and data.contents[0] and all(may_be_on_gpu(one) for one in data.values()):
            m.emit(MadeOfTensors(call.site), even_if_expected=True)
        made = make(m, call, _rank_of_data(data), "float64" if isinstance(data, Array) and data.float64 else "", like)
        if isinstance(data, Seq) and data.contents[1]:
            tensors.note_filled(m, made, data, call.site)
        return made

    return m.each(call.get(0, "data"), convert)


@models("torch.from_numpy")
def _from_numpy(m: Machine, call: Call) -> Value:
    def convert(data: Value) -> Value:
        if isinstance(data, Unknown):
            learn(data, roles.HOST)
        known = data if isinstance(data, Array) else Array(SOME, False)
        # In another call this name may have held a tensor, but here it is an array, with no device to offer.
        origin = moves.by_default(m, call.site, not_a_tensor=syntax.dotted(call.node_of(0)))
        return Tensor(CPU, SOME if known.rank is None else known.rank, origin, "float64" if known.float64 else "")

    return m.map(call.get(0), convert)


@models(*operations.LEGACY_TYPES, "Tensor", prefix="torch.")
@models(*operations.LEGACY_TYPES, prefix="torch.cuda.")
def _legacy(m: Machine, call: Call) -> Value:
    data = call.get(0)
    target, dtype = devices.legacy_type(m, Api(call.name)) or _PLAIN_TENSOR
    rank = len(call.args) if len(call.args) > 1 else 1 if isinstance(data, int) else SOME
    if "device" in call.keywords:
        return SOME_TENSOR
    if target is devices.CURRENT_GPU:
        return make(m, Call(call.site, [], {"device": target}), rank, dtype)
    is_tensor = isinstance(data, (Tensor, Parameter)) or (isinstance(data, Unknown) and tensors.surely(data))
    if is_tensor and target is None:
        return tensors.view(m, data)
    if is_tensor:
        tensors.on_host(m, call.site, "legacy", call.name, data, call.node_of(0))
    if target is None and process.default_device(m) != process.DEFAULT:
        return SOME_TENSOR
    return Tensor(CPU, rank, moves.by_default(m, call.site)._replace(size="" if call.args else "empty"), dtype)


@models("torch.nn.Transformer.generate_square_subsequent_mask")
def _causal_mask(m: Machine, call: Call) -> Value:
    return functions.triangular(
        m, make(m, call if len(call.args) < 2 else call.with_args([], {"device": call.args[1]}), 2)
    )


@models(*tables.CPU_READERS)
def on_cpu(m: Machine, call: Call) -> Value:
    return Tensor(CPU, SOME, moves.by_default(m, call.site))


@models("torch.sparse_coo_tensor")
def _sparse(m: Machine, call: Call) -> Value:
    values = call.get(1, "values")
    return make(m, call, SOME, like=None if isinstance(values, Seq | Array) else tensors.view(m, values) or SOME_TENSOR)


@models("torch.normal")
def _normal(m: Machine, call: Call) -> Value:
    if call.has(2, "size"):
        return make(m, call, tensors.rank_of_size([call.get(2, "size")]))
    return functions.apply(
        m, "add", call.with_args([call.get(0, "mean", default=0), call.get(1, "std", default=1)], {})
    )


@models("torch.autograd.Variable")
def _variable(m: Machine, call: Call) -> Value:
    data = call.get(0)
    tensors.learn_tensor(data)
    grad: Any = "leaf" if call.keywords.get("requires_grad") is True else ""
    return tensors.change(m, tensors.view(m, data), lambda tensor: tensor._replace(grad=grad, unleafed=None))


@models("torch.nn.Parameter", "torch.nn.Buffer")
def _parameter(m: Machine, call: Call) -> Value:
    data = call.get(0, "data")
    tensors.learn_tensor(data)
    frozen = call.get(1, "requires_grad") is False or call.name.endswith("Buffer")
    return as_weights(m, data, "buffer" if frozen else "parameter")


def as_weights(m: Machine, data: Value, kind: Any) -> Parameter:
    def own(tensor: Tensor) -> Value:
        return Tensor(tensor.device, tensor.rank, tensor.origin._replace(weights=True, left=None), tensor.dtype)

    return Parameter(m.guard, tensors.change(m, tensors.view(m, data), own), kind)


@models(*tables.SOUND_READERS)
def _sound(m: Machine, call: Call) -> Value:
    return m.seq([on_cpu(m, call), Unknown("data", role=NUMBER)], "tuple")
