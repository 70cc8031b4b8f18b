"""NumPy arrays, and the calls that turn a tensor into one."""

from __future__ import annotations

from typing import Any

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.heap import Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import SOME, Api, Array, Tensor, Value
from devlint.static.models.pytorch import functions, tensors
from devlint.static.trace.events import HostUse, Operand


def on_host(
    m: Machine, arguments: Call, kind: Any, operation: str, value: Value, node: ir.Expr | None, nested: bool = False
) -> None:
    """The value is used where a tensor has to be on the CPU."""
    seen = tensors.view(m, value)
    found = [one for _, one in alternatives(seen) if isinstance(one, Tensor)]
    if any(tensor.device.kind not in ("cpu", "unknown", "initial") for tensor in found):
        m.emit(HostUse(m.point(arguments.site), kind, operation, Operand(seen, node, nested=nested)))
    for tensor in found:
        # The author takes this input to be on the CPU, so it is no evidence against other CPU tensors.
        if tensor.origin.how == "input" and isinstance(tensor.device.which, Unknown) and tensor.grad != "detached":
            tensor.device.which.derived["#host"] = True


def _convert(m: Machine, arguments: Call, value: Value, node: ir.Expr | None, depth: int = 0) -> None:
    guard = m.guard
    for when, one in alternatives(value):
        if isinstance(one, Seq) and depth < 3:
            for also, part in one.contents[0]:
                m.guard = m.logic.both(guard, m.logic.both(when, also))
                if m.possible(m.guard):
                    _convert(m, arguments, m.narrow(part), node, depth + 1)
    m.guard = guard
    tensors.note_read(m, value, arguments.site)
    on_host(m, arguments, "converted", arguments.name, value, node, depth > 0)


def meets_array(m: Machine, value: Value, node: ir.Expr | None, operation: str, site: Site) -> None:
    """An array works with a tensor by converting it, unless the tensor is a single number."""
    if all(isinstance(one, Tensor) and one.rank for _, one in alternatives(value)):
        on_host(m, Call(site, []), "converted", operation, value, node)


def converts(m: Machine, arguments: Call, count: int = 2) -> Value:
    for position, value in enumerate(arguments.args[:count]):
        _convert(m, arguments, value, arguments.node_of(position))
    for key in ("y_true", "y_pred", "y_score", "X", "c"):
        if key in arguments.keywords:
            _convert(m, arguments, arguments.keywords[key], arguments.node_of(None, key))
    return Unknown(role="host")


def numpy_call(m: Machine, arguments: Call) -> Value:
    name, first = arguments.name.removeprefix("numpy."), arguments.get(0)
    if name in libraries.NUMPY_CONVERTS:
        converts(m, arguments, 3)
        if name.startswith("savez"):
            for key, value in arguments.keywords.items():
                _convert(m, arguments, value, arguments.node_of(None, key))
    elif name in libraries.NUMPY_CONVERTS_LISTS and isinstance(first, Seq):
        converts(m, arguments, 1)
    return _result(name, arguments) or Unknown(role="host" if name in libraries.NUMPY_CONVERTS else "")


def _result(name: str, arguments: Call) -> Array | None:
    first = arguments.get(0)
    if isinstance(first, Array) and (name in libraries.NUMPY_KEEPS_SHAPE or name in libraries.NUMPY_CONVERTS_LISTS):
        return _after(first, name, arguments.get(1, "axis"))
    if name == "random.randint":
        return Array(SOME, None) if arguments.has(2, "size") else None
    if name not in libraries.NUMPY_ARRAYS:
        return None
    if name in ("random.normal", "random.uniform", "random.random", "random.rand", "random.randn"):
        size = (
            arguments.args
            if name.endswith(("rand", "randn"))
            else [arguments.get(0 if name.endswith("dom") else 2, "size")]
        )
        return (
            Array(functions.rank_of_size(size, arguments.open_args), True)
            if size not in ([], [None])
            else Array(0, False)
        )
    typed = arguments.has(1 if name in ("zeros", "ones", "empty", "array", "asarray") else None, "dtype")
    if name in ("array", "asarray"):
        if isinstance(first, Seq):
            return Array(SOME, not typed and any(isinstance(one, float) for _, one in first.contents[0]))
        if isinstance(first, Array):
            return Array(first.rank, first.float64 and not typed)
        return Array(0 if isinstance(first, int | float) else None, False)
    rank = functions.rank_of_size([first]) if name in ("zeros", "ones", "empty") else SOME
    return Array(rank, name in libraries.NUMPY_FLOAT64 and not typed)


def _after(array: Array, name: str, axis: Value) -> Array:
    """The result of an elementwise function or a reduction."""
    if name not in libraries.NUMPY_CONVERTS_LISTS:
        return array
    if axis is None:
        return Array(0, False)
    return Array(array.rank - 1 if isinstance(axis, int) and array.rank and array.rank > 0 else None, array.float64)


def method(m: Machine, array: Array, name: str, arguments: Call) -> Value:
    if name == "astype":
        return Array(array.rank, arguments.get(0) in (Api("numpy.float64"), Api("builtins.float"), "float64"))
    if name in ("reshape", "transpose", "flatten", "ravel"):
        return Array(SOME, array.float64)
    if name in libraries.NUMPY_KEEPS_SHAPE or name in libraries.NUMPY_CONVERTS_LISTS:
        return _after(array, name, arguments.get(0, "axis"))
    return Unknown("data", role="plain" if name == "tolist" else "host")


@models("sklearn.model_selection.train_test_split")
def _split(m: Machine, arguments: Call) -> Value:
    parts = [one if isinstance(one, Array) or tensors.devices_of(one) else Unknown() for one in arguments.args]
    return Unknown() if arguments.open_args else m.seq([part for part in parts for _ in range(2)])
