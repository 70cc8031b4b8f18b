"""A finished run as the rules see it: its events, questions about their conditions, and a way to report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from devlint.knowledge import catalog
from devlint.knowledge.catalog import Severity
from devlint.static.diagnostic import Diagnostic, FixHint, Label, Site
from devlint.static.interpreter.conditions import FALSE, INTRICATE, OPAQUE, SUSPECT, TRUE, Condition, Logic
from devlint.static.interpreter.facts import Asker
from devlint.static.interpreter.values import Value, alternatives
from devlint.static.trace.events import FileRead, Point
from devlint.static.trace.values import Marker

EventT = TypeVar("EventT")

# Bounds on the sizes of conditions.
_SIMPLE_STOP = 3
_MAX_STOPS = 400


class Run(Asker):
    def __init__(self, path: str, events: Sequence[object], logic: Logic) -> None:
        self.path = path
        self.logic = logic
        self.in_order = events
        self.explained: set[Site | None] = set()  # Moves that a clash has been blamed on.
        self._events: dict[type, list[Any]] = {}
        self._reach: dict[tuple[Condition, int], Condition] = {}
        for event in events:
            self._events.setdefault(type(event), []).append(event)
        self.file = self.events(FileRead)[0]

    def events(self, kind: type[EventT]) -> list[EventT]:
        return self._events.get(kind, [])

    def reach(self, point: Point) -> Condition:
        """When the program gets to this point.

        Of the ways in which it may have stopped before, only the simple ones count: a run can avoid an intricate one
        without giving up anything that matters here.
        """
        key = (point.guard, id(point.ended))
        if key not in self._reach:
            stops, ended = set(), point.ended
            while ended is not None:
                if self.logic.overlap(ended.when, point.guard):
                    stops.add(self.logic.given(ended.when, point.guard))
                ended = ended.earlier
            alive = TRUE
            for stop in sorted(stops, key=lambda stop: (self.logic.weight(stop), stop)):
                if self.logic.weight(stop) <= _SIMPLE_STOP and self.logic.weight(alive) <= _MAX_STOPS:
                    alive = self.logic.unless(alive, self.logic.for_all(stop, INTRICATE))
            self._reach[key] = self.logic.both(point.guard, alive)
        return self._reach[key]

    def all_of(self, *conditions: Condition) -> Condition:
        result = TRUE
        for condition in conditions:
            result = self.logic.both(result, condition)
        return result

    def happens(self, *conditions: Condition) -> bool:
        """Whether these can hold together, whatever any unfollowed test of a device gives."""
        together = self.all_of(*conditions)
        return together != FALSE and self.logic.for_all(together, SUSPECT) != FALSE

    def never(self, reach: Condition, value: Value, test: Callable[[Value], bool], trust: int = OPAQUE) -> Condition:
        """Where the value cannot pass the test, however the doubtful facts fall.

        A move under a condition that was not understood is taken to happen whenever it is needed.
        """
        passes = self.logic.both(reach, self.where(value, test))
        return self.logic.negate(self.logic.for_some(passes, trust))

    def markers(self, point: Point, value: Value) -> Iterator[tuple[Condition, Marker]]:
        """The markers in a value that can be there at this point."""
        reach = self.reach(point)
        return (
            (when, one) for when, one in alternatives(value) if isinstance(one, Marker) and self.happens(reach, when)
        )

    def superseded(self, point: Point) -> bool:
        """Whether this ran with symbolic inputs, though its own file calls it with real ones."""
        return point.entry.number in self.file.superseded

    def report(
        self,
        code: str,
        message: str,
        at: Point,
        label: str,
        related: Iterable[tuple[Site | None, str]],
        help: str,
        *,
        site: Site | None = None,
        cause: Site | None = None,
        severity: Severity | None = None,
        fix: FixHint | None = None,
    ) -> Diagnostic | None:
        """A finding at `site`, or else at the point. Where that is in another file, at the call that leads there."""
        site = site or at.site
        labels = [Label(place, text) for place, text in related if place is not None and place != site]
        cause = cause or (labels[0].site if labels else site)
        caller = at.calls
        while caller is not None and caller.site.path != self.path:
            caller = caller.outer
        primary = Label(site, label)
        if site.path != self.path:
            if at.entry.number and cause.path != self.path:
                return None  # It is found when the other file is checked.
            labels.insert(1 if labels and labels[0].site == cause else 0, primary)
            if at.site.path == self.path:
                primary = Label(at.site, "the trouble shows here")
            elif caller is not None:
                primary = Label(caller.site, "in this call")
            else:
                return None
        elif caller is not None and site == at.site and cause != site:
            labels.append(Label(caller.site, "called from here"))
        distinct = {label.site: label for label in reversed(labels) if label.site != primary.site}
        labels = [label for label in labels if distinct.get(label.site) is label]
        severity = severity or catalog.rules()[code].severity
        return Diagnostic(code, severity, message, primary, tuple(labels), help, cause, fix)
