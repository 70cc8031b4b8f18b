"""Iterate over, index and unpack values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes, facts, strings
from devlint.static.interpreter.conditions import FALSE, OPAQUE, TRUE, Condition
from devlint.static.interpreter.heap import CONTENTS, NUMBER, PLAIN, REST, Class, Instance, Scope, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, model_of
from devlint.static.interpreter.values import MISSING, Alternatives, Api, Choice, Value, alternatives, is_constant

_MAX_ENTRIES = 48


def anything() -> Elements:
    return ((TRUE, Unknown()),), False


def elements(m: Machine, value: Value, site: Site) -> Elements:
    """What iterating gives, and whether that is exactly these, in this order."""
    if isinstance(value, Seq):
        entries, exact = value.contents
        return (entries if exact else tuple(entry for entry in entries if m.possible(entry[0]))), exact
    if isinstance(value, Table):
        return keyed(m, value, lambda key, _: key)
    if isinstance(value, Choice):
        return _elements_of_choice(m, value, site)
    if isinstance(value, Instance) and (own := classes.method_of(m, value, "__iter__")) is not None:
        iterator = calls.invoke(m, own, Call(site, []))
        if not isinstance(iterator, Instance) or iterator.cls is None:
            return elements(m, iterator, site)
        advance = classes.method_of(m, iterator, "__next__")
        return anything() if advance is None else (((TRUE, calls.invoke(m, advance, Call(site, []))),), False)
    if (found := model_of(value).elements(m, site)) is not None:
        return found
    if isinstance(value, Instance):
        if classes.method_of(m, value, "__getitem__"):
            return ((TRUE, item(m, value, Unknown("data", role=NUMBER), site)),), False
        if CONTENTS in value.cells:
            return elements(m, value.cells[CONTENTS], site)
    return anything()


def _elements_of_choice(m: Machine, choice: Choice, site: Site) -> Elements:
    guard = m.guard
    found = []
    for when, one in choice.alternatives:
        m.guard = m.logic.both(guard, when)
        if m.guard != FALSE and one is not None:
            found.append((when, *elements(m, one, site)))
    m.guard = guard
    counts = {len(entries) for _, entries, _ in found}
    if len(counts) == 1 and (counts == {1} or all(exact for *_, exact in found)):
        merged = [m.merge([(when, entries[at][1]) for when, entries, _ in found]) for at in range(counts.pop())]
        return tuple((TRUE, value) for value in merged), all(exact for *_, exact in found)
    return distinct(m, [(m.logic.both(when, c), one) for when, entries, _ in found for c, one in entries]), False


def distinct(m: Machine, entries: Iterable[tuple[Condition, Value]]) -> Alternatives:
    merged: dict[object, tuple[Condition, Value]] = {}
    for when, value in entries:
        key = (type(value), value)
        merged[key] = (m.logic.bounded(m.logic.either(merged[key][0], when) if key in merged else when), value)
    return tuple(merged.values()) if len(merged) <= _MAX_ENTRIES else anything()[0]


def some_of(m: Machine, entries: Alternatives) -> Alternatives:
    """What may be left of these. If they are in different places, the odd one may be the one that is gone."""
    places = {found for _, value in entries if (found := m.places(value))}
    return entries if len(places) < 2 else anything()[0]


def keyed(m: Machine, table: Table, make: Callable[[Any, Value], Value]) -> Elements:
    """An entry made from each key and value."""
    entries, exact = [], True
    for key in list(table.cells):
        value = m.read(table, key)
        present = m.where(value, lambda one: one is not MISSING)
        exact = exact and present == TRUE and key != REST
        if present != FALSE:
            name = _other_key(table) if key == REST else key
            entries.append((present, make(name, _present(m, value))))
    return tuple(entries), exact


def _other_key(table: Table) -> Unknown:
    key = Unknown(role=PLAIN)
    key.key_of = table
    return key


def _present(m: Machine, value: Value, otherwise: Value = MISSING) -> Value:
    """The value where there is one, and elsewhere `otherwise`, if that is given."""
    if isinstance(value, Choice) and any(one is MISSING for _, one in value.alternatives):
        pairs = [(when, otherwise if one is MISSING else one) for when, one in value.alternatives]
        return m.merge([pair for pair in pairs if pair[1] is not MISSING])
    return value if value is not MISSING else Unknown() if otherwise is MISSING else otherwise


def named_items(m: Machine, tables: Value) -> tuple[dict[str, Value], bool]:
    """The items to pass for `**tables`, and whether there may be others. One that may be absent is unknown there."""
    keys = {key: None for _, one in alternatives(tables) if isinstance(one, Table) for key in one.cells}
    found = {}
    for key in keys:
        pairs = [(when, m.read(one, key)) for when, one in alternatives(tables) if isinstance(one, Table)]
        if isinstance(key, str) and (value := m.merge(pairs)) is not MISSING:
            found[key] = _present(m, value, Unknown())
    return found, REST in keys


def unpack(m: Machine, value: Value, count: int, starred: int | None) -> list[Value]:
    if isinstance(value, Choice):
        parts = [(when, unpack(m, one, count, starred)) for when, one in value.alternatives if one is not None]
        return [m.merge([(when, found[at]) for when, found in parts]) for at in range(count)]
    if (modelled := model_of(value).unpack(m, count, starred)) is not None:
        return modelled
    if isinstance(value, Seq) and starred is None and 0 < sum(map(len, value.ends)) <= count:
        head, tail = ([m.narrow(one) for one in end] for end in value.ends)
        return [*head, *(Unknown() for _ in range(count - len(head) - len(tail))), *tail]
    entries, exact = elements(m, value, value.site if isinstance(value, Instance) else Site(m.frame.unit.path, 0))
    values = [m.narrow(one) for _, one in entries]
    if exact and starred is None and len(values) == count:
        return values
    if exact and starred is not None and len(values) >= count - 1:
        end = len(values) - (count - starred - 1)
        return [*values[:starred], m.seq(values[starred:end]), *values[end:]]
    if len(values) != 1 or isinstance(values[0], (Seq, Table)):  # One container cannot stand for several.
        return [Unknown() for _ in range(count)]
    if isinstance(values[0], Unknown):
        return [_another(values[0]) for _ in range(count)]
    return [m.seq(values, exact=False) if at == starred else values[0] for at in range(count)]


def _another(value: Value) -> Value:
    other = model_of(value).another()
    return value if other is MISSING else other


def length(m: Machine, value: Value) -> Value:
    if isinstance(value, Choice):
        return m.map(value, lambda one: length(m, one))
    if isinstance(value, Seq) and (value.contents[1] or not value.contents[0]):
        return len(value.contents[0])
    if isinstance(value, Table) and (found := keyed(m, value, lambda key, _: key))[1]:
        return len(found[0])
    if (modelled := model_of(value).length(m)) is not MISSING:
        return modelled
    if isinstance(value, Unknown):
        count = facts.length(value)
        if value.source == "input":
            count.source = "data"
        elif value.source == "option" and not count.least:
            count.exceeds.setdefault(0, facts.is_true(m, value))
        return count
    if isinstance(value, Seq):
        entries = value.contents[0]
        given = all(isinstance(one, Unknown) and one.source == "option" for _, one in entries)
        return m.once(("length", entries), lambda: facts.count("option" if given else "opaque"))
    return facts.count("opaque" if isinstance(value, Table) else "data")


def item(m: Machine, owner: Value, key: Value, site: Site, node: ir.Subscript | None = None) -> Value:
    if isinstance(owner, Seq):
        return _list_item(m, owner, key)
    if isinstance(owner, Table):
        if owner.factory is not None and is_constant(key) and key not in owner.cells:
            _add_default(m, owner, key, site)
        return get(m, owner, key, MISSING)
    if isinstance(owner, Instance) and (own := classes.method_of(m, owner, "__getitem__")) is not None:
        return calls.invoke(m, own, Call(site, [key]))
    if (modelled := model_of(owner).item(m, key, site, node)) is not MISSING:
        return modelled
    if isinstance(owner, Choice):
        return m.each(owner, lambda one: item(m, one, key, site))
    if isinstance(owner, Instance) and CONTENTS in owner.cells:
        return item(m, owner.cells[CONTENTS], key, site)
    if isinstance(owner, str):
        return strings.computed_from(m, "item", (owner, key))
    return owner if isinstance(owner, Class) or (isinstance(owner, Api) and "typing" in owner.name) else Unknown()


def _add_default(m: Machine, table: Table, key: Value, site: Site) -> None:
    """Each key of a defaultdict gets a container of its own."""
    if isinstance(table.cells[REST], (Seq, Table)):
        guard, m.guard = m.guard, table.birth
        m.set(table, key, calls.invoke(m, table.factory, Call(site, [])))
        m.guard = guard


def _list_item(m: Machine, seq: Seq, key: Value) -> Value:
    entries, exact = seq.contents
    if isinstance(key, Seq) and key.kind == "slice":
        bounds: list[Any] = key.values()
        if exact and all(bound is None or isinstance(bound, int) for bound in bounds) and bounds[2] != 0:
            return Seq(m.guard, seq.kind, entries[slice(*bounds)], True)
        return Seq(m.guard, seq.kind, some_of(m, entries), False)
    if exact and isinstance(key, int):
        return m.narrow(entries[key][1]) if -len(entries) <= key < len(entries) else Unknown()
    if key == 0 and entries and m.certain(entries[0][0]):
        return m.narrow(entries[0][1])
    return m.one_of(distinct(m, entries))


def get(m: Machine, table: Table, key: Value, default: Value) -> Value:
    if isinstance(key, Choice):
        return m.map(key, lambda one: get(m, table, one, default))
    if not is_constant(key):
        entries = keyed(m, table, lambda _, value: value)[0]
        return m.one_of(distinct(m, entries if default is MISSING else (*entries, (TRUE, default))))
    if key not in table.cells and REST in table.cells:
        rest = _another(_present(m, m.read(table, REST)))
        return rest if default is MISSING else m.choose(m.logic.fact(OPAQUE), rest, default)
    return _present(m, m.read(table, key), default)


def store_item(
    m: Machine, owner: Value, key: Value, value: Value, site: Site, node: ir.Subscript | None = None
) -> None:
    if isinstance(owner, Table):
        put(m, owner, key, value)
    elif isinstance(owner, Seq):
        entries, exact = owner.contents
        if exact and isinstance(key, int) and -len(entries) <= key < len(entries):
            changed = list(entries)
            changed[key] = (TRUE, m.choose(m.within(owner), value, entries[key][1]))
            m.set(owner, CONTENTS, (tuple(changed), True))
        else:
            # An index that is not known usually runs over the whole list.
            m.set(owner, CONTENTS, (((TRUE, Unknown() if isinstance(key, Seq) else value),), False))
    elif isinstance(owner, Instance) and (own := classes.method_of(m, owner, "__setitem__")) is not None:
        calls.invoke(m, own, Call(site, [key, value]))
    elif model_of(owner).store_item(m, key, value, site, node):
        return
    elif isinstance(owner, Choice):
        m.each(owner, lambda one: store_item(m, one, key, m.narrow(value), site))
    elif isinstance(owner, Instance) and CONTENTS in owner.cells:
        store_item(m, owner.cells[CONTENTS], key, value, site)


def put(m: Machine, table: Table, key: Value, value: Value) -> None:
    if is_constant(key):
        m.write(table, key, value)
        return
    if isinstance(key, Unknown) and key.key_of is table:  # A loop over its keys replaces each value.
        m.write(table, REST, value)
        return
    # Any key may be the one, so no other value stays certain.
    for other in list(table.cells):
        if other != REST and not all(is_constant(one) for _, one in alternatives(table.cells[other])):
            m.branch(m.logic.fact(OPAQUE), functools.partial(m.write, table, other, value))
    old = table.cells.get(REST, MISSING)
    m.set(table, REST, value if old is MISSING else m.choose(m.logic.fact(OPAQUE), value, old))


def update(m: Machine, table: Table, other: Value) -> None:
    if isinstance(other, Table):
        for key, value in list(other.cells.items()):
            present = m.where(value, lambda one: one is not MISSING)
            m.write(table, key, m.choose(present, m.narrow(value), table.cells.get(key, MISSING)))
    elif isinstance(other, Seq) and all(isinstance(pair, Seq) for pair in other.values()):
        for pair in other.values():
            key, value = unpack(m, pair, 2, None)
            put(m, table, key, value)
    else:
        for key in list(table.cells):
            m.write(table, key, Unknown())
        m.set(table, REST, Unknown())


def delete(m: Machine, owner: Value, key: Value, site: Site) -> None:
    if isinstance(owner, Table) and is_constant(key):
        m.write(owner, key, MISSING)
    elif isinstance(owner, Seq):
        everything = isinstance(key, Seq) and all(bound is None for bound in key.values())
        m.set(owner, CONTENTS, (() if everything else some_of(m, owner.contents[0]), False))
    elif not isinstance(owner, Scope):
        model_of(owner).store_item(m, key, MISSING, site, None)


def extend(m: Machine, seq: Seq, more: Value) -> None:
    entries, exact = seq.contents
    added, counted = elements(m, more, Site(m.frame.unit.path, 0))
    here = m.within(seq)
    everywhere = here == TRUE
    if not everywhere:
        added = tuple((m.logic.both(here, when), value) for when, value in added)
    exact = exact and counted and everywhere and not m.loops and len(entries) + len(added) <= _MAX_ENTRIES
    m.set(seq, CONTENTS, (entries + added if exact else distinct(m, entries + added), exact))


def combine(m: Machine, op: str, a: Value, b: Value, site: Site) -> Value:
    """`+` or `*` with a list or tuple on one side."""
    seq, other = (a, b) if isinstance(a, Seq) else (b, a)
    assert isinstance(seq, Seq)
    entries, exact = seq.contents
    if op == "*":
        if exact and isinstance(other, int) and len(entries) * other <= 8:
            return Seq(m.guard, seq.kind, entries * other, True)
        return Seq(m.guard, seq.kind, entries, False)
    if op != "+":
        return Unknown()
    (first, counted), (second, also) = elements(m, a, site), elements(m, b, site)
    exact = counted and also and len(first) + len(second) <= _MAX_ENTRIES
    return Seq(m.guard, seq.kind, first + second if exact else distinct(m, first + second), exact)
