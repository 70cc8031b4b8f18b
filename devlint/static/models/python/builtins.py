"""Models of Python's built-in functions, and of the standard library's helpers for containers and functions."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.interpreter import (
    attributes,
    calls,
    collections,
    containers,
    escapes,
    facts,
    operators,
    strings,
    syntax,
    truth,
)
from devlint.static.interpreter.conditions import FALSE, TRUE
from devlint.static.interpreter.heap import CONTENTS, REST, Class, Frame, Instance, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import (
    MISSING,
    Api,
    DeviceValue,
    Partial,
    StateDict,
    Super,
    Tensor,
    Value,
    is_constant,
)
from devlint.static.models import unknowns
from devlint.static.models.pytorch import copies, modules, tensors

_MAX_COUNTED_RANGE = 2
# What stands for any member of these packages.
_ANY_MEMBER = {"torch.optim": "torch.optim.Optimizer", "torchvision.models": "torchvision.models.any"}


@models("builtins.len")
def _len(m: Machine, call: Call) -> Value:
    return containers.length(m, call.get(0))


@models("builtins.range", "tqdm.trange")
def _range(m: Machine, call: Call) -> Value:
    if len(call.args) == 1 and isinstance(count := call.args[0], int) and count <= _MAX_COUNTED_RANGE:
        return m.seq(range(count), "range")
    any_at_all = facts.has_gpu(m) if call.get(0) is m.gpu_count else TRUE
    return Seq(m.guard, "range", ((any_at_all, facts.counter(len(call.args) == 1)),), False)


@models("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter", prefix="builtins.")
@models("collections.deque")
def _collect(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    kind = name if name in ("tuple", "set") else "list"
    if not call.args:
        return Seq(m.guard, kind, (), name != "deque")
    if isinstance(source := call.args[0], Unknown) and source.role in ("shape", "plain"):
        return source
    entries, exact = containers.elements(m, source, call.site)
    ordered = name in ("list", "tuple", "reversed")
    return Seq(m.guard, kind, entries[::-1] if name == "reversed" else entries, exact and ordered)


@models("builtins.filter")
def _filter(m: Machine, call: Call) -> Value:
    return Seq(m.guard, "list", containers.elements(m, call.get(1), call.site)[0], False)


@models("itertools.chain")
def _chain(m: Machine, call: Call) -> Value:
    found = [entry for part in call.args for entry in containers.elements(m, part, call.site)[0]]
    return Seq(m.guard, "list", containers.distinct(m, found), False) if not call.open_args else Unknown()


@models(*libraries.PASS_THROUGH)
def _same_elements(m: Machine, call: Call) -> Value:
    if not call.has(0, "iterable"):
        return Unknown()
    return Seq(m.guard, "list", containers.elements(m, call.get(0, "iterable"), call.site)[0], False)


@models("builtins.enumerate")
def _enumerate(m: Machine, call: Call) -> Value:
    entries, exact = containers.elements(m, call.get(0, "iterable"), call.site)
    counted = exact and not call.has(1, "start")
    pairs = tuple(
        (when, m.seq([at if counted else facts.counter(not call.has(1, "start")), value], "tuple"))
        for at, (when, value) in enumerate(entries)
    )
    return Seq(m.guard, "list", pairs, exact)


@models("builtins.zip")
def _zip(m: Machine, call: Call) -> Value:
    if isinstance(rows := call.spread_args, Seq) and not call.args and len(rows.contents[0]) == 1:
        fields, counted = containers.elements(m, rows.contents[0][0][1], call.site)
        return m.seq([m.seq([field], "tuple", exact=False) for _, field in fields], exact=counted)
    if call.open_args or not call.args:
        return Unknown()
    columns = [containers.elements(m, value, call.site) for value in call.args]
    exact = all(counted for _, counted in columns)
    if exact or len({len(entries) for entries, _ in columns}) == 1:
        zipped = []
        for row in zip(*(entries for entries, _ in columns), strict=False):
            present = TRUE
            for when, _ in row:
                present = m.logic.both(present, when)
            zipped.append((present, m.seq([value for _, value in row], "tuple")))
        return Seq(m.guard, "list", tuple(zipped), exact)
    return m.seq([m.seq([m.one_of(entries) for entries, _ in columns], "tuple")], exact=False)


@models("builtins.map")
def _map(m: Machine, call: Call) -> Value:
    if len(call.args) != 2:
        return calls.unfollowed(m, call)
    entries, exact = containers.elements(m, call.args[1], call.site)
    mapped = tuple((when, calls.invoke(m, call.args[0], Call(call.site, [value]))) for when, value in entries)
    return Seq(m.guard, "list", mapped, exact)


@models("builtins.next")
def _next(m: Machine, call: Call) -> Value:
    entries, _ = containers.elements(m, call.get(0), call.site)
    return m.narrow(entries[0][1]) if entries and m.certain(entries[0][0]) else m.one_of(entries)


@models("builtins.sum")
def _sum(m: Machine, call: Call) -> Value:
    total = call.get(1, "start", default=0)
    for _, value in containers.elements(m, call.get(0), call.site)[0]:
        total = operators.binary(m, "+", total, m.narrow(value), None, None, call.site)
    return Unknown("data", role="number") if is_constant(total) else total


@models("builtins.max", "builtins.min")
def _extreme(m: Machine, call: Call) -> Value:
    if len(call.args) > 1 and all(isinstance(value, int | float) for value in call.args):
        return (max if call.name.endswith("max") else min)(call.args)  # type: ignore[type-var]
    return strings.computed_from(m, call.name, call.args)


@models("builtins.abs")
def _abs(m: Machine, call: Call) -> Value:
    return operators.unary(m, "~", call.get(0))


@models("builtins.int", "builtins.float", "builtins.round")
def _number(m: Machine, call: Call) -> Value:
    def convert(value: Value) -> Value:
        if isinstance(value, str) and call.name == "builtins.int" and value.isdecimal() and len(value) < 10:
            return int(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, Unknown) and value.source in ("option", "rank"):
            facts.learn(value, "number")
            return value
        if isinstance(value, Tensor):
            tensors.note_read(m, value, call.site)
        if isinstance(value, Unknown) and value.source != "input":
            return facts.derive(value, call.name, role="number")
        return Unknown("data", role="number")

    return m.map(call.get(0), convert)


@models("builtins.bool")
def _bool(m: Machine, call: Call) -> Value:
    return truth.as_value(m, truth.of(m, call.get(0)))


@models("builtins.str")
def _str(m: Machine, call: Call) -> Value:
    return m.map(call.get(0, default=""), lambda value: strings.join(m, [value]))


@models("builtins.print")
def _print(m: Machine, call: Call) -> Value:
    for value in call.args:
        tensors.note_read(m, value, call.site)
    return None


@models("builtins.dict", "collections.OrderedDict", "collections.defaultdict")
def _dict(m: Machine, call: Call) -> Value:
    if isinstance(source := call.get(0), Unknown | StateDict) and not call.keywords:
        return source
    table = Table(m.guard)
    if call.name.endswith("defaultdict"):
        table.cells[REST], table.factory = calls.invoke(m, source, Call(call.site, [])), source
    else:
        collections.fill(m, table, call)
    return table


@models("types.SimpleNamespace", "argparse.Namespace")
def _namespace(m: Machine, call: Call) -> Value:
    if isinstance(call.spread, Unknown) and not call.keywords:
        return call.spread
    namespace = Unknown("option")
    namespace.cells.update(call.keywords.items())
    return namespace


@models("builtins.isinstance")
def _isinstance(m: Machine, call: Call) -> Value:
    return truth.as_value(m, truth.is_instance(m, call.get(0), call.get(1)))


@models("torch.is_tensor")
def _is_tensor(m: Machine, call: Call) -> Value:
    return truth.as_value(m, truth.is_instance(m, call.get(0), truth.TENSOR_TYPE))


@models("builtins.type")
def _type(m: Machine, call: Call) -> Value:
    def type_of(value: Value) -> Value:
        if isinstance(value, Instance):
            return value.cls or Api(value.api)
        if isinstance(value, Tensor):
            return truth.TENSOR_TYPE
        if isinstance(value, Seq) and value.kind in ("list", "tuple"):
            return Api(f"builtins.{value.kind}")
        if isinstance(value, Table):
            return Api("builtins.dict")
        return facts.derive(value, "#type") if isinstance(value, Unknown) else Unknown()

    return m.map(call.get(0), type_of)


@models("builtins.hasattr")
def _hasattr(m: Machine, call: Call) -> Value:
    name = call.get(1)
    return truth.as_value(m, attributes.has(m, call.get(0), name)) if isinstance(name, str) else Unknown()


@models("builtins.getattr")
def _getattr(m: Machine, call: Call) -> Value:
    owner, name = call.get(0), call.get(1)
    if not isinstance(name, str):
        if isinstance(owner, Api) and owner.name in _ANY_MEMBER:
            return Api(_ANY_MEMBER[owner.name])
        if isinstance(owner, Instance) and (unnamed := modules.unnamed(m, owner)) is not None:
            return unnamed
        if isinstance(owner, Instance) and owner.cls is not None and syntax.summarise(owner.cls.node.body).moves:
            escapes.escape(m, owner, call.site)
        escapes.escape_attributes(m, owner)
        return Unknown()
    if len(call.args) < 3 or (isinstance(owner, Unknown) and owner.source == "option"):
        return attributes.load(m, owner, name, None)
    present, guard = attributes.has(m, owner, name), m.guard
    m.guard = m.logic.both(guard, present)
    value = None if m.guard == FALSE else attributes.load(m, m.narrow(owner), name, None)
    m.guard = guard
    return m.narrow(m.choose(present, value, call.args[2]))


@models("builtins.setattr")
def _setattr(m: Machine, call: Call) -> Value:
    owner, name, value = call.get(0), call.get(1), call.get(2)
    if isinstance(name, str):
        attributes.store(m, owner, name, value, call.site)
        return None
    if isinstance(owner, Instance) and owner.is_module and isinstance(value, Instance) and value.is_module:
        modules.register_unnamed(m, owner, value, call.site)
        return None
    escapes.escape_attributes(m, owner)
    escapes.escape(m, owner if isinstance(value, Parameter | Unknown) else value, None)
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


@models("builtins.exec")
def _exec(m: Machine, call: Call) -> Value:
    """Executed text is taken to be a configuration, which can override any plain global."""
    unit = m.frame.unit
    if m.frame is unit and not unit.lazy:
        for name, value in list(unit.cells.items()):
            if all(is_constant(one) or isinstance(one, DeviceValue) for _, one in alternatives(value)):
                option = Unknown("option", str(name))
                option.default = value if is_constant(value) else MISSING
                m.write(unit, name, option)
    return None


@models("functools.partial")
def _partial(m: Machine, call: Call) -> Value:
    if not call.args or call.open_args or call.open_keywords:
        return calls.unfollowed(m, call)
    return Partial(call.args[0], tuple(call.args[1:]), tuple(call.keywords.items()))


@models("functools.reduce")
def _reduce(m: Machine, call: Call) -> Value:
    values = [*call.args[2:], *(m.narrow(one) for _, one in containers.elements(m, call.get(1), call.site)[0])]
    total = values[0] if values else Unknown()
    for value in values[1:] or values:
        total = calls.invoke(m, call.get(0), Call(call.site, [total, value]))
    return Unknown("data", role="number") if is_constant(total) else total


@models("typing.cast")
def _cast(m: Machine, call: Call) -> Value:
    return call.get(1)


@models("copy.deepcopy", "copy.copy")
def _copy(m: Machine, call: Call) -> Value:
    value = call.get(0)
    if call.name == "copy.deepcopy":
        return copies.deep(m, value, call.site)
    return value if isinstance(value, Tensor | Parameter) or is_constant(value) else calls.unfollowed(m, call)


@models("collections.namedtuple")
def _namedtuple(m: Machine, call: Call) -> Value:
    given = call.get(1, "field_names")
    fields = (
        given.replace(",", " ").split()
        if isinstance(given, str)
        else [one for _, one in containers.elements(m, given, call.site)[0]]
    )
    if call.keywords or not all(isinstance(field, str) for field in fields):
        return Unknown()
    return Partial(Api("#namedtuple"), (m.seq(fields),), ())


@models("#namedtuple")
def _build_namedtuple(m: Machine, call: Call) -> Value:
    record = Instance(m.guard, None, "", call.site)
    for position, (_, field) in enumerate(containers.elements(m, call.args[0], call.site)[0], start=1):
        record.cells[field] = call.get(position, str(field), default=Unknown())
    record.cells[CONTENTS] = m.seq(list(record.cells.values()), "tuple")
    return record


@models("dataclasses.replace")
def _replace(m: Machine, call: Call) -> Value:
    if not isinstance(old := call.get(0), Instance) or call.open_keywords:
        return calls.unfollowed(m, call)
    new = Instance(m.guard, old.cls, old.api, call.site)
    new.cells = {**old.cells, **dict(call.keywords.items())}
    return new


@models("dataclasses.field")
def _field(m: Machine, call: Call) -> Value:
    return call.get(None, "default", default=Unknown("setting"))


@models(*libraries.PURE)
def _pure(m: Machine, call: Call) -> Value:
    if call.name in ("pathlib.Path", "os.fspath") and len(call.args) == 1 and isinstance(call.args[0], Unknown):
        return call.args[0]
    return strings.computed_from(m, call.name, call.args)


@models(*libraries.FILE_TESTS)
def _file_test(m: Machine, call: Call) -> Value:
    return unknowns.file_test(m, call.get(0))


@models(*libraries.EXITS)
def _exit(m: Machine, call: Call) -> Value:
    m.end()
    return None
