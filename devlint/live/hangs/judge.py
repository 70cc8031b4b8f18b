"""Whether a job can still finish, from its events so far.

The n-th calls of a group's ranks form a *meeting*, which is open until the last of them arrives. A job hangs if the
calls in a meeting disagree, if a rank has left without coming to one, or if ranks wait for each other. A rank that
does not wait is always expected, so time plays no part.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from devlint.live.hangs.log import Call, Event, Failure, Group, Leave, Route, Unordered, Wait

Key = tuple[Group, Route | None, int]


class Stuck(NamedTuple):
    call: Call
    absent: tuple[int, ...]
    wait: Wait | None = None


class Hang(NamedTuple):
    kind: Literal["disagreement", "absence", "cycle"]
    stuck: list[Stuck]
    gone: list[Leave]
    drift: list[Call]  # The meeting since which the group's ranks have come from different lines.


class Judge:
    def __init__(self) -> None:
        self._turns: Counter[tuple[Group, Route | None, int]] = Counter()  # By rank.
        self._open: dict[Key, dict[int, Call]] = {}
        self._keys: dict[tuple[int, int], Key] = {}  # Of the open calls, by rank and serial.
        self._waits: dict[int, Wait] = {}
        self._left: dict[tuple[int, Group | None], Leave] = {}
        self._unordered: set[Group] = set()
        self._drifts: dict[Group, list[Call]] = {}
        self._is_over = False

    def is_open(self, rank: int, serial: int) -> bool:
        return (rank, serial) in self._keys

    def hear(self, event: Event) -> Hang | None:
        """The hang that this event completes. There is at most one in a job."""
        if self._is_over or isinstance(event, Failure):
            self._is_over = True
            return None
        if isinstance(event, Unordered):
            self._unordered.add(event.group)
            for key in [key for key in self._open if key[0] == event.group]:
                self._close(key)
            return None
        self._waits.pop(event.rank, None)
        hang = None
        if isinstance(event, Call):
            hang = self._arrive(event)
        elif isinstance(event, Wait):
            self._waits[event.rank] = event
        else:
            self._left.setdefault((event.rank, event.group), event)
        hang = hang or self._absence() or (self._cycle() if isinstance(event, Wait) else None)
        self._is_over = hang is not None
        return hang

    def _arrive(self, call: Call) -> Hang | None:
        if call.group in self._unordered:
            return None
        self._turns[call.group, call.route, call.rank] += 1
        key = self._keys[call.rank, call.serial] = (
            call.group,
            call.route,
            self._turns[call.group, call.route, call.rank],
        )
        meeting = self._open.setdefault(key, {})
        is_agreed = all(_agree(call, other) for other in meeting.values())
        meeting[call.rank] = call
        if not is_agreed:
            return self._hang("disagreement", list(self._present(key)))
        if not self._absent(key):
            if call.route is None and len({each.stack for each in meeting.values()}) > 1:
                self._drifts.setdefault(call.group, [meeting[rank] for rank in sorted(meeting)])
            elif call.route is None:
                self._drifts.pop(call.group, None)
            self._close(key)
        return None

    def _close(self, key: Key) -> None:
        for call in self._open.pop(key).values():
            del self._keys[call.rank, call.serial]

    def _absent(self, key: Key) -> tuple[int, ...]:
        group, route, _ = key
        return tuple(rank for rank in (route[:2] if route else group.ranks) if rank not in self._open[key])

    def _present(self, key: Key) -> Iterator[Stuck]:
        for rank, call in sorted(self._open[key].items()):
            wait = self._waits.get(rank)
            yield Stuck(call, self._absent(key), wait if wait and wait.serial == call.serial else None)

    def _absence(self) -> Hang | None:
        for key in self._open if self._left else ():
            group, route, _ = key
            leaves = (self._left.get((rank, group)) or self._left.get((rank, None)) for rank in self._absent(key))
            gone, present = list(filter(None, leaves)), list(self._present(key))
            # A receive may be posted just in case, and never waited for.
            if gone and (route is None or present[0].wait):
                return self._hang("absence", present, gone)
        return None

    def _cycle(self) -> Hang | None:
        stuck = {
            rank: Stuck(self._open[key][rank], self._absent(key), wait)
            for rank, wait in sorted(self._waits.items())
            if (key := self._keys.get((rank, wait.serial)))
        }
        while hopeful := [rank for rank, each in stuck.items() if stuck.keys().isdisjoint(each.absent)]:
            for rank in hopeful:
                del stuck[rank]
        return self._hang("cycle", list(stuck.values())) if stuck else None

    def _hang(
        self, kind: Literal["disagreement", "absence", "cycle"], stuck: list[Stuck], gone: list[Leave] | None = None
    ) -> Hang:
        return Hang(kind, stuck, gone or [], self._drifts.get(stuck[0].call.group, []))


def _agree(one: Call, other: Call) -> bool:
    if any(None not in pair and pair[0] != pair[1] for pair in zip(one.terms, other.terms, strict=True)):
        return False
    if not (one.sends and other.sends):
        return True
    first, second = (one.group.ranks.index(call.rank) for call in (one, other))
    return (one.sends[second], one.receives[second]) == (other.receives[first], other.sends[first])
