"""The conditions under which `isinstance` holds."""

from __future__ import annotations

from devlint.static.interpreter import classes, facts
from devlint.static.interpreter.conditions import FALSE, FREE, OPAQUE, SUSPECT, TRUE, Condition
from devlint.static.interpreter.heap import NUMBER, Class, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import CLASSES
from devlint.static.interpreter.values import Api, Value, is_constant
from devlint.static.models.pytorch import optimizers
from devlint.static.trace import roles
from devlint.static.trace.evidence import IS_TENSOR, about
from devlint.static.trace.values import Array, DeviceValue, Module, Parameter, StateDict, Tensor

TENSOR_TYPE = Api("torch.Tensor")
_PYTHON_DATA = ("int", "float", "Number", "list", "tuple")
_SEQUENCES = ("Sequence", "Iterable", "Collection", "Sized")
_MAPPINGS = ("dict", "Dict", "Mapping", "MutableMapping", "Iterable", "Collection")


def is_instance(m: Machine, value: Value, kinds: Value) -> Condition:
    if isinstance(kinds, Seq):
        found = FALSE
        for kind in kinds.values():
            found = m.logic.either(found, is_instance(m, value, kind))
        return found
    return m.where(value, lambda one: m.where(kinds, lambda kind: _is_instance(m, one, kind)))


def _is_instance(m: Machine, value: Value, kind: Value) -> Condition:
    if isinstance(value, Unknown):
        return _unknown_is_instance(m, value, kind)
    if isinstance(value, Instance):
        return _object_is_instance(m, value, kind)
    if isinstance(kind, Class):
        derives = classes.lineage(m, kind).libraries and not is_constant(value)
        return m.logic.fact(OPAQUE) if derives else FALSE
    if not isinstance(kind, Api) or isinstance(value, Api):
        return m.logic.fact(OPAQUE)
    name = kind.name.rpartition(".")[2]
    if isinstance(value, (Tensor, Parameter)):
        if name.endswith("Tensor") and kind != TENSOR_TYPE:
            return m.logic.fact(SUSPECT)
        return int(name in ("Tensor", "Variable") or (name == "Parameter" and isinstance(value, Parameter)))
    if isinstance(value, Seq):
        return int(name.lower() == value.kind or name in _SEQUENCES)
    if isinstance(value, (Table, StateDict)):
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
        if about(value).sure and value.role is roles.TENSOR:
            return TRUE
        if value.role in (NUMBER, roles.SHAPE):
            return FALSE
        return m.logic.unless(facts.ask(m, value, IS_TENSOR, free), facts.is_none(m, value))
    if name.endswith(("Tensor", "DataParallel")) or value.role is roles.DEVICE:
        return facts.ask(m, value, ("is a", kind), SUSPECT)
    when = m.logic.unless(
        facts.ask(m, value, ("is a", kind), free if name in _PYTHON_DATA else None), facts.is_none(m, value)
    )
    if name in _PYTHON_DATA or name in ("ndarray", "dict", "str", "Image"):
        return m.logic.unless(when, _unknown_is_instance(m, value, TENSOR_TYPE))
    return when


def _object_is_instance(m: Machine, instance: Instance, kind: Value) -> Condition:
    found = classes.lineage(m, instance.cls) if instance.cls is not None else None
    if isinstance(kind, Class):
        if found is not None and kind in found.order:
            return TRUE
        # The instance on which a class is checked may be of any subclass.
        may_derive = instance.cls is not None and instance.cls in classes.lineage(m, kind).order and m.entry
        return m.logic.fact(OPAQUE) if may_derive or instance.open else FALSE
    if not isinstance(kind, Api):
        return m.logic.fact(OPAQUE)
    if kind.name == instance.base or (found is not None and kind.name in found.libraries):
        return TRUE
    if kind.name.endswith(".OptimizedModule"):
        return int(instance.base.endswith(".OptimizedModule"))
    if kind.name == "torch.nn.Module":
        return int(isinstance(instance, Module))
    if kind.name == "torch.optim.Optimizer":
        return int(isinstance(instance, optimizers.Optimizer))
    if isinstance(instance, optimizers.StateView):
        return int(kind.name.endswith(("dict", "Mapping")))
    definite = kind.name in CLASSES or kind.name == "torch.Tensor" or kind.name.startswith("builtins.")
    wraps = kind.name.endswith("DataParallel")
    definite = definite or (wraps and instance.base.endswith("DataParallel"))
    return FALSE if definite and (wraps or not instance.open) else m.logic.fact(OPAQUE)
