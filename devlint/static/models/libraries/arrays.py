"""NumPy arrays, and the calls that turn a tensor into one."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import DATA, TRUE, Condition
from devlint.static.interpreter.heap import PLAIN, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, ValueModel, models, models_values
from devlint.static.interpreter.values import Api, Value, alternatives
from devlint.static.models.pytorch import checkpoints, indexing, tensors
from devlint.static.trace import roles
from devlint.static.trace.values import SOME, Array

_OBJECTS = "array"  # The kind of an array of Python objects, which holds tensors as a list does.


def _convert(m: Machine, arguments: Call, value: Value, node: ir.Expr | None, depth: int = 0) -> None:
    guard = m.guard
    for when, one in alternatives(value):
        if isinstance(one, Seq) and one.kind != _OBJECTS and depth < 3:
            for also, part in one.contents[0]:
                m.guard = m.logic.both(guard, m.logic.both(when, also))
                if m.possible(m.guard):
                    _convert(m, arguments, m.narrow(part), node, depth + 1)
    m.guard = guard
    tensors.note_read(m, value, arguments.site)
    tensors.on_host(m, arguments.site, "converted", arguments.name, value, node, depth > 0)


def converts(m: Machine, arguments: Call, count: int = 2) -> Value:
    for position, value in enumerate(arguments.args[:count]):
        _convert(m, arguments, value, arguments.node_of(position))
    for key in ("y_true", "y_pred", "y_score", "X", "c"):
        if key in arguments.keywords:
            _convert(m, arguments, arguments.keywords[key], arguments.node_of(None, key))
    return Unknown(role=roles.HOST)


@models("numpy.*")
def _numpy(m: Machine, arguments: Call) -> Value:
    name, first = arguments.name.removeprefix("numpy."), arguments.get(0)
    if name in ("empty", "zeros") and arguments.get(1, "dtype") in (Api("builtins.object"), "object"):
        return m.seq([Unknown()], _OBJECTS, exact=False)
    for value in arguments.values() if name in ("save", "savez", "savez_compressed") else ():
        if isinstance(value, Table) or (isinstance(value, Seq) and value.kind == _OBJECTS):
            checkpoints.note_pickled(m, value, arguments)
    if name in libraries.NUMPY_CONVERTS:
        converts(m, arguments, 3)
        if name.startswith("savez"):
            for key, value in arguments.keywords.items():
                _convert(m, arguments, value, arguments.node_of(None, key))
    elif name in libraries.NUMPY_CONVERTS_LISTS and isinstance(first, Seq):
        converts(m, arguments, 1)
    return _result(name, arguments) or Unknown(role=roles.HOST if name in libraries.NUMPY_CONVERTS else None)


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
            Array(tensors.rank_of_size(size, arguments.open_args), True)
            if size not in ([], [None])
            else Array(0, False)
        )
    typed = arguments.has(1 if name in ("zeros", "ones", "empty", "array", "asarray") else None, "dtype")
    if name in ("array", "asarray"):
        if isinstance(first, Seq):
            return Array(SOME, not typed and any(isinstance(one, float) for one in first.values()))
        if isinstance(first, Array):
            return Array(first.rank, first.float64 and not typed)
        return Array(0 if isinstance(first, (int, float)) else None, False)
    rank = tensors.rank_of_size([first]) if name in ("zeros", "ones", "empty") else SOME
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
    return Unknown("data", role=PLAIN if name == "tolist" else roles.HOST)


@models_values(Array)
class _ArrayModel(ValueModel[Array]):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return self.value if name == "T" else Unknown("data", role=roles.SHAPE if name == "shape" else PLAIN)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        return method(m, self.value, name, call)

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        tensors.meets_array(m, key, None, "indexing a NumPy array", site)
        return Array(SOME if isinstance(key, Seq) and key.kind == "slice" else None, self.value.float64)

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        # A single element takes a tensor through `float()`, which works from any device.
        indices = key.values() if isinstance(key, Seq) and key.kind == "tuple" else [key]
        if self.value.float64 and indexing.rank_after(self.value.rank, indices):
            tensors.meets_array(m, value, None, "assignment to an array", site)
        return True

    def elements(self, m: Machine, site: Site) -> Elements:
        return ((TRUE, Unknown(role=roles.HOST)),), False

    def truth(self, m: Machine) -> Condition:
        return m.logic.fact(DATA)
