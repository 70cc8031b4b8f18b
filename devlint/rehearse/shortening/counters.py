"""Integers that count the progress of training, and what the program does when they reach certain values.

A variable is a *counter* while it rises evenly, with a backward pass or a step between each value and the next. That
leaves out the number of a layer, of a rank or of a file. A *period* is the `n` of `counter % n == 0`, a *bound* is what
a counter is compared with, and a *tally* is a line that adds one to a variable.

The rewritten code calls these functions with every kind of value, and they give back unchanged all but integers.
"""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

from devlint.live.frames import Place
from devlint.rehearse.shortening import job
from devlint.rehearse.shortening.work import work

# Every period becomes the same, so that what falls due together in the real job still does. It depends on the counter's
# value alone, so the ranks agree on it without a word.
PERIOD = 2
NEVER = 10**8  # A period or a bound so large is a way to turn something off.


@dataclass(slots=True)
class Reading:
    value: int
    learning: int  # When it took that value.
    rise: int = 0
    is_counter: bool = False


class Bound(NamedTuple):
    counter: str
    values: tuple[int, ...]  # Those of the counter at which the comparison changes its answer.
    ends_loop: bool
    is_idle: bool  # Nothing is done there that has not been done before, and so it is no reason to go to the end.


class _Seen(threading.local):
    news = 0  # Rises when a period of a counter is first met, and when it first falls due.

    def __init__(self) -> None:
        self.readings: dict[str, Reading] = {}  # Tallies' names begin with a plus.
        self.bounds: dict[object, Bound] = {}
        self.periods: dict[object, bool] = {}  # Whether each has fallen due.
        self.shrunk: dict[object, bool] = {}  # The last time.
        self.owed: dict[str, int] = {}  # To tallies, for turns that were skipped.
        self.loops: list[Any] = []  # Those that are running, outermost first.


seen = _Seen()


def counter(site: tuple[str, int], value: Any) -> Any:
    if type(value) is int:
        _read(site[0], value - site[1])
    return value


def _read(name: str, value: int) -> None:
    reading = seen.readings.get(name)
    if reading is None:
        seen.readings[name] = Reading(value, work.learning)
    elif value != reading.value:
        rise, learning = value - reading.value, work.learning
        is_even = rise == 1 or rise == reading.rise > 0
        reading.is_counter = learning != reading.learning and (reading.is_counter or is_even)
        reading.value, reading.learning, reading.rise = value, learning, rise


def tally(name: str, value: Any) -> int:
    if type(value) is not int:
        return 1
    _read(name, value)
    return 1 + seen.owed.pop(name, 0)


def period(site: tuple[str, int, int, int, str, int], length: Any) -> Any:
    name, offset, remainder, depth, path, line = site
    reading = seen.readings.get(name)
    seen.shrunk[site] = False
    if type(length) not in (int, float) or reading is None:
        return length
    if length == 0 and job.current.has_shortened:
        return 1  # It was a share of a loader's length.
    if not reading.is_counter or not PERIOD < length < NEVER or (depth and seen.loops[-depth].ends_before(length)):
        return length
    seen.shrunk[site] = True
    if not seen.periods.get(site):
        is_due = (reading.value + offset - remainder) % PERIOD == 0
        seen.news += is_due or site not in seen.periods
        seen.periods[site] = is_due
        place = Place(path, line)
        job.current.say(f"{place} {length}", f"What {place} does every {length:,.0f} was due every {PERIOD}")
    return PERIOD


def residue(site: object, value: Any) -> Any:
    return PERIOD - 1 if seen.shrunk[site] else value


def bound(site: tuple[Any, ...], limit: Any) -> Any:
    if site in seen.bounds:  # Only the first counts: one that moves on, like `next_save`, would be chased for ever.
        return limit
    name, offset, relation, role = site[:4]
    limits = limit if relation in ("In", "NotIn") and type(limit) in (list, tuple, set, dict) else [limit]
    numbers = [each - offset for each in limits if type(each) in (int, float) and 0 < each < NEVER]
    values = sorted(math.floor(each) + 1 if relation in ("Gt", "LtE") else math.ceil(each) for each in numbers)
    is_idle = role == "limit" or (role == "idle" and relation in ("Eq", "Gt", "GtE"))
    seen.bounds[site] = Bound(name, tuple(values), role in ("limit", "finale"), is_idle)
    return limit
