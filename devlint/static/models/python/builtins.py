"""Models of Python's built-in functions, and of the standard library's helpers for containers and functions."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.interpreter import calls, collections, containers, facts, operators, strings, truth
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import CONTENTS, NUMBER, PLAIN, REST, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Operator, models
from devlint.static.interpreter.values import MISSING, Partial, Value, alternatives, is_constant
from devlint.static.models import unknowns
from devlint.static.models.pytorch import copies, process, tensors
from devlint.static.trace import roles
from devlint.static.trace.evidence import learn
from devlint.static.trace.values import DeviceValue, Parameter, StateDict, Tensor

_MAX_COUNTED_RANGE = 2


@models("builtins.len")
def _len(m: Machine, call: Call) -> Value:
    return containers.length(m, call.get(0))


@models("builtins.range", "tqdm.trange")
def _range(m: Machine, call: Call) -> Value:
    if len(call.args) == 1 and isinstance(count := call.args[0], int) and count <= _MAX_COUNTED_RANGE:
        return m.seq(range(count), "range")
    any_at_all = process.has_gpu(m) if call.get(0) is process.gpu_count(m) else TRUE
    return Seq(m.guard, "range", ((any_at_all, facts.counter(len(call.args) == 1)),), False)


@models("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter", prefix="builtins.")
@models("collections.deque")
def _collect(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    kind = name if name in ("tuple", "set") else "list"
    if not call.args:
        return Seq(m.guard, kind, (), name != "deque")
    if isinstance(source := call.args[0], Unknown) and source.role in (roles.SHAPE, PLAIN):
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
        total = operators.apply(m, Operator("+", total, m.narrow(value), call.site))
    return Unknown("data", role=NUMBER) if is_constant(total) else total


@models("builtins.max", "builtins.min")
def _extreme(m: Machine, call: Call) -> Value:
    if len(call.args) > 1 and all(isinstance(value, (int, float)) for value in call.args):
        return (max if call.name.endswith("max") else min)(call.args)  # type: ignore[type-var]
    return strings.computed_from(m, call.name, call.args)


@models("builtins.abs")
def _abs(m: Machine, call: Call) -> Value:
    return operators.apply(m, Operator("~", call.get(0), MISSING, call.site))


@models("builtins.int", "builtins.float", "builtins.round")
def _number(m: Machine, call: Call) -> Value:
    def convert(value: Value) -> Value:
        if isinstance(value, str) and call.name == "builtins.int" and value.isdecimal() and len(value) < 10:
            return int(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, Unknown) and value.source in ("option", "rank"):
            learn(value, NUMBER)
            return value
        if isinstance(value, Tensor):
            tensors.note_read(m, value, call.site)
        if isinstance(value, Unknown) and value.source != "input":
            return facts.derive(value, call.name, role=NUMBER)
        return Unknown("data", role=NUMBER)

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
    return Unknown("data", role=NUMBER) if is_constant(total) else total


@models("typing.cast")
def _cast(m: Machine, call: Call) -> Value:
    return call.get(1)


@models("copy.deepcopy", "copy.copy")
def _copy(m: Machine, call: Call) -> Value:
    value = call.get(0)
    if call.name == "copy.deepcopy":
        return copies.deep(m, value, call.site)
    return value if isinstance(value, (Tensor, Parameter)) or is_constant(value) else calls.unfollowed(m, call)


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
    kind = _TupleClass(m.guard, call.site)
    kind.fields = [str(field) for field in fields]
    return kind


class _TupleClass(Instance):
    fields: list[str]

    def call(self, m: Machine, call: Call) -> Value:
        record = Instance(m.guard, call.site)
        record.cells = {field: call.get(at, field, default=Unknown()) for at, field in enumerate(self.fields)}
        record.cells[CONTENTS] = m.seq(list(record.cells.values()), "tuple")
        return record


@models("dataclasses.replace")
def _replace(m: Machine, call: Call) -> Value:
    if not isinstance(old := call.get(0), Instance) or call.open_keywords:
        return calls.unfollowed(m, call)
    new = Instance(m.guard, call.site, old.base, old.cls)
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
