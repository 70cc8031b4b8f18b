"""The conditions under which values are true, equal, or of a type."""

from __future__ import annotations

import operator

from devlint.static import ir
from devlint.static.interpreter import classes, containers, expressions, facts, operators, strings
from devlint.static.interpreter.conditions import DATA, FALSE, FREE, OPAQUE, SUSPECT, TRUE, Condition
from devlint.static.interpreter.heap import CONTENTS, REST, Class, Instance, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.values import (
    MISSING,
    Api,
    Array,
    Choice,
    DeviceValue,
    StateDict,
    Tensor,
    Value,
    is_constant,
)
from devlint.static.models.pytorch import checkpoints, devices, tensors

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
TENSOR_TYPE = Api("torch.Tensor")
_PYTHON_DATA = ("int", "float", "Number", "list", "tuple")
_SEQUENCES = ("Sequence", "Iterable", "Collection", "Sized")
_MAPPINGS = ("dict", "Dict", "Mapping", "MutableMapping", "Iterable", "Collection")


def test(m: Machine, node: ir.Expr) -> Condition:
    if isinstance(node, ir.UnaryOp) and node.op == "not":
        return m.logic.negate(test(m, node.operand))
    if isinstance(node, ir.BoolOp):
        guard, left = m.guard, test(m, node.left)
        m.guard = m.logic.both(guard, left) if node.op == "and" else m.logic.unless(guard, left)
        right = FALSE if m.guard == FALSE else test(m, node.right)
        m.guard = guard
        return m.logic.both(left, right) if node.op == "and" else m.logic.either(left, right)
    return of(m, expressions.evaluate(m, node))


def of(m: Machine, value: Value) -> Condition:
    if value is None or isinstance(value, (int, float, str)):
        return TRUE if value else FALSE
    if isinstance(value, Choice):
        return m.where(value, lambda one: of(m, one))
    if isinstance(value, Unknown):
        return facts.is_true(m, value)
    if isinstance(value, Seq | Table):
        return of(m, containers.length(m, value))
    if isinstance(value, Tensor | Array | Parameter):
        return m.logic.fact(DATA)
    if isinstance(value, Api):
        return facts.is_true(m, unknown_for(m, value))
    if isinstance(value, Instance) and (CONTENTS in value.cells or (value.cls and not value.is_module)):
        sized = value.cls is None or classes.find(m, value.cls, "__len__") is not MISSING
        return m.logic.fact(OPAQUE) if sized else TRUE
    return TRUE


def unknown_for(m: Machine, api: Api) -> Unknown:
    """A library's attribute, when it is used as data."""
    unknown: Unknown | None = m.memo.get(api)
    if unknown is None:
        about_devices = api.name.startswith(("torch.cuda", "torch.backends", "torch.version.cuda"))
        unknown = m.memo[api] = Unknown("device" if about_devices else "opaque", api.name.rpartition(".")[2])
    return unknown


def as_value(m: Machine, when: Condition) -> Value:
    if when in (TRUE, FALSE):
        return when == TRUE
    return Choice(((when, True), (m.logic.negate(when), False)))


def compare(m: Machine, node: ir.Compare) -> Value:
    left, right, op = expressions.evaluate(m, node.left), expressions.evaluate(m, node.right), node.op
    if op in ("in", "not in"):
        when = _pairwise(m, left, right, _contains)
    elif op in ("is", "is not"):
        when = _pairwise(m, left, right, _same)
    elif _compares_elements(left, right) or _compares_elements(right, left):
        return operators.binary(m, op, left, right, node.left, node.right, m.site(node))
    elif op in ("==", "!="):
        when = _pairwise(m, left, right, _equal)
    else:
        when = _pairwise(m, left, right, lambda m, a, b: _ordered(m, op, a, b))
    return as_value(m, m.logic.negate(when) if op in ("not in", "is not", "!=") else when)


def _compares_elements(value: Value, other: Value) -> bool:
    if other is None or isinstance(other, str):
        return False
    return any(
        isinstance(one, Tensor | Parameter | Array) or (isinstance(one, Unknown) and tensors.surely(one))
        for _, one in alternatives(value)
    )


def _pairwise(m: Machine, left: Value, right: Value, relation: operators.Relation) -> Condition:
    if not isinstance(left, Choice) and not isinstance(right, Choice):
        return relation(m, left, right)
    return m.where(left, lambda a: m.where(right, lambda b: relation(m, a, b)))


def _same(m: Machine, a: Value, b: Value) -> Condition:
    if b is None or a is None:
        other = a if b is None else b
        if isinstance(other, Api) and not other.name.startswith("builtins."):
            return FALSE if other.name.count(".") < 2 else facts.is_none(m, unknown_for(m, other))
        return facts.is_none(m, other) if isinstance(other, Unknown) else int(other is None)
    if isinstance(a, Tensor | Parameter) and isinstance(b, Tensor | Parameter):
        return m.logic.fact(OPAQUE)
    return _equal(m, a, b)


def _equal(m: Machine, a: Value, b: Value) -> Condition:
    if a is b and not isinstance(a, Tensor):
        return TRUE
    if is_constant(a) and not is_constant(b):
        a, b = b, a
    if isinstance(a, DeviceValue) or isinstance(b, DeviceValue):
        return devices.equal(m, a, b)
    if b is None or isinstance(b, (int, float, str)):
        if isinstance(a, Api):
            a = unknown_for(m, a)
        if isinstance(a, Unknown):
            return facts.equals(m, a, b)
        return m.logic.fact(OPAQUE) if isinstance(a, Instance) and b is not None else int(a == b)
    if isinstance(a, Api | Class) and isinstance(b, Api | Class):
        return int(a == b)
    if isinstance(b, Unknown):
        a, b = b, a
    if any(isinstance(one, Unknown) and facts.in_first_pass(one) for one in (a, b)):
        return FALSE
    same = strings.computed_from(m, "==", (a, b))
    # Comparing shapes is how code finds out that a placeholder has yet to be replaced.
    is_shape = any(isinstance(one, Unknown) and one.role == "shape" for one in (a, b))
    counts = any(isinstance(one, Unknown) and one.source == "data" for one in (a, b))
    return facts.ask(m, same, "#holds", OPAQUE if is_shape else DATA if counts else None)


def _ordered(m: Machine, op: str, a: Value, b: Value) -> Condition:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return int(_ORDERINGS[op](a, b))
    if isinstance(a, int) and isinstance(b, Unknown):
        a, b, op = b, a, _MIRRORED[op]
    if isinstance(a, Unknown) and isinstance(b, int):
        above = facts.exceeds(m, a, b if op in (">", "<=") else b - 1)
        return above if op in (">", ">=") else m.logic.negate(above)
    if a is m.gpu_count or b is m.gpu_count:
        # Whatever number the code asks for, a machine with no GPU does not have enough.
        op, wanted = (op, b) if a is m.gpu_count else (_MIRRORED[op], a)
        question = strings.computed_from(m, "enough GPUs", (wanted, op in (">", "<=")))
        enough = m.logic.both(facts.has_gpu(m), facts.ask(m, question, "#holds", OPAQUE))
        return enough if op in (">", ">=") else m.logic.negate(enough)
    # Which of two numbers is larger says nothing about devices.
    return facts.ask(m, strings.computed_from(m, op, (a, b)), "#holds", DATA)


def _contains(m: Machine, item: Value, container: Value) -> Condition:
    if isinstance(item, str) and isinstance(container, str):
        return int(item in container)
    if isinstance(item, str) and (when := devices.mentions(m, container, item)) is not None:
        return when
    if isinstance(item, str) and "." in item:
        checkpoints.note_keys_seen(m, container)
    if isinstance(container, Seq) and container.contents[1]:
        found = FALSE
        for _, member in container.contents[0]:
            found = m.logic.either(found, _pairwise(m, item, member, _equal))
        return found
    if isinstance(container, Table) and is_constant(item) and (item in container.cells or REST not in container.cells):
        return m.where(m.read(container, item), lambda value: value is not MISSING)
    if isinstance(container, Seq | Table):
        return m.logic.fact(OPAQUE)
    return facts.is_true(m, strings.computed_from(m, "in", (item, container)))


def is_instance(m: Machine, value: Value, kinds: Value) -> Condition:
    if isinstance(kinds, Seq):
        found = FALSE
        for _, kind in kinds.contents[0]:
            found = m.logic.either(found, is_instance(m, value, kind))
        return found
    return _pairwise(m, value, kinds, _is_instance)


def _is_instance(m: Machine, value: Value, kind: Value) -> Condition:
    if isinstance(value, Unknown):
        return _unknown_is_instance(m, value, kind)
    if isinstance(value, Instance):
        return classes.is_instance(m, value, kind)
    if isinstance(kind, Class):
        derives = classes.lineage(m, kind).libraries and not is_constant(value)
        return m.logic.fact(OPAQUE) if derives else FALSE
    if not isinstance(kind, Api) or isinstance(value, Api):
        return m.logic.fact(OPAQUE)
    name = kind.name.rpartition(".")[2]
    if isinstance(value, Tensor | Parameter):
        if name.endswith("Tensor") and kind != TENSOR_TYPE:
            return m.logic.fact(SUSPECT)
        return int(name in ("Tensor", "Variable") or (name == "Parameter" and isinstance(value, Parameter)))
    if isinstance(value, Seq):
        return int(name.lower() == value.kind or name in _SEQUENCES)
    if isinstance(value, Table | StateDict):
        return m.logic.fact(OPAQUE) if name == "OrderedDict" else int(name in _MAPPINGS)
    if isinstance(value, DeviceValue):
        return m.logic.fact(SUSPECT) if name in ("device", "str") else FALSE
    if isinstance(value, Array):
        return int(name == "ndarray")
    if not is_constant(value) or (value is not None and not kind.name.startswith(("builtins.", "torch.", "numpy."))):
        return m.logic.fact(OPAQUE)
    return int(name in (base.__name__ for base in type(value).__mro__))


def _unknown_is_instance(m: Machine, value: Unknown, kind: Value) -> Condition:
    name = kind.name.rpartition(".")[2] if isinstance(kind, Api) else ""
    # A caller may give a number or a list for any tensor. An array, though, tends to come with others on the CPU.
    free = FREE if value.source in ("input", "setting") else None
    if kind == TENSOR_TYPE:
        if value.sure and value.role == "tensor":
            return TRUE
        if value.role in ("number", "shape"):
            return FALSE
        return m.logic.unless(facts.ask(m, value, "#is tensor", free), facts.is_none(m, value))
    if name.endswith("Tensor") or value.role == "device":
        return facts.ask(m, value, ("#is", kind), SUSPECT)
    when = m.logic.unless(
        facts.ask(m, value, ("#is", kind), free if name in _PYTHON_DATA else None), facts.is_none(m, value)
    )
    if name in _PYTHON_DATA or name in ("ndarray", "dict", "str", "Image"):
        return m.logic.unless(when, _unknown_is_instance(m, value, TENSOR_TYPE))
    return when
