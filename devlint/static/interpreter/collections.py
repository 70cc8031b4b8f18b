"""The methods of lists and dicts."""

from __future__ import annotations

from devlint.static.interpreter import containers
from devlint.static.interpreter.heap import CONTENTS, REST, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Value, is_constant


def list_method(m: Machine, seq: Seq, name: str, call: Call) -> Value:
    entries, exact = seq.contents
    if name in ("append", "add"):
        containers.extend(m, seq, m.seq(call.args[:1]))
    elif name in ("extend", "update"):
        containers.extend(m, seq, call.get(0))
    elif name in ("insert", "appendleft"):
        containers.extend(m, seq, m.seq(call.args[-1:], exact=False))
    elif name in ("sort", "reverse"):
        m.set(seq, CONTENTS, (entries, False))
    elif name in ("pop", "popleft", "remove", "clear"):
        m.set(seq, CONTENTS, ((), False) if name == "clear" else (containers.some_of(m, entries), False))
        return m.one_of(containers.distinct(m, entries)) if name.startswith("pop") else None
    elif name == "copy":
        return Seq(m.guard, seq.kind, entries, exact)
    else:
        return Unknown()
    return None


def dict_method(m: Machine, table: Table, name: str, call: Call) -> Value:
    if name == "items":
        return Seq(m.guard, "view", *containers.keyed(m, table, lambda key, value: m.seq([key, value], "tuple")))
    if name == "values":
        return Seq(m.guard, "view", *containers.keyed(m, table, lambda _, value: value))
    if name == "keys":
        return Seq(m.guard, "view", *containers.keyed(m, table, lambda key, _: key))
    if name in ("get", "pop", "setdefault"):
        key = call.get(0)
        value = containers.get(m, table, key, call.get(1, default=MISSING if name == "pop" else None))
        if name == "setdefault":
            containers.put(m, table, key, value)
        elif name == "pop" and is_constant(key):
            m.write(table, key, MISSING)
        return value
    if name == "update":
        fill(m, table, call)
        return None
    if name == "copy":
        copy = Table(m.guard)
        copy.cells.update(table.cells)
        return copy
    return Unknown()


def fill(m: Machine, table: Table, call: Call) -> None:
    """Add the items that `dict(...)` or `update(...)` is given."""
    if call.args:
        containers.update(m, table, call.args[0])
    for key, value in call.keywords.items():
        m.write(table, key, value)
    if call.open_keywords or call.open_args:
        m.set(table, REST, Unknown())
