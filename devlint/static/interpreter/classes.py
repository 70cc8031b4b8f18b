"""Define functions and classes, resolve methods, and build instances."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.interpreter import attributes, calls, expressions, imports, names, statements, syntax
from devlint.static.interpreter.conditions import FALSE, OPAQUE, TRUE, Condition
from devlint.static.interpreter.heap import CONTENTS, Class, Frame, Function, Instance, Lineage, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Api, Bound, Choice, Value
from devlint.static.models.pytorch import construction

PART = "#part"  # On a submodule of the class under check.
_OPAQUE_DECORATORS = frozenset(["contextmanager", "asynccontextmanager", "singledispatch", "jit", "remote"])


def define_function(m: Machine, node: ir.FunctionDef) -> None:
    frame = m.frame
    # A method's names resolve past the class body.
    function = Function(node, frame.parent if frame.defining and frame.parent else frame)
    function.owner = frame.defining
    for decorator in node.decorators:
        name = syntax.last_name(decorator)
        if isinstance(decorator, ir.Call) and (decorator.args or decorator.keywords):
            statements.skip(m, (decorator,))
        if name == "overload":
            return
        if name in ("setter", "deleter") and isinstance(getter := frame.cells.get(node.name), Function):
            if name == "setter":
                getter.setter = function
            return
        if name in ("property", "cached_property", "abstractproperty"):
            function.flavour = "property"
        elif name == "staticmethod":
            function.flavour = "static"
        elif name == "classmethod":
            function.flavour = "class"
        elif name == "contextmanager" and _changes_nothing(node):
            continue  # It is run in one piece, as any generator is.
        elif name in _OPAQUE_DECORATORS:
            function.flavour = "opaque"
        elif name in ("no_grad", "inference_mode"):
            function.no_grad = True
        else:
            function.decorated = True
    if frame.unit is m.checked:
        # Evaluated now, since a default can touch CUDA at import time.
        for param in node.params:
            if isinstance(param.default, ir.Call):
                calls.default_of(m, function, param)
        if frame.defining is None:
            m.definitions.append(function)
    names.bind(m, node.name, function)


def _changes_nothing(node: ir.FunctionDef) -> bool:
    summary = syntax.summarise(node.body)
    return not (summary.moves or summary.attributes or node.global_names or "setattr" in summary.calls)


def decorators_of(m: Machine, function: Function) -> list[Value]:
    """What its decorators are, without calling them."""
    outer, m.frame = m.frame, function.closure
    found = []
    for decorator in function.node.decorators:
        reference = decorator.func if isinstance(decorator, ir.Call) else decorator
        if syntax.dotted(reference):
            found.append(expressions.evaluate(m, reference))
    m.frame = outer
    return found


def define_class(m: Machine, node: ir.ClassDef) -> None:
    outer = m.frame
    cls = Class(node, outer)
    cls.record = any(syntax.last_name(decorator) in ("dataclass", "define") for decorator in node.decorators) or any(
        syntax.last_name(base) == "NamedTuple" for base in node.bases
    )
    m.frame = Frame(m.guard, outer.unit, outer.parent if outer.defining else outer)
    m.frame.defining = cls
    guard, mark = m.guard, len(m.trail)
    statements.run(m, node.body)
    cls.cells = dict(m.frame.cells)
    del m.trail[mark:]
    m.frame, m.guard = outer, guard
    if outer.unit is m.checked:
        m.definitions.append(cls)
    names.bind(m, node.name, cls)


def lineage(m: Machine, cls: Class) -> Lineage:
    if cls.lineage is not None:
        return cls.lineage
    found = cls.lineage = Lineage([cls], [], True)  # Set first, so that a cycle of bases ends.
    outer, guard = m.frame, m.guard
    m.frame, m.guard = cls.frame, TRUE
    bases = [expressions.evaluate(m, base.value if isinstance(base, ir.Subscript) else base) for base in cls.node.bases]
    m.frame, m.guard = outer, guard
    for base in bases:
        base = next((one for _, one in alternatives(base) if isinstance(one, Class | Api)), None)
        if isinstance(base, Class) and base is not cls:
            inherited = lineage(m, base)
            # Keeping each class's last place gives Python's order for all but unusual hierarchies.
            found.order = [one for one in found.order if one not in inherited.order] + inherited.order
            found.libraries += [name for name in inherited.libraries if name not in found.libraries]
            found.complete = found.complete and inherited.complete
        elif isinstance(base, Api) and base.name in libraries.NEUTRAL_BASES:
            continue
        elif isinstance(base, Api):
            found.libraries.append(base.name)
            found.complete = found.complete and construction.is_modelled(base.name)
        else:
            found.libraries.append("")
            found.complete = False
    return found


def find(m: Machine, cls: Class, name: str, after: Class | None = None) -> Value:
    """A class attribute, from the first class in resolution order (past `after`) that has it."""
    order = lineage(m, cls).order
    if after is not None and after in order:
        order = order[order.index(after) + 1 :]
    for ancestor in order:
        value: Value = ancestor.cells.get(name, MISSING)
        if value is not MISSING:
            return m.narrow(value) if isinstance(value, Choice) else imports.resolve(m, value)
    return MISSING


def method_of(m: Machine, instance: Instance, name: str) -> Bound | None:
    """The project's own definition of a method, if there is one."""
    function = MISSING if instance.cls is None else find(m, instance.cls, name)
    return Bound(function, instance) if isinstance(function, Function) else None


def methods(m: Machine, cls: Class) -> list[Function]:
    return [
        function
        for ancestor in lineage(m, cls).order
        for member in ancestor.cells.values()
        if isinstance(member, Function)
        for function in (member, member.setter)
        if function is not None
    ]


def is_module(m: Machine, cls: Class) -> bool:
    found = lineage(m, cls)
    if any(construction.is_module_class(name) for name in found.libraries):
        return True
    # A base that cannot be read, under a `forward`, is a module of some framework.
    return not found.complete and isinstance(find(m, cls, "forward"), Function)


def allocate(m: Machine, cls: Class, call: Call) -> Instance:
    found = lineage(m, cls)
    api = next((name for name in found.libraries if construction.is_modelled(name)), "")
    instance = Instance(m.guard, cls, api, call.site)
    instance.is_module = is_module(m, cls)
    instance.open = not found.complete
    return instance


def instantiate(m: Machine, cls: Class, call: Call) -> Value:
    if is_module(m, cls) and not calls.worth_building(m, cls):
        return construction.unread_module(m, cls, call)
    if find(m, cls, "__new__") is not MISSING:
        return calls.unfollowed(m, call)
    instance = allocate(m, cls, call)
    if instance.is_module and m.constructing:
        instance.derived[PART] = True
    outer, m.building = m.building, m.building or (call.site if instance.is_module else None)
    initialise(m, instance, call)
    m.building = outer
    return instance


def initialise(m: Machine, instance: Instance, call: Call) -> None:
    assert instance.cls is not None
    constructor = method_of(m, instance, "__init__")
    if instance.cls.record and "__init__" not in instance.cls.cells:
        _fill_fields(m, instance, instance.cls, call)
    elif constructor is not None:
        calls.invoke(m, constructor, call)
    else:
        construction.initialise(m, instance, call)


def _fill_fields(m: Machine, instance: Instance, cls: Class, call: Call) -> None:
    fields = list(dict.fromkeys(name for ancestor in reversed(lineage(m, cls).order) for name in ancestor.fields))
    for position, name in enumerate(fields):
        value = call.get(position, name, default=MISSING)
        if value is MISSING and (call.open_args or call.open_keywords or find(m, cls, name) is MISSING):
            value = Unknown("setting", name)
        if value is not MISSING:
            attributes.store(m, instance, name, value, call.site)
    if any(syntax.last_name(base) == "NamedTuple" for base in cls.node.bases):
        instance.cells[CONTENTS] = m.seq([attributes.load(m, instance, name, None) for name in fields], "tuple")
    if (finish := method_of(m, instance, "__post_init__")) is not None:
        calls.invoke(m, finish, Call(call.site, []))


def is_instance(m: Machine, instance: Instance, kind: Value) -> Condition:
    found = lineage(m, instance.cls) if instance.cls is not None else None
    if isinstance(kind, Class):
        if found is not None and kind in found.order:
            return TRUE
        # The instance on which a class is checked may be of any subclass.
        may_derive = instance.cls is not None and instance.cls in lineage(m, kind).order and m.entry.number
        return m.logic.fact(OPAQUE) if may_derive or instance.open else FALSE
    if not isinstance(kind, Api):
        return m.logic.fact(OPAQUE)
    if kind.name == instance.api or (found is not None and kind.name in found.libraries):
        return TRUE
    if kind.name.endswith(".OptimizedModule"):
        return int(instance.api.endswith(".OptimizedModule"))
    if kind.name == "torch.nn.Module":
        return int(instance.is_module)
    if kind.name == "torch.optim.Optimizer":
        return int(instance.api.startswith("torch.optim."))
    if instance.api in ("#state", "#slots"):
        return int(kind.name.endswith(("dict", "Mapping")))
    definite = construction.is_modelled(kind.name) or kind.name == "torch.Tensor" or kind.name.startswith("builtins.")
    wraps = kind.name.endswith("DataParallel")
    definite = definite or (wraps and instance.api.endswith("DataParallel"))
    return FALSE if definite and (wraps or not instance.open) else m.logic.fact(OPAQUE)
