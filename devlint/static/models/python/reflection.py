"""The built-in functions that ask about types and reach attributes by name."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers
from devlint.static.interpreter import attributes, classes, escapes, facts, truth
from devlint.static.interpreter.conditions import FALSE, OPAQUE, TRUE, Condition
from devlint.static.interpreter.heap import Class, Frame, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Api, Choice, Package, Super, Value
from devlint.static.models.pytorch import kinds, modules, tensor_methods, wrappers
from devlint.static.trace.evidence import about
from devlint.static.trace.values import Module, Parameter, Tensor

# What stands for any member of these packages.
_ANY_MEMBER = {"torch.optim": "torch.optim.Optimizer", "torchvision.models": "torchvision.models.any"}


@models("builtins.isinstance")
def _isinstance(m: Machine, call: Call) -> Value:
    return truth.as_value(m, kinds.is_instance(m, call.get(0), call.get(1)))


@models("torch.is_tensor")
def _is_tensor(m: Machine, call: Call) -> Value:
    return truth.as_value(m, kinds.is_instance(m, call.get(0), kinds.TENSOR_TYPE))


@models("builtins.type")
def _type(m: Machine, call: Call) -> Value:
    def type_of(value: Value) -> Value:
        if isinstance(value, Instance):
            return attributes.class_of(value)
        if isinstance(value, Tensor):
            return kinds.TENSOR_TYPE
        if isinstance(value, Seq) and value.kind in ("list", "tuple"):
            return Api(f"builtins.{value.kind}")
        if isinstance(value, Table):
            return Api("builtins.dict")
        if not isinstance(value, Unknown):
            return Unknown()
        about(facts.derive(value, type)).type_of = value
        return facts.derive(value, type)

    return m.map(call.get(0), type_of)


@models("builtins.hasattr")
def _hasattr(m: Machine, call: Call) -> Value:
    name = call.get(1)
    return truth.as_value(m, _has(m, call.get(0), name)) if isinstance(name, str) else Unknown()


@models("builtins.getattr")
def _getattr(m: Machine, call: Call) -> Value:
    owner, name = call.get(0), call.get(1)
    if not isinstance(name, str):
        if isinstance(owner, Api) and owner.name in _ANY_MEMBER:
            return Api(_ANY_MEMBER[owner.name])
        if isinstance(owner, Module) and (unnamed := modules.unnamed(m, owner)) is not None:
            return unnamed
        if isinstance(owner, Instance) and owner.cls is not None and m.domain.may_move(owner.cls.node.body):
            escapes.escape(m, owner, call.site)
        escapes.escape_attributes(m, owner)
        return Unknown()
    if len(call.args) < 3 or (isinstance(owner, Unknown) and owner.source == "option"):
        return attributes.load(m, owner, name, None)
    present = _has(m, owner, name)
    value = m.branch(present, lambda: attributes.load(m, m.narrow(owner), name, None))
    return m.narrow(m.choose(present, value, call.args[2]))


@models("builtins.setattr")
def _setattr(m: Machine, call: Call) -> Value:
    owner, name, value = call.get(0), call.get(1), call.get(2)
    if isinstance(name, str):
        attributes.store(m, owner, name, value, call.site)
        return None
    if isinstance(owner, Module) and isinstance(value, Module):
        modules.register_unnamed(m, owner, value, call.site)
        return None
    escapes.escape_attributes(m, owner)
    escapes.escape(m, owner if isinstance(value, (Parameter, Unknown)) else value, None)
    return None


@models("builtins.delattr")
def _delattr(m: Machine, call: Call) -> Value:
    if isinstance(name := call.get(1), str):
        attributes.delete(m, call.get(0), name)
    return None


@models("builtins.vars")
def _vars(m: Machine, call: Call) -> Value:
    escapes.escape(m, owner := call.get(0), None)
    escapes.escape_attributes(m, owner)
    return owner if isinstance(owner, Unknown) and owner.source == "option" else Unknown()


@models("builtins.super")
def _super(m: Machine, call: Call) -> Value:
    if len(call.args) == 2 and isinstance(call.args[0], Class):
        return Super(call.args[0], call.args[1])
    frame: Frame | None = m.frame
    while frame is not None and (frame.function is None or frame.function.owner is None):
        frame = frame.parent
    if frame is None or frame.function is None or frame.function.owner is None:
        return Unknown()
    return Super(frame.function.owner, frame.receiver)


def _has(m: Machine, owner: Value, name: str) -> Condition:
    """The condition for `hasattr`."""
    if isinstance(owner, Choice):
        return m.where(owner, lambda one: _has(m, one, name))
    if isinstance(owner, Unknown):
        if name in ("to", "cuda", "cpu", "device") and about(owner).sure:
            return TRUE
        return TRUE if name in owner.cells else facts.ask(m, owner, ("has", name))
    if isinstance(owner, (Tensor, Parameter)):
        return TRUE if tensor_methods.exists(name) else m.logic.fact(OPAQUE)
    if isinstance(owner, Instance):
        stored = m.where(m.read(owner, name), lambda value: value is not MISSING)
        declared = owner.cls is not None and classes.find(m, owner.cls, name) is not MISSING
        if stored == TRUE or declared or (isinstance(owner, Module) and name in layers.MODULE_METHODS):
            return TRUE
        if name in ("_orig_mod", "module") or (wrappers.kind_of(owner) and not name.startswith("device")):
            if owner.base == wrappers.COMPILED:
                return _has(m, wrappers.inner(m, owner), name)
            return stored if isinstance(owner, Module) else m.logic.either(stored, m.logic.fact(OPAQUE))
        if owner.open or owner.cls is None or m.entry or classes.method_of(m, owner, "__getattr__"):
            return m.logic.either(stored, facts.ask(m, attributes.named(m, owner, name), "exists"))
        return stored
    if isinstance(owner, (Api, Package, Class)):
        if isinstance(owner, Api) and owner.name in ("torch", "torch.backends") and name in ("mps", "accelerator"):
            return TRUE
        return facts.ask(m, attributes.named(m, owner, name), "exists")
    return FALSE if name in ("to", "cuda", "cpu", "device", "detach") else m.logic.fact(OPAQUE)
