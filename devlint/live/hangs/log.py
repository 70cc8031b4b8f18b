"""What ranks do with their process groups, and the file in which the ranks of one job tell each other."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from typing import Literal, NamedTuple

from devlint.live.frames import Place
from devlint.live.writes import real

_LENGTH = 4  # Bytes before each event.


class Group(NamedTuple):
    name: str
    ranks: tuple[int, ...]
    is_gloo: bool = False


class Route(NamedTuple):
    """The n-th send along it pairs with the n-th receive."""

    source: int
    destination: int
    tag: int = 0


class Terms(NamedTuple):
    """What the ranks in one call must agree on. None agrees with anything."""

    kind: str
    sizes: tuple[object, ...] | None = None
    root: int | None = None
    reduction: str | None = None


class Call(NamedTuple):
    """A rank is about to start a collective, a send or a receive."""

    rank: int
    serial: int  # Among this rank's calls.
    group: Group
    terms: Terms
    words: str = ""
    route: Route | None = None
    sends: tuple[int, ...] = ()  # Bytes for each member of an all-to-all.
    receives: tuple[int, ...] = ()
    may_return_early: bool = False  # NCCL might let the rank go on, where the simulator makes it wait.
    stack: tuple[Place, ...] = ()  # Innermost first.
    handling: str = ""  # The exception that is on its way up, if any.


class Wait(NamedTuple):
    """A rank does nothing more until all who belong in one of its calls have made it."""

    rank: int
    serial: int
    stack: tuple[Place, ...] = ()


class Leave(NamedTuple):
    rank: int
    group: Group | None  # None: all of them.
    how: Literal["left the group", "exited", "ended"] = "ended"
    stack: tuple[Place, ...] = ()  # For a program that just ended, that of its last call.


class Unordered(NamedTuple):
    """Who pairs with whom in this group cannot be told: another thread uses it, or a receive names no source."""

    group: Group


class Failure(NamedTuple):
    """A rank has failed. That, and no hang, is why the job ends."""

    rank: int


Event = Call | Wait | Leave | Unordered | Failure


class Log:
    """Appends are atomic, so all ranks read the events in one order. The folder must be this user's alone."""

    def __init__(self, path: str) -> None:
        binary = getattr(os, "O_BINARY", 0)
        self._writer = real.FileIO(real.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | binary, 0o600), "w")
        self._reader = real.FileIO(path)
        self._unread = b""

    def append(self, event: Event) -> None:
        data = pickle.dumps(event)
        if self._writer.write(len(data).to_bytes(_LENGTH, "big") + data) != _LENGTH + len(data):
            raise OSError("the disk is full")

    def news(self) -> Iterator[Event]:
        data, start = self._unread + self._reader.readall(), 0
        while (end := start + _LENGTH + int.from_bytes(data[start : start + _LENGTH], "big")) <= len(data):
            yield pickle.loads(data[start + _LENGTH : end])
            start = end
        self._unread = data[start:]

    def close(self) -> None:
        self._writer.close()
        self._reader.close()
