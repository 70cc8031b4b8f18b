"""Ends a long loop when it has shown what it has, and skips ahead to the turns at which something new happens."""

from __future__ import annotations

import collections
import contextlib
import gc
import itertools
import math
import operator
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from devlint.live import frames
from devlint.rehearse.shortening import job
from devlint.rehearse.shortening.counters import seen
from devlint.rehearse.shortening.work import work

_LEAST_LEARNING = 8  # Steps and backward passes that a training loop takes.
_MOST_TURNS = 10  # That it waits for news to dry up.
_MOST_BOUNDS = 10
_STAGES = 8  # A list no longer than this holds different things, such as models or phases, and not batches.
_CHEAP = 1.0  # Seconds. A loop that does not train is cut only for its cost, since its results may be counted on.
_LONGEST_SKIP = 10**7  # Items that are drawn and dropped.

_cut_before: set[frames.Place] = set()
_meetings: collections.Counter[frames.Place] = collections.Counter()


class _Line(NamedTuple):
    """How a counter follows the turns of a loop."""

    turn: int
    value: int
    slope: float

    def at(self, turn: int) -> float:
        return self.value + (turn - self.turn) * self.slope


def over(source: Iterable[Any]) -> Iterator[Any]:
    __tracebackhide__ = True
    loop: Loop = seen.loops[-1]
    loop.source = source
    return _turns(loop, iter(source))


def _turns(loop: Loop, items: Iterator[Any]) -> Iterator[Any]:
    __tracebackhide__ = True
    # The item comes first, so that a source that is at its end anyway ends as usual.
    while (item := next(items, loop)) is not loop:
        skip = loop.next_turn(item)
        if skip is None:
            return
        if skip and isinstance(loop.source, range):
            items = iter(loop.source[loop.turn :])
            item = next(items)
        elif skip and loop.has_plain_items:
            item = collections.deque(itertools.chain([item], itertools.islice(items, skip)), maxlen=1).pop()
        yield item
        del item  # A batch is not kept alive for longer than the program keeps it.


def again() -> bool:
    return seen.loops[-1].next_turn(None) is not None


class Loop:
    """One run of a `for` or a `while`. Most never do any `work`, and for those it does next to nothing."""

    source: Any = None
    turn = -1  # Counted from 0, with those that were skipped.
    has_plain_items = False  # Which cost nothing to draw, and so can be skipped.
    _course: _Course | None = None

    def __init__(self, site: tuple[str, int, tuple[str, ...]]) -> None:
        self.site = site

    def __enter__(self) -> None:
        self._passes = work.passes
        self._start = work.steps, work.learning, work.collectives, len(work.placed), time.monotonic()
        seen.loops.append(self)

    def __exit__(self, *error: object) -> None:
        seen.loops.pop()
        self.source = self._course = None

    def ends_before(self, value: float) -> bool:
        """Then what is due at that value never is, in the real job. A loop within an epoch grows with the data."""
        is_outermost = seen.loops[0] is self
        return is_outermost and isinstance(self.source, range) and max(self.source.start, self.source.stop) < value

    def next_turn(self, item: object) -> int | None:
        """How many turns to skip. None ends the loop."""
        self.turn += 1
        if not self.turn:
            self._passes = work.passes
        if self._passes == work.passes:
            return 0
        self._passes = work.passes
        if self._course is None:
            self.has_plain_items = type(item) is int or type(self.source) in (list, tuple)
            self._course = _Course(self, type(item) is int, *self._start)
        wanted = self._course.next_turn()
        if wanted is None:
            return None
        skip, self.turn = wanted - self.turn, wanted
        return skip


class _Course:
    """The way through a loop whose turns run a model."""

    def __init__(
        self, loop: Loop, is_numbered: bool, steps: int, learning: int, collectives: int, placed: int, began: float
    ) -> None:
        self._loop, self._is_numbered = loop, is_numbered
        self._steps, self._learning, self._collectives, self._began = steps, learning, collectives, began
        self._place, self._traits = frames.Place(*loop.site[:2]), loop.site[2]
        self._is_inner = seen.loops[0] is not loop
        self._length = _length(loop)
        self._ran = self._skipped = 0
        self._placed = [placed]
        self._uneven, self._layer, self._news = 0, 0, -1
        self._last_news = 0  # The turn, of those that ran.
        self._first: dict[str, tuple[int, int]] = {}
        self._lines: dict[str, _Line] = {}
        self._periods = set(seen.periods) if self._is_inner else set()
        self._meeting = ""
        self._watch = job.current.watch(f"the loop at {self._place}")

    def next_turn(self) -> int | None:
        turn = self._loop.turn
        self._ran += 1
        self._follow_counters(turn - 1)
        trains = work.steps != self._steps or (work.learning != self._learning and not self._is_inner)
        may_be_cut = self._may_be_cut(trains)
        if trains or may_be_cut:
            self._watch.between_turns()
            may_be_cut = may_be_cut and not self._watch.needs_more(trains)
        wanted = self._wanted(trains) + ([] if may_be_cut else [turn])
        tallies = self._tallies() if trains else []
        choice = min((each for each in wanted if each >= turn), default=None)
        if job.ranks() > 1 and (trains or work.collectives != self._collectives):
            choice, tallies = self._agree(wanted, tallies)
        if choice != turn:
            skip = 0 if choice is None else choice - turn
            for name in tallies:
                seen.owed[name] = round(skip * self._lines[name].slope) if name in self._lines else 0
            self._watch.leaves_out(skip or (self._length - turn if self._length else None))
            self._watch.goes_on()
            self._skipped += skip
            _cut_before.add(self._place)
            self._say(choice, trains)
        return choice

    def _say(self, choice: int | None, trains: bool) -> None:
        if choice is None:
            total = f" of its {self._length:,}" if self._length else ""
            what = f"ended after {self._loop.turn - self._skipped:,}{total} turns"
        else:
            what = f"skipped {self._skipped:,} turns"
        job.current.say(str(self._place), f"The loop at {self._place} {what}")

    def _agree(self, wanted: list[int], tallies: list[str]) -> tuple[int | None, list[str]]:
        """Nothing is left out unless every rank is in this loop, with the same number of turns to take."""
        turn = self._loop.turn
        if not self._meeting:
            _meetings[self._place] += 1
            self._meeting = f"{tuple(self._place)} {_meetings[self._place]} {self._length}"
        job.current.publish(self._meeting, [[each for each in wanted if each > turn], tallies])
        wishes = job.current.published(self._meeting)
        choice = min((each for turns, _ in wishes for each in turns if each >= turn), default=None)
        # A rank that is behind may be saving, and will want a turn after that.
        if len(wishes) < job.ranks() or turn in wanted or self._ran < 3:
            choice = turn
        names = sorted({name for _, names in wishes for name in names})
        choice, names = job.current.agree(f"{self._meeting} {turn}", [choice, names])
        return choice, names

    def _may_be_cut(self, trains: bool) -> bool:
        is_uneven, self._uneven = work.uneven_batches != self._uneven, work.uneven_batches
        repeats, self._layer = work.last_layer == self._layer, work.last_layer
        self._placed.append(len(work.placed))
        if self._ran < 2 or "places" in self._traits or self._sets_up_models():
            return False
        if is_uneven and not self._is_numbered and self._loop.source is not None:
            return False
        if not self._is_numbered and (self._ran < 3 or 0 < self._length <= _STAGES):
            return False
        if trains:
            return True
        if self._loop.source is None or "fills" in self._traits or not repeats or 0 < self._length <= _STAGES:
            return False
        # Clocks differ between ranks.
        is_costly = job.ranks() > 1 or self._place in _cut_before or time.monotonic() - self._began > _CHEAP
        return is_costly and not any(stop.frame.f_code.co_name == "_call_impl" for stop in frames.stack())

    def _sets_up_models(self) -> bool:
        """Each turn has put a model of its own on a GPU, and later lines may expect to find them all there."""
        turns = [work.placed[start:end] for start, end in itertools.pairwise(self._placed[-3:])]
        if not all(turns):
            return False
        gc.collect()
        return all(any(model() is not None for model in turn) for turn in turns)

    def _follow_counters(self, turn: int) -> None:
        for name, reading in seen.readings.items():
            first_turn, first = self._first.setdefault(name, (turn, reading.value))
            if reading.value > first and not self._skipped and name not in self._lines:
                self._lines[name] = _Line(turn, reading.value, (reading.value - first) / (turn - first_turn))
        news = seen.news + job.current.has_saved
        if news != self._news:
            self._news, self._last_news = news, self._ran

    def _tallies(self) -> list[str]:
        """Those that feed a counter which the program tests. They must keep up when turns are skipped."""
        tested = [line for name, line in self._lines.items() if not name.startswith("+")]
        tallies = {name: line for name, line in self._lines.items() if name.startswith("+")}
        return [name for name, line in tallies.items() if any(_run_together(line, other) for other in tested)]

    def _wanted(self, trains: bool) -> list[int]:
        """The turns that are worth taking."""
        turn, last = self._loop.turn, self._length - 1
        may_skip = "recalls" not in self._traits
        # The end of an epoch, of a batch's parts or of sampling. The end of the job is left for the resumed run.
        wants_last = (self._is_inner or not trains) and self._loop.has_plain_items and 0 < last < _LONGEST_SKIP
        wanted = [last] if wants_last and may_skip else []
        if not trains:
            return wanted
        is_waiting = not all(is_due for site, is_due in seen.periods.items() if site not in self._periods)
        is_fresh = self._last_news == self._ran or is_waiting or work.learning - self._learning < _LEAST_LEARNING
        if is_fresh and self._ran < _MOST_TURNS and not self._skipped:
            wanted.append(turn)
        return wanted + (self._turns_at_bounds() if may_skip else [])

    def _turns_at_bounds(self) -> list[int]:
        tallies = [self._lines[name] for name in self._tallies()]
        events: set[tuple[int, bool, bool]] = set()
        end = self._length - 1 if self._length else math.inf
        for name, values, ends_loop, is_idle in seen.bounds.values():
            line = self._lines.get(name)
            if line is None or not seen.readings[name].is_counter:
                continue
            is_tallied = any(_run_together(line, each) for each in tallies)
            turns = [line.turn + math.ceil((value - line.value) / line.slope) for value in values]
            ahead = [each for each in turns if line.turn < each < _LONGEST_SKIP and (is_tallied or self._is_numbered)]
            events.update((each, is_tallied, is_idle) for each in ahead)
            end = min([end, *ahead]) if ends_loop else end
        # A job that has reached its end leaves nothing for the resumed run, so it goes there only for a reason.
        spare = 3 if job.current.has_saved or self._is_inner else 0
        chosen = sorted({(at, is_tallied) for at, is_tallied, is_idle in events if at <= end - is_idle * spare})
        # A tally catches up only when its line next runs, which may be after the test.
        spans = [range(at - is_tallied, at + 2) for at, is_tallied in chosen[:_MOST_BOUNDS]]
        return [turn for span in spans for turn in span if not self._length or turn < self._length]


def _run_together(one: _Line, other: _Line) -> bool:
    return one.slope == other.slope and abs(one.at(other.turn) - other.value) <= one.slope + 1


def _length(loop: Loop) -> int:
    """The number of turns, or 0 if it is unknown."""
    with contextlib.suppress(Exception):  # The program itself may never ask.
        hint = operator.length_hint(loop.source)
        return hint if hasattr(loop.source, "__len__") or not hint else hint + loop.turn + 1
    return 0
