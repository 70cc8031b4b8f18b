"""The bookkeeping of torch's caching allocator, for one GPU. The constants are those of c10/core/AllocatorConfig.h."""

from __future__ import annotations

import bisect
from collections import defaultdict
from dataclasses import dataclass

from devlint.knowledge.gpus import MIB

_GRAIN = 512
_SMALL, _SMALL_SEGMENT = MIB, 2 * MIB
_MEDIUM, _MEDIUM_SEGMENT = 10 * MIB, 20 * MIB


class Full(Exception):
    """Its argument is the size of the segment that there was no room for."""


@dataclass(eq=False, slots=True)
class Block:
    address: int
    size: int
    pool: tuple[bool, int]  # Whether it is for small requests, and its stream.
    before: Block | None = None  # Its neighbours within a segment.
    after: Block | None = None
    requested: int = 0  # 0 while it is free.

    @property
    def is_segment(self) -> bool:
        return self.before is None and self.after is None


@dataclass(slots=True)
class Gauge:
    """As one entry of `torch.cuda.memory_stats()`."""

    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0

    def add(self, amount: int) -> None:
        self.current += amount
        if amount > 0:
            self.allocated += amount
            self.peak = max(self.peak, self.current)
        else:
            self.freed -= amount


def rounded(size: int, grain: int) -> int:
    return -(-size // grain) * grain


class Allocator:
    def __init__(self, capacity: int, is_expandable: bool = False) -> None:
        self.capacity = capacity
        # Expandable segments are mapped page by page, so little is lost between blocks. Here nothing is.
        self.is_expandable = is_expandable
        # By torch's name for each, and by pool: "all", "small_pool" or "large_pool".
        self.gauges: defaultdict[tuple[str, str], Gauge] = defaultdict(Gauge)
        self.allocated, self.reserved = self.gauges["allocated_bytes", "all"], self.gauges["reserved_bytes", "all"]
        self.needed = 0  # The segments that hold a block. Emptying the cache would release the rest.
        self.retries = self.failures = 0
        self._free: defaultdict[tuple[bool, int], list[tuple[int, int, Block]]] = defaultdict(list)
        self._lowest_address = 1 << 50

    def allocate(self, requested: int, stream: int = 0) -> Block:
        size = rounded(requested, _GRAIN)
        pool = size <= _SMALL, stream
        free = self._free[pool]
        best = bisect.bisect_left(free, (size,))
        has_one = best < len(free) and (free[best][0] == size or not self.is_expandable)
        block = free.pop(best)[2] if has_one else self._new_segment(size, pool)
        self.needed += block.size if block.is_segment else 0
        rest = block.size - size
        if rest >= _GRAIN if pool[0] else rest > _SMALL:
            tail = Block(block.address + size, rest, pool, block, block.after)
            if block.after:
                block.after.before = tail
            block.after, block.size = tail, size
            self._keep(tail)
        block.requested = requested
        self._count(pool, allocation=1, allocated_bytes=block.size, requested_bytes=requested)
        return block

    def free(self, block: Block) -> None:
        self._count(block.pool, allocation=-1, allocated_bytes=-block.size, requested_bytes=-block.requested)
        block.requested = 0
        if block.after and not block.after.requested:
            self._take(block.after)
            _join(block, block.after)
        if (before := block.before) and not before.requested:
            self._take(before)
            _join(before, block)
            block = before
        self.needed -= block.size if block.is_segment else 0
        self._keep(block)

    def empty_cache(self) -> None:
        for pool, free in self._free.items():
            for size, _, block in free:
                if block.is_segment:
                    self._count(pool, segment=-1, reserved_bytes=-size)
            free[:] = [entry for entry in free if not entry[2].is_segment]

    def _new_segment(self, size: int, pool: tuple[bool, int]) -> Block:
        if not self.is_expandable:
            size = _SMALL_SEGMENT if pool[0] else _MEDIUM_SEGMENT if size < _MEDIUM else rounded(size, 2 * MIB)
        if self.is_expandable or self.reserved.current + size > self.capacity:
            self.retries += not self.is_expandable
            self.empty_cache()
        if self.reserved.current + size > self.capacity:
            self.failures += 1
            raise Full(size)
        self._lowest_address -= size  # The driver hands out addresses downwards, and the lower of two equals is taken.
        self._count(pool, segment=1, reserved_bytes=size)
        return Block(self._lowest_address, size, pool)

    def _keep(self, block: Block) -> None:
        bisect.insort(self._free[block.pool], (block.size, block.address, block))

    def _take(self, block: Block) -> None:
        free = self._free[block.pool]
        del free[bisect.bisect_left(free, (block.size, block.address))]

    def _count(self, pool: tuple[bool, int], **amounts: int) -> None:
        for name, amount in amounts.items():
            self.gauges[name, "all"].add(amount)
            self.gauges[name, "small_pool" if pool[0] else "large_pool"].add(amount)


def _join(first: Block, second: Block) -> None:
    first.size += second.size
    first.after = second.after
    if first.after:
        first.after.before = first
