"""Define functions and classes, resolve methods, and build instances."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, expressions, imports, names, registries, statements, syntax
from devlint.static.interpreter.heap import CONTENTS, Class, Frame, Function, Instance, Lineage, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import CLASSES, Call
from devlint.static.interpreter.values import MISSING, Api, Bound, Choice, Imported, Package, Value, alternatives

_OPAQUE_DECORATORS = frozenset(["contextmanager", "asynccontextmanager", "singledispatch", "jit", "remote"])


def define_function(m: Machine, node: ir.FunctionDef) -> None:
    frame = m.frame
    # A method's names resolve past the class body.
    function = Function(node, frame.parent if frame.defining and frame.parent else frame)
    function.owner = frame.defining
    for decorator in node.decorators:
        meaning = names.referent(m, decorator, frame)
        name = names.library_name(meaning)
        if isinstance(decorator, ir.Call) and (decorator.args or decorator.keywords):
            statements.skip(m, (decorator,))
        if name == "overload":
            return
        part = decorator.attr if isinstance(decorator, ir.Attribute) else ""
        if part in ("setter", "deleter") and isinstance(getter := frame.cells.get(node.name), Function):
            if part == "setter":
                getter.setter = function
            return
        if name in ("property", "cached_property", "abstractproperty") or _is_descriptor(m, meaning):
            function.flavour = "property"
        elif name == "staticmethod":
            function.flavour = "static"
        elif name == "classmethod":
            function.flavour = "class"
        elif name == "contextmanager" and _changes_nothing(m, node):
            continue  # It is run in one piece, as any generator is.
        elif name in _OPAQUE_DECORATORS:
            function.flavour = "opaque"
        else:
            function.decorators += (meaning,)
    fix_defaults(m, function)
    if frame.unit is m.checked and frame.defining is None:
        m.program.definitions.append(function)
    names.bind(m, node.name, function)
    registries.register(m, function)


def fix_defaults(m: Machine, function: Function) -> None:
    """Evaluate defaults now, as Python does. An imported one waits, which spares reading its file."""
    if m.frame.unit.lazy and m.frame.function is None:
        return
    for param in function.node.params:
        if param.default is not None and not isinstance(param.default, ir.Const) and _may_change(m, param.default):
            function.cells[param.id] = expressions.evaluate(m, param.default)


def _may_change(m: Machine, node: ir.Expr) -> bool:
    root = syntax.dotted(node).partition(".")[0]
    return not isinstance(m.frame.cells.get(root, m.frame.unit.cells.get(root)), (Imported, Package, Api))


def _is_descriptor(m: Machine, decorator: Value) -> bool:
    if not isinstance(decorator, Class) or find(m, decorator, "__call__") is not MISSING:
        return False
    return "builtins.property" in lineage(m, decorator).libraries or find(m, decorator, "__get__") is not MISSING


def _changes_nothing(m: Machine, node: ir.FunctionDef) -> bool:
    summary = syntax.summarise(node.body)
    return not (m.domain.may_move(node.body) or summary.attributes or node.global_names or "setattr" in summary.calls)


def define_class(m: Machine, node: ir.ClassDef) -> None:
    outer = m.frame
    cls = Class(node, outer)
    m.frame = Frame(m.guard, outer.unit, outer.parent if outer.defining else outer)
    m.frame.defining = cls
    guard, mark = m.guard, len(m.trail)
    statements.run(m, node.body)
    cls.cells = dict(m.frame.cells)
    del m.trail[mark:]
    m.frame, m.guard = outer, guard
    if outer.unit is m.checked:
        m.program.definitions.append(cls)
    names.bind(m, node.name, cls)
    registries.register(m, cls)


def lineage(m: Machine, cls: Class) -> Lineage:
    if cls.lineage is not None:
        return cls.lineage
    found = cls.lineage = Lineage(cls)  # Set first, so that a cycle of bases ends.
    written = [base.value if isinstance(base, ir.Subscript) else base for base in cls.node.bases]
    bases = [expressions.evaluate_in(m, cls.frame, base) for base in written]
    decorators = {names.library_name(names.referent(m, one, cls.frame)) for one in cls.node.decorators}
    if "NamedTuple" in map(names.library_name, bases):
        found.record = "tuple"
    elif decorators & {"dataclass", "define"}:
        found.record = "dataclass"
    for base in bases:
        base = next((one for _, one in alternatives(base) if isinstance(one, (Class, Api))), None)
        inherited: list[Class | str] = [""]
        if isinstance(base, Class) and base is not cls:
            inherited = lineage(m, base).resolution
        elif isinstance(base, Api) and base.name in m.domain.neutral_bases:
            continue
        elif isinstance(base, Api):
            inherited = [base.name, *CLASSES.get(base.name, Instance).ancestors_of(base.name)]
        # Keeping each class's last place gives Python's order for all but unusual hierarchies.
        found.resolution = [one for one in found.resolution if one not in inherited] + inherited
    found.order = [one for one in found.resolution if isinstance(one, Class)]
    found.libraries = [one for one in found.resolution if isinstance(one, str)]
    found.complete = all(name in CLASSES for name in found.libraries)
    return found


def find(m: Machine, cls: Class, name: str, after: Class | str | None = None) -> Value:
    """A class attribute, from the first class in resolution order (past `after`) that has it."""
    order = lineage(m, cls).resolution
    if after is not None and after in order:
        order = order[order.index(after) + 1 :]
    for ancestor in order:
        if isinstance(ancestor, str):
            if ancestor is not order[-1] and CLASSES.get(ancestor, Instance).defines(ancestor, name):
                break
            continue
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


def allocate(m: Machine, cls: Class, site: Site, kind: type[Instance] = Instance) -> Instance:
    """A blank instance, with the model of the first library base that has one of this kind."""
    found = lineage(m, cls)
    base = next((name for name in found.libraries if name in CLASSES and issubclass(CLASSES[name], kind)), "")
    instance = CLASSES.get(base, kind)(m.guard, site, base, cls)
    instance.incomplete = not found.complete
    return instance


def instantiate(m: Machine, cls: Class, call: Call, kind: type[Instance] = Instance) -> Value:
    if find(m, cls, "__new__") is not MISSING:
        return calls.unfollowed(m, call)
    instance = allocate(m, cls, call.site, kind)
    instance.is_part = m.constructing and kind is not Instance
    initialise(m, instance, call)
    return instance


def initialise(m: Machine, instance: Instance, call: Call) -> None:
    assert instance.cls is not None
    constructor = method_of(m, instance, "__init__")
    if lineage(m, instance.cls).record and "__init__" not in instance.cls.cells:
        _fill_fields(m, instance, instance.cls, call)
    elif constructor is not None:
        calls.invoke(m, constructor, call)
    else:
        calls.call_modelled(m, instance, "__init__", call)


def initialise_later_bases(m: Machine, instance: Instance, site: Site) -> None:
    """A library's constructor starts with `super().__init__()`, which leads to the next base of the project's class."""
    if instance.cls is not None and instance.ancestors_of(instance.base):
        following = find(m, instance.cls, "__init__", instance.base)
        if isinstance(following, Function):
            calls.invoke(m, Bound(following, instance), Call(site, []))


def is_past_library(m: Machine, instance: Instance, cls: Class) -> bool:
    """Whether `super()` in this class leads away from the instance's modelled base."""
    order = [] if instance.cls is None else lineage(m, instance.cls).resolution
    has_both = cls in order and instance.defines(instance.base, "__init__") and instance.base in order
    return has_both and order.index(instance.base) < order.index(cls)


def _fill_fields(m: Machine, instance: Instance, cls: Class, call: Call) -> None:
    fields = list(dict.fromkeys(name for ancestor in reversed(lineage(m, cls).order) for name in ancestor.fields))
    for position, name in enumerate(fields):
        value = call.get(position, name, default=MISSING)
        if value is MISSING and (call.open_args or call.open_keywords or find(m, cls, name) is MISSING):
            value = Unknown("setting", name)
        if value is not MISSING:
            attributes.store(m, instance, name, value, call.site)
    if lineage(m, cls).record == "tuple":
        instance.cells[CONTENTS] = m.seq([attributes.load(m, instance, name, None) for name in fields], "tuple")
    if (finish := method_of(m, instance, "__post_init__")) is not None:
        calls.invoke(m, finish, Call(call.site, []))
