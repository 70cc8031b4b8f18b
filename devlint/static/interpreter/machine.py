"""The state of a run, and the operations on guards and alternatives that everything else is built from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from devlint.static import ir
from devlint.static.diagnostic import Label, Site, Sources, Unfollowed
from devlint.static.interpreter.conditions import FALSE, INTRICATE, OPAQUE, TRUE, Condition, Logic
from devlint.static.interpreter.facts import Asker
from devlint.static.interpreter.heap import Class, Frame, Function, Scope, Seq, Unit, Unknown
from devlint.static.interpreter.protocol import Domain
from devlint.static.interpreter.values import MISSING, Alternatives, Calls, Choice, Ended, Value, alternatives

T = TypeVar("T")

MAX_ALTERNATIVES = 8


class Program:
    """What all the runs of one file's check share."""

    def __init__(self, checked: Unit, sources: Sources, domain: Domain) -> None:
        self.checked = checked
        self.sources = sources
        self.domain = domain
        self.logic = Logic()
        self.units: dict[str, Unit | None] = {checked.path: checked}
        self.memo: dict[Hashable, Any] = {}  # Only answers that do not depend on what has run. State goes in cells.

        self.at_start: dict[Hashable, Any] = {}  # The state of the process before any file is imported.

        self.events: list[object] = []  # Only ever appended to.
        self.notes: set[Label] = set()
        self.unfollowed: dict[Site, tuple[Unfollowed, str]] = {}
        self.gave_up: dict[Site, str] = {}
        # Is told the value of every expression, target and parameter.
        self.observer: Callable[[Machine, Site, Value], None] | None = None
        self.tests: dict[Condition, Site] = {}  # For an observer: the first expression that tested each condition.

        # Each statement that runs for the first time earns one run of another, which keeps the cost of a file linear.
        self.credit = 0
        self.definitions: list[Function | Class] = []  # Of the checked file, waiting to be entries.
        self.runs: dict[Site, int] = {}  # How often each function has been called.
        self.settled: dict[Site, bool] = {}  # Whether all of a function's real calls show where its arguments are.
        self.only_as_part: set[Site] = set()  # Methods that have run only on a part of the class under check.
        self.sees_registries = False  # What the imports register has been defined.
        self.has_registry = False
        self.driven: set[tuple[Class | None, str]] = set()  # Classes that a framework has run, and in which loop.
        self.skipped: dict[int, tuple[ir.Block | tuple[ir.Expr], Frame]] = {}
        self.reached: set[int] = set()

    def was_called(self, function: Site) -> bool:
        """One owner shows only one way of building a part, so that does not count."""
        return function in self.runs and function not in self.only_as_part


class Budget:
    steps = 0  # Statements run.
    excursion = 0  # The count of steps when control last left the checked file.
    spending = False  # Running another file's code, or this one's again.

    def __init__(self, limit: int) -> None:
        self.limit = limit


class Machine(Asker):
    """One run. A new run gets a new machine, so nothing has to be reset."""

    def __init__(self, program: Program, entry: int, budget: Budget, process: Scope) -> None:
        self.program = program
        self.checked, self.domain, self.logic, self.memo = program.checked, program.domain, program.logic, program.memo
        self.entry = entry  # 0 for a file's run from the top.
        self.budget = budget
        self.process = process  # The state that belongs to no object, in the models' slots.
        self.trail: list[tuple[Scope, Hashable, Any]] = []  # Each write, with the value that it replaced.

        self.frame: Frame = program.checked
        self.guard: Condition = TRUE
        self.ended: Ended | None = None
        self.calls: Calls | None = None
        self.active: list[Function] = []
        self.loops = 0  # Enclosing loops whose passes stand for any number.
        self.repeats = 0  # Enclosing loops that are running their body again.
        self.quiet = 0  # Enclosing blocks that expect an exception.
        self.constructing = False  # Building the instance on which a class's methods are checked.
        self.registering = False  # Running a decorator that fills a registry.
        self.discarded: ir.Expr | None = None  # The expression statement being run.

    def site(self, node: ir.Expr | ir.Stmt | ir.Param) -> Site:
        return tuple.__new__(Site, (self.frame.unit.path, node.id))  # Twice as quick as its own constructor.

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """An answer that does not depend on what has run, worked out the first time."""
        if key not in self.memo:
            self.memo[key] = make()
        found: T = self.memo[key]
        return found

    def emit(self, event: object, even_if_expected: bool = False) -> None:
        """Record an event for the rules. Where a failure is expected there is none to report."""
        if not self.quiet or even_if_expected:
            self.program.events.append(event)

    def note(self, site: Site, message: str) -> None:
        """Tell `-v` about a loss of precision, at the nearest place in the checked file."""
        if (nearest := self._nearest(site)) is not None:
            self.program.notes.add(Label(nearest, message))

    def note_unfollowed(self, site: Site, kind: Unfollowed, why: str) -> None:
        """The same for what the closing line counts. A place counts once, for its first reason."""
        if (nearest := self._nearest(site)) is not None:
            self.program.unfollowed.setdefault(nearest, (kind, why))

    def _nearest(self, site: Site) -> Site | None:
        calls = self.calls
        while site.path != self.checked.path and calls is not None:
            site, calls = calls.site, calls.outer
        return site if site.path == self.checked.path else None

    def end(self) -> None:
        """The program stops here. A stop on every path more likely shows a gap in the model than a dead program."""
        if self.guard != TRUE:
            self.ended = Ended(self.guard, self.ended)
        self.guard = FALSE

    def end_where(self, when: Condition) -> None:
        """The program stops on these paths, and goes on from here on the others."""
        if when != FALSE:
            guard, self.guard = self.guard, when
            self.end()
            self.guard = guard

    # Cells

    def set(self, scope: Scope, key: Hashable, value: Any) -> None:
        """Overwrite a cell on every path."""
        self.trail.append((scope, key, scope.cells.get(key, MISSING)))
        scope.cells[key] = value

    def write(self, scope: Scope, key: Hashable, value: Value, absent: Value = MISSING) -> None:
        """Write a cell where the guard holds. Elsewhere it keeps its value, or `absent` if it had none."""
        old = scope.cells.get(key, MISSING)
        self.trail.append((scope, key, old))
        guard = self.guard
        if guard != scope.birth and guard != TRUE:
            value = self.choose(self.within(scope), value, absent if old is MISSING else old)
        scope.cells[key] = value

    def within(self, scope: Scope) -> Condition:
        """The guard, less what was already so when the scope was made."""
        return self.logic.bounded(self.logic.given(self.guard, scope.birth))

    def read(self, scope: Scope, key: Hashable, absent: Value = MISSING) -> Value:
        value: Value = scope.cells.get(key, absent)
        return self.narrow(value) if type(value) is Choice else value

    def undo(self, mark: int) -> None:
        trail = self.trail
        while len(trail) > mark:
            scope, key, old = trail.pop()
            if old is MISSING:
                scope.cells.pop(key, None)
            else:
                scope.cells[key] = old

    # Alternatives

    def narrow(self, value: Value) -> Value:
        """Leave out the alternatives that the guard rules out."""
        guard = self.guard
        if type(value) is not Choice or guard == TRUE:
            return value
        overlap = self.logic.overlap
        kept = [pair for pair in value.alternatives if overlap(guard, pair[0])]
        if len(kept) == len(value.alternatives):
            return value
        if len(kept) == 1:
            return kept[0][1]
        return Choice(tuple(kept)) if kept else Unknown()

    def choose(self, when: Condition, value: Value, otherwise: Value) -> Value:
        if when == TRUE or value is otherwise:
            return value
        if when == FALSE:
            return otherwise
        pairs = ((when, value), (self.logic.negate(when), otherwise))
        kind, other = type(value), type(otherwise)
        if kind is Choice or other is Choice or self.logic.is_large(when):
            return self.merge(pairs)
        is_same = kind is other and (kind is Unknown or value == otherwise)
        return self.merge(pairs) if is_same else Choice(pairs)

    def merge(self, pairs: Iterable[tuple[Condition, Value]]) -> Value:
        """One value from several, each under its own condition."""
        logic = self.logic
        positions: dict[object, int] = {}  # A tensor is slow to hash, so that is done once.
        merged: list[tuple[Condition, Value]] = []
        for outer, whole in pairs:
            for when, value in whole.alternatives if type(whole) is Choice else ((TRUE, whole),):
                when = outer if when == TRUE else logic.both(outer, when)
                if when == FALSE:
                    continue
                key = _blank(value) if type(value) is Unknown else (type(value), value)
                at = positions.setdefault(key, len(merged))
                if at == len(merged):
                    merged.append((when, value))
                    continue
                if isinstance(value, Unknown) and value is not merged[at][1]:
                    value = Unknown(value.source, value.name, value.role)
                merged[at] = (logic.either_roughly(merged[at][0], when), value)
        if len(merged) == 1:
            return merged[0][1]
        found = tuple(merged)
        if len(found) > MAX_ALTERNATIVES or logic.any_large(found):
            found = self.domain.widen(self, found)
            if len(found) > 1 and logic.any_large(found):
                return self.one_of(tuple((TRUE, value) for _, value in found), INTRICATE)
        if len(found) == 1:
            return found[0][1]
        return Choice(found) if 0 < len(found) <= MAX_ALTERNATIVES else self._lost(found)

    def _lost(self, found: Alternatives) -> Unknown:
        """What too many alternatives become."""
        return Unknown("suspect" if self.domain.is_suspect(Choice(found)) else "opaque")

    def one_of(self, entries: Alternatives, trust: int = OPAQUE) -> Value:
        """Any of these, with nothing to say which."""
        if len(entries) == 1:
            return self.narrow(entries[0][1])
        if not entries or len(entries) > (MAX_ALTERNATIVES if trust == INTRICATE else 2 * MAX_ALTERNATIVES):
            return self._lost(entries)
        return self.narrow(self.merge(self._in_turn(entries, trust)))

    def _in_turn(self, entries: Alternatives, trust: int) -> list[tuple[Condition, Value]]:
        """Each entry under the condition that it is picked and no earlier one is."""
        pairs: list[tuple[Condition, Value]] = []
        rest = TRUE
        for when, value in entries[:-1]:
            picked = self.logic.both(when, self.logic.fact(trust))
            pairs.append((self.logic.both(rest, picked), value))
            rest = self.logic.unless(rest, picked)
            if self.logic.is_far_too_large(rest):  # It can double with each entry, only for `merge` to drop it.
                return self._in_turn(tuple((TRUE, one) for when, one in entries if when != FALSE), INTRICATE)
        return [*pairs, (self.logic.both(rest, entries[-1][0]), entries[-1][1])]

    def map(self, value: Value, change: Callable[[Value], Value]) -> Value:
        """Apply a function without effects to each alternative."""
        if not isinstance(value, Choice):
            return change(value)
        return self.merge([(when, change(one)) for when, one in value.alternatives])

    def each(self, value: Value, act: Callable[[Value], Value]) -> Value:
        """Act on each alternative under its own condition."""
        if not isinstance(value, Choice):
            return act(value)
        guard = self.guard
        results = []
        for when, one in value.alternatives:
            self.guard = self.logic.both(guard, when)
            if self.guard != FALSE and one is not MISSING:
                results.append((when, act(one)))
        self.guard = guard
        return self.merge(results)

    def branch(self, when: Condition, act: Callable[[], Value]) -> Value:
        """Act only where the condition holds. Gives None if it never does."""
        guard, self.guard = self.guard, self.logic.both(self.guard, when)
        result = None if self.guard == FALSE else act()
        self.guard = guard
        return result

    def places(self, value: Value) -> frozenset[object]:
        return frozenset([self.domain.place_of(one) for _, one in alternatives(value)]) - {None}

    def possible(self, when: Condition) -> bool:
        return self.logic.overlap(self.guard, when)

    def certain(self, when: Condition) -> bool:
        return not self.logic.overlap(self.guard, self.logic.negate(when))

    def seq(self, values: Iterable[Value], kind: str = "list", exact: bool = True) -> Seq:
        return Seq(self.guard, kind, tuple([(TRUE, value) for value in values]), exact)


def _blank(unknown: Unknown) -> Hashable:
    """Unknowns about which nothing has been learnt can share one alternative."""
    return (unknown.source, unknown.role) if unknown.source in ("opaque", "data") and unknown.is_blank() else unknown
