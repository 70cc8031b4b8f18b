"""Read and write attributes."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers, libraries
from devlint.knowledge.torch_api.names import canonical
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes, escapes, facts, imports, syntax
from devlint.static.interpreter.conditions import FALSE, OPAQUE, TRUE, Condition
from devlint.static.interpreter.heap import CONTENTS, Class, Function, Instance, Parameter, Scope, Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import (
    MISSING,
    SOME_TENSOR,
    Api,
    Array,
    Bound,
    Choice,
    DeviceValue,
    Method,
    Package,
    Super,
    Tensor,
    Value,
)
from devlint.static.models import library_calls, unknowns
from devlint.static.models.pytorch import (
    construction,
    devices,
    host,
    modules,
    optimizers,
    tensor_methods,
    tensors,
    wrappers,
)

_CONTAINER_METHODS = frozenset(["append", "extend", "insert", "pop", "update", "keys", "values", "items"])


def load(m: Machine, owner: Value, name: str, node: ir.Expr | None) -> Value:
    if isinstance(owner, Api):
        return of_api(m, owner, name)
    if isinstance(owner, Instance):
        value = find(m, owner, name, node)
        return _absent(m, owner, name, node) if value is MISSING else value
    if isinstance(owner, Unknown):
        return unknowns.attribute(m, owner, name)
    if isinstance(owner, Tensor | Parameter):
        return tensor_methods.attribute(m, owner, name, node)
    if isinstance(owner, Choice):
        if all(isinstance(one, Tensor) for _, one in owner.alternatives):
            return tensor_methods.attribute(m, owner, name, node)
        wrappers.note_read(m, owner, name, node)
        return m.each(owner, lambda one: load(m, one, name, node))
    if isinstance(owner, Package):
        value = imports.member(m, owner, name)
        return unknowns.named(m, owner, name) if value is MISSING else value
    if isinstance(owner, Super):
        return _of_super(m, owner, name, node)
    if isinstance(owner, Class):
        value = classes.find(m, owner, name)
        if isinstance(value, Function) and value.flavour == "class":
            return Bound(value, owner)
        return Method(owner, name) if value is MISSING else value
    if isinstance(owner, DeviceValue) and name in ("type", "index"):
        return devices.part(m, owner, name)
    if isinstance(owner, Array):
        return owner if name == "T" else Unknown("data", role="shape" if name == "shape" else "plain")
    if isinstance(owner, Seq) and name in ("values", "indices") and owner.kind == "tuple":
        return m.one_of(owner.contents[0])
    if isinstance(owner, Function):
        return m.read(owner, name, Unknown())
    return Method(owner, name) if isinstance(owner, Scope | str) else Unknown()


def of_api(m: Machine, owner: Api, name: str) -> Value:
    full = f"{owner.name}.{name}"
    if full == "os.environ":
        return host.environment(m)
    if full in libraries.OPTION_VALUES:
        option: Value = m.memo.setdefault(full, Unknown("option", name))
        return option
    if full == "typing.TYPE_CHECKING":
        return True
    return Api(canonical(full))


def find(m: Machine, instance: Instance, name: str, node: ir.Expr | None) -> Value:
    """An attribute that the instance is known to have, or MISSING."""
    value = m.read(instance, name)
    if isinstance(value, Choice) and any(one is MISSING for _, one in value.alternatives):
        inherited = _of_class(m, instance, name, node, None)
        pairs = [(when, inherited if one is MISSING else one) for when, one in value.alternatives]
        return m.merge([pair for pair in pairs if pair[1] is not MISSING])
    return _of_class(m, instance, name, node, None) if value is MISSING else value


def _of_class(m: Machine, instance: Instance, name: str, node: ir.Expr | None, after: Class | None) -> Value:
    value = MISSING if instance.cls is None else classes.find(m, instance.cls, name, after)
    if isinstance(value, Function):
        if value.flavour == "property":
            return calls.invoke(m, Bound(value, instance), Call(m.site(node) if node else instance.site, []))
        if value.flavour == "static":
            return value
        return Bound(value, instance.cls if value.flavour == "class" else instance)
    if value is not MISSING:
        return value
    if name == "__class__":
        return instance.cls or Api(instance.api)
    if name == "__dict__":
        escapes.escape(m, instance, None)
        instance.open = True
        return Unknown()
    if instance.is_module:
        return modules.attribute(m, instance, name)
    if instance.api.startswith("torch.optim."):
        return optimizers.attribute(m, instance, name)
    return library_calls.instance_attribute(m, instance, name) if instance.api else MISSING


def _absent(m: Machine, instance: Instance, name: str, node: ir.Expr | None) -> Value:
    if wrappers.kind_of(instance):
        return wrappers.absent(m, instance, name, node)
    if name == "module":
        wrappers.note_read(m, instance, name, node)
    if CONTENTS in instance.cells and name in _CONTAINER_METHODS:
        return Method(instance, name)
    value: Unknown | None = instance.derived.get(name)
    if value is None:
        value = instance.derived[name] = construction.part_of(instance, name) or Unknown("opaque", name)
        value.derived["#owner"] = instance
    return value


def _of_super(m: Machine, proxy: Super, name: str, node: ir.Expr | None) -> Value:
    if isinstance(proxy.receiver, Instance):
        value = _of_class(m, proxy.receiver, name, node, proxy.after)
        return Method(proxy.receiver, name) if value is MISSING else value
    if isinstance(proxy.receiver, Class):
        value = classes.find(m, proxy.receiver, name, proxy.after)
        if isinstance(value, Function):
            return Bound(value, proxy.receiver)
    return Unknown()


def has(m: Machine, owner: Value, name: str) -> Condition:
    """The condition for `hasattr`."""
    if isinstance(owner, Choice):
        return m.where(owner, lambda one: has(m, one, name))
    if isinstance(owner, Unknown):
        if name in ("to", "cuda", "cpu", "device") and owner.sure:
            return TRUE
        return TRUE if name in owner.cells else facts.ask(m, owner, ("#has", name))
    if isinstance(owner, Tensor | Parameter):
        return TRUE if tensor_methods.exists(name) else m.logic.fact(OPAQUE)
    if isinstance(owner, Instance):
        stored = m.where(m.read(owner, name), lambda value: value is not MISSING)
        declared = owner.cls is not None and classes.find(m, owner.cls, name) is not MISSING
        if stored == TRUE or declared or (owner.is_module and name in layers.MODULE_METHODS):
            return TRUE
        if name in ("_orig_mod", "module") or (wrappers.kind_of(owner) and not name.startswith("device")):
            return wrappers.has(m, owner, name, stored)
        if owner.open or owner.cls is None or m.entry.number or classes.method_of(m, owner, "__getattr__"):
            return m.logic.either(stored, facts.ask(m, unknowns.named(m, owner, name), "#exists"))
        return stored
    if isinstance(owner, Api | Package | Class):
        if isinstance(owner, Api) and owner.name in ("torch", "torch.backends") and name in ("mps", "accelerator"):
            return TRUE
        return facts.ask(m, unknowns.named(m, owner, name), "#exists")
    return FALSE if name in ("to", "cuda", "cpu", "device", "detach") else m.logic.fact(OPAQUE)


def store(m: Machine, owner: Value, name: str, value: Value, site: Site) -> None:
    if isinstance(owner, Instance):
        declared = MISSING if owner.cls is None else classes.find(m, owner.cls, name)
        if isinstance(declared, Function) and declared.setter is not None:
            calls.invoke(m, Bound(declared.setter, owner), Call(site, [value]))
        elif (own := classes.method_of(m, owner, "__setattr__")) and syntax.summarise(own.function.node.body).moves:
            m.write(owner, name, Unknown(name=name))
        elif owner.api == "#distribution":
            m.write(owner, "#sample", tensors.view(m, value) or SOME_TENSOR)
        elif owner.is_module:
            modules.store(m, owner, name, value, site)
        else:
            m.write(owner, name, value, Unknown() if owner.open else MISSING)
    elif isinstance(owner, Unknown):
        unknowns.store(m, owner, name, value, site)
    elif isinstance(owner, Parameter):
        tensor_methods.store_on_parameter(m, owner, name, value, site)
    elif isinstance(owner, Choice):
        m.each(owner, lambda one: store(m, one, name, m.narrow(value), site))
    elif isinstance(owner, Package):
        imports.store(m, owner, name, value)
    elif isinstance(owner, Class | Function):
        m.write(owner, name, value)


def forget(m: Machine, instance: Instance, name: str) -> None:
    """Code that was not followed may have set this attribute."""
    old = instance.cells.get(name, MISSING)
    # A model or optimizer that is assigned again is nearly always the same one, moved or wrapped.
    for _, one in alternatives(old):
        if (
            isinstance(one, Parameter)
            or getattr(one, "is_module", False)
            or getattr(one, "weights", None)
            or optimizers.is_one(one)
        ):
            return
    m.write(instance, name, Unknown(name=name))


def delete(m: Machine, owner: Value, name: str) -> None:
    if isinstance(owner, Instance):
        m.write(owner, name, Unknown(name=name))
