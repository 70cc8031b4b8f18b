"""The interpreter's one state, and the operations on guards and alternatives that everything else is built from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from devlint.static import ir
from devlint.static.diagnostic import Site, Sources
from devlint.static.interpreter.conditions import FALSE, INTRICATE, OPAQUE, TRUE, Condition, Logic
from devlint.static.interpreter.heap import Class, Frame, Function, Instance, Scope, Seq, Unit, Unknown
from devlint.static.interpreter.values import (
    MISSING,
    SOME,
    Alternatives,
    Choice,
    DeviceValue,
    Tensor,
    Value,
    is_constant,
)
from devlint.static.trace.events import Calls, Ended, Entry, Event, Loaded, Point, Running, Saved

MAX_ALTERNATIVES = 8


class Machine:
    def __init__(self, unit: Unit, sources: Sources) -> None:
        self.sources = sources
        self.checked = unit
        self.units: dict[str, Unit | None] = {unit.path: unit}
        self.memo: dict[Hashable, Any] = {}  # Answers that must stay the same for the whole file.
        self.logic = Logic()
        self.host = Scope()  # The process: its current GPU, default device, environment, process group and files.
        self.gpu_count = Unknown("option", "device_count", "number")

        self.frame: Frame = unit
        self.guard: Condition = TRUE
        self.ended: Ended | None = None
        self.calls: Calls | None = None
        self.active: list[ir.FunctionDef] = []
        self.entry = Entry(0)
        self.trail: list[tuple[Scope, Hashable, Any]] = []

        self.steps = 0  # Statements run in this entry.
        self.step_limit = 0
        self.excursion = 0  # The count of steps when control last left the checked file.
        # Each statement that runs for the first time earns one run of another, which keeps the cost of a file linear.
        self.credit = 0
        self.spending = False  # Running another file's code, or this one's again.
        self.loops = 0  # Enclosing loops whose passes stand for any number.
        self.repeats = 0  # Enclosing loops that are running their body again.
        self.quiet = 0  # Enclosing blocks that expect an exception.
        self.no_grad = 0
        self.replica: Site | None = None
        self.running: Running | None = None
        self.worker: tuple[Site, Condition] | None = None  # The DataLoader that is being read, and when it has workers.
        self.constructing = False  # Building the instance on which a class's methods are checked.
        self.building: Site | None = None  # The call that builds the outermost module under construction.
        self.dropped: ir.Expr | None = None  # The expression statement being run.
        self.synchronisations = 0

        self.events: list[Event] = []
        self.notes: dict[Site, str] = {}
        self.observer: Callable[[Site, Value], None] | None = None  # Is told the value of every expression.
        self.gave_up: dict[Site, str] = {}
        self.definitions: list[Function | Class] = []  # Of the checked file, waiting to be entries.
        self.runs: dict[Site, int] = {}  # How often each function has been called.
        self.only_as_part: set[Site] = set()  # Methods that have run only on the submodule of a class under check.
        self.skipped: dict[int, tuple[ir.Block | tuple[ir.Expr], Frame]] = {}
        self.reached: set[int] = set()
        self.optimizers: list[Instance] = []

    def site(self, node: ir.Expr | ir.Stmt | ir.Param) -> Site:
        return Site(self.frame.unit.path, node.id)

    def point(self, site: Site) -> Point:
        return Point(site, self.calls, self.guard, self.ended, self.entry, self.replica, self.running)

    def was_called(self, function: Site) -> bool:
        """One parent shows only one way of building a submodule, so that does not count."""
        return function in self.runs and function not in self.only_as_part

    def emit(self, event: Event) -> None:
        # Where a failure is expected there is none to report. What is saved or loaded there is as fragile as anywhere.
        if not self.quiet or isinstance(event, Loaded | Saved):
            self.events.append(event)

    def note(self, site: Site, message: str) -> None:
        """Tell `-v` about a loss of precision, at the nearest place in the checked file."""
        calls = self.calls
        while site.path != self.checked.path and calls is not None:
            site, calls = calls
        if site.path == self.checked.path:
            self.notes.setdefault(site, message)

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
        return self.narrow(value) if isinstance(value, Choice) else value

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
        if guard == TRUE or not isinstance(value, Choice):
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
        return self.merge([(when, value), (self.logic.negate(when), otherwise)])

    def merge(self, pairs: Iterable[tuple[Condition, Value]]) -> Value:
        """One value from several, each under its own condition."""
        logic = self.logic
        merged: dict[object, tuple[Condition, Value]] = {}
        for outer, whole in pairs:
            for when, value in whole.alternatives if isinstance(whole, Choice) else ((TRUE, whole),):
                when = logic.both(outer, when)
                if when == FALSE:
                    continue
                key = _blank(value) if isinstance(value, Unknown) else (type(value), value)
                same = merged.get(key)
                if same is not None:
                    when = logic.either(same[0], when)
                    if isinstance(value, Unknown) and value is not same[1]:
                        value = Unknown(value.source, value.name, value.role)
                merged[key] = (when, value)
        found = tuple(merged.values())
        if len(found) > MAX_ALTERNATIVES or (len(found) > 1 and any(logic.is_large(when) for when, _ in found)):
            found = self._coarsen(found)
            if len(found) > 1 and any(logic.is_large(when) for when, _ in found):
                return self.one_of(tuple((TRUE, value) for _, value in found), INTRICATE)
        if len(found) == 1:
            return found[0][1]
        return Choice(found) if 0 < len(found) <= MAX_ALTERNATIVES else _lost(found)

    def _coarsen(self, found: Alternatives) -> Alternatives:
        merged: dict[object, tuple[Condition, Value]] = {}
        for when, value in found:
            key: object = (type(value), value)
            if isinstance(value, Tensor):
                key = (value.device, value.claim)
            elif isinstance(value, Unknown | Seq) or (value is not None and is_constant(value)):
                key = None
            if key in merged:
                earlier, other = merged[key]
                when = self.logic.either(earlier, when)
                if isinstance(value, Tensor) and isinstance(other, Tensor):
                    rank = value.rank if value.rank == other.rank else SOME if value.rank and other.rank else None
                    value = Tensor(other.device, rank, other.origin, claim=other.claim)
                else:
                    value = self._either_unknown((earlier, other), (self.logic.negate(earlier), value))
            merged[key] = (when, value)
        return tuple(merged.values())

    def _either_unknown(self, *pairs: tuple[Condition, Value]) -> Unknown:
        """One unknown for two values. If both hold tensors, as the outputs of two models do, it does too."""
        merged = Unknown()
        held = [(when, one.view) for when, one in pairs if isinstance(one, Unknown) and one.sure and not one.cells]
        if len(held) == len(pairs) and isinstance(view := self.merge(held), Tensor | Choice):
            merged.view, merged.sure = view, True
        return merged

    def one_of(self, entries: Alternatives, trust: int = OPAQUE) -> Value:
        """Any of these, with nothing to say which."""
        if len(entries) == 1:
            return self.narrow(entries[0][1])
        if not entries or len(entries) > (MAX_ALTERNATIVES if trust == INTRICATE else 2 * MAX_ALTERNATIVES):
            return _lost(entries)
        pairs: list[tuple[Condition, Value]] = []
        rest = TRUE
        for when, value in entries[:-1]:
            picked = self.logic.both(when, self.logic.fact(trust))
            pairs.append((self.logic.both(rest, picked), value))
            rest = self.logic.unless(rest, picked)
        pairs.append((self.logic.both(rest, entries[-1][0]), entries[-1][1]))
        return self.narrow(self.merge(pairs))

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

    def where(self, value: Value, test: Callable[[Value], Condition | bool]) -> Condition:
        """The condition under which the value passes a test."""
        if not isinstance(value, Choice):
            return int(test(value))
        found = FALSE
        for when, one in value.alternatives:
            found = self.logic.either(found, self.logic.both(when, int(test(one))))
        return found

    def possible(self, when: Condition) -> bool:
        return self.logic.overlap(self.guard, when)

    def certain(self, when: Condition) -> bool:
        return not self.logic.overlap(self.guard, self.logic.negate(when))

    def seq(self, values: Iterable[Value], kind: str = "list", exact: bool = True) -> Seq:
        return Seq(self.guard, kind, tuple([(TRUE, value) for value in values]), exact)


def alternatives(value: Value) -> Alternatives:
    return value.alternatives if isinstance(value, Choice) else ((TRUE, value),)


def _blank(unknown: Unknown) -> Hashable:
    """Unknowns about which nothing has been learnt can share one alternative."""
    if unknown.source not in ("opaque", "data") or unknown.derived or unknown.cells:
        return unknown
    return unknown if unknown.view or unknown.weights else (unknown.source, unknown.role)


def _lost(found: Alternatives) -> Unknown:
    """What too many alternatives become. If they were devices, it is no device that a finding may rest on."""
    return Unknown("device" if any(isinstance(value, DeviceValue) for _, value in found) else "opaque")
