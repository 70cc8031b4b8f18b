"""Read and write attributes."""

from __future__ import annotations

from collections.abc import Hashable

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes, escapes, imports
from devlint.static.interpreter.heap import CONTENTS, OPENED, Class, Function, Instance, Scope, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, model_of
from devlint.static.interpreter.values import MISSING, Api, Bound, Choice, Method, Package, Super, Value, alternatives

_CONTAINER_METHODS = frozenset(["append", "extend", "insert", "pop", "update", "keys", "values", "items"])


def load(m: Machine, owner: Value, name: str, node: ir.Expr | None) -> Value:
    if isinstance(owner, Instance):
        value = find(m, owner, name, node)
        return _absent(owner, name) if value is MISSING else value
    if (value := model_of(owner).attribute(m, name, node)) is not MISSING:
        return value
    if isinstance(owner, Api):
        return Api(f"{owner.name}.{name}")
    if isinstance(owner, Choice):
        return m.each(owner, lambda one: load(m, one, name, node))
    if isinstance(owner, Package):
        value = imports.member(m, owner, name)
        return named(m, owner, name) if value is MISSING else value
    if isinstance(owner, Super):
        return _of_super(m, owner, name, node)
    if name == "__name__" and isinstance(owner, (Class, Function)):
        return owner.node.name
    if isinstance(owner, Class):
        value = classes.find(m, owner, name)
        if isinstance(value, Function) and value.flavour == "class":
            return Bound(value, owner)
        return Method(owner, name) if value is MISSING else value
    if isinstance(owner, Function):
        return m.read(owner, name, Unknown())
    return Method(owner, name) if isinstance(owner, (Scope, str)) else Unknown()


def class_of(instance: Instance) -> Value:
    return instance.cls or (Api(instance.base) if instance.base else Unknown())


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
        return class_of(instance)
    if name == "__dict__":
        escapes.escape(m, instance, None)
        OPENED.set(m, instance, True)
        return Unknown()
    return instance.attribute(m, name, node)


def _absent(instance: Instance, name: str) -> Value:
    if CONTENTS in instance.cells and name in _CONTAINER_METHODS:
        return Method(instance, name)
    if name not in instance.derived:
        instance.derived[name] = Unknown("opaque", name)
        instance.derived[name].owner = instance
    return instance.derived[name]


def _of_super(m: Machine, proxy: Super, name: str, node: ir.Expr | None) -> Value:
    if isinstance(proxy.receiver, Instance):
        value = _of_class(m, proxy.receiver, name, node, proxy.after)
        if (
            name == "__init__"
            and not isinstance(value, Bound)
            and classes.is_past_library(m, proxy.receiver, proxy.after)
        ):
            return Api("builtins.object.__init__")
        return Method(proxy.receiver, name) if value is MISSING else value
    if isinstance(proxy.receiver, Class):
        value = classes.find(m, proxy.receiver, name, proxy.after)
        if isinstance(value, Function):
            return Bound(value, proxy.receiver)
    return Unknown()


def store(m: Machine, owner: Value, name: str, value: Value, site: Site, node: ir.Attribute | None = None) -> None:
    if isinstance(owner, Instance):
        declared = MISSING if owner.cls is None else classes.find(m, owner.cls, name)
        if isinstance(declared, Function) and declared.setter is not None:
            calls.invoke(m, Bound(declared.setter, owner), Call(site, [value]))
        elif (own := classes.method_of(m, owner, "__setattr__")) and m.domain.may_move(own.function.node.body):
            m.write(owner, name, Unknown(name=name))
        elif not owner.store(m, name, value, site, node):
            m.write(owner, name, value, Unknown() if owner.open else MISSING)
    elif model_of(owner).store(m, name, value, site, node):
        return
    elif isinstance(owner, Choice):
        m.each(owner, lambda one: store(m, one, name, m.narrow(value), site))
    elif isinstance(owner, Package):
        imports.store(m, owner, name, value)
    elif isinstance(owner, (Class, Function)):
        m.write(owner, name, value)


def forget(m: Machine, instance: Instance, name: str) -> None:
    """Code that was not followed may have set this attribute."""
    old = instance.cells.get(name)
    if isinstance(old, (Seq, Table)) and any(map(m.places, old.values())):
        escapes.escape(m, old, None)  # It may have set an item instead, of a container that others share.
    if not any(model_of(one).lasts() for _, one in alternatives(old)):
        m.write(instance, name, Unknown(name=name))


def delete(m: Machine, owner: Value, name: str) -> None:
    if isinstance(owner, Instance):
        m.write(owner, name, Unknown(name=name))


def named(m: Machine, owner: Hashable, name: str) -> Unknown:
    return m.once(("attribute", owner, name), lambda: Unknown(name=name))
