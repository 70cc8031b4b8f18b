"""Who holds each block of one GPU's memory, now and at the peak."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, NamedTuple

from devlint.live.frames import Place, Site
from devlint.live.usage import Role, Share
from devlint.simulator.core.machine import thread
from devlint.simulator.memory.allocator import Allocator, Block

LEASE: Final = "_devlint_lease"  # An attribute of a storage.
_LONGEST_TURN = 50_000  # Of a loop, in blocks taken and given back.


@dataclass(eq=False, slots=True)
class Line:
    """An instruction of the user's, and how much of what it made is alive."""

    site: Site | None
    blocks: int = 0
    requested: int = 0

    @property
    def place(self) -> Place | None:
        return self.site and Place.of(self.site)


@dataclass(eq=False, slots=True)
class Holder:
    """It outlives its block if that was part of the peak. Its role may be learnt long after it was made."""

    block: Block
    size: int
    role: Role
    line: Line
    serial: int


class Entry(NamedTuple):
    holder: Holder
    size: int  # As requested. It is negative when the block is given back.


class Lease:
    """The block is held for as long as this is."""

    __slots__ = ("account", "holder")

    def __init__(self, account: Account, holder: Holder) -> None:
        self.account, self.holder = account, holder

    def __del__(self) -> None:
        # The collector may run this in the middle of an allocation, so it only joins a queue.
        if self.holder.role == "gradients" and thread.activity.in_backward:
            self.holder.role = "activations"  # It was no weight's, and grows with the batch as they do.
        self.account.returned.append(self.holder)


class Account:
    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        self.lock = threading.RLock()
        self.returned: deque[Holder] = deque()
        self.holders: set[Holder] = set()
        self.lines: dict[tuple[int, int] | None, Line] = {}
        self.journal: deque[Entry] = deque(maxlen=_LONGEST_TURN)
        self.margin = 0
        self.serial = 0
        self.forget_peaks()

    def forget_peaks(self) -> None:
        """These are apart from the allocator's, which the program may reset."""
        self.peak_allocated = self.peak_reserved = self.peak_needed = self._peak_serial = 0
        self._freed_since_peak: list[Holder] = []

    def lease(self, size: int, stream: int, role: Role, site: Site | None) -> Lease:
        with self.lock:
            allocator = self.settled()
            block = allocator.allocate(size, stream)
            key = site and (id(site[0]), site[1])  # Hashing code is slow, and the Line keeps it alive.
            line = self.lines.get(key) or self.lines.setdefault(key, Line(site))
            line.blocks += 1
            line.requested += size
            self.serial += 1
            holder = Holder(block, block.size, role, line, self.serial)
            self.holders.add(holder)
            self.journal.append(Entry(holder, size))
            self.peak_reserved = max(self.peak_reserved, allocator.reserved.current)
            self.peak_needed = max(self.peak_needed, allocator.needed)
            if allocator.allocated.current > self.peak_allocated:
                self.peak_allocated, self._peak_serial = allocator.allocated.current, self.serial
                self._freed_since_peak.clear()
            return Lease(self, holder)

    def settled(self) -> Allocator:
        """The allocator, once it has heard of every block that has been given back."""
        with self.lock:
            while self.returned:
                holder = self.returned.popleft()
                holder.line.blocks -= 1
                holder.line.requested -= holder.block.requested
                self.journal.append(Entry(holder, -holder.block.requested))
                self.allocator.free(holder.block)
                self.holders.remove(holder)
                if holder.serial <= self._peak_serial:
                    self._freed_since_peak.append(holder)
        return self.allocator

    def shares_now(self) -> list[Share]:
        with self.lock:
            self.settled()
            return _shares(self.holders)

    def shares_at_peak(self) -> list[Share]:
        with self.lock:
            return _shares([*self._freed_since_peak, *(h for h in self.holders if h.serial <= self._peak_serial)])


def _shares(holders: Iterable[Holder]) -> list[Share]:
    by_instruction: Counter[tuple[Role, Line]] = Counter()
    for holder in holders:
        by_instruction[holder.role, holder.line] += holder.size
    by_line: Counter[tuple[Role, Place | None]] = Counter()
    for (role, line), size in by_instruction.items():
        by_line[role, line.place] += size
    shares = (Share(role, place, size) for (role, place), size in by_line.items())
    return sorted(shares, key=lambda share: (-share.size, share.role, share.place or ()))
