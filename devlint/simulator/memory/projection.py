"""From the turns of a loop that ran, the most that those which were skipped may add to one GPU's peak."""

from __future__ import annotations

import collections
import gc
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from devlint.live.frames import Place
from devlint.live.usage import Role
from devlint.simulator.core.tags import storage_of, tensors_in
from devlint.simulator.memory.accounts import LEASE, Account, Entry, Line

Kind = tuple[Line, Role]  # A library's tensors all have one line, but their roles tell a batch from what it gives.

ENOUGH = 5  # Readings. The four turns between them confirm a size that is quadratic, as attention's is.
LARGEST_BATCH = 3  # If batches differ, how many times as large as any that ran the largest is taken to be.
_SLIGHT = 0.01
_BATCH_ROLES = ("activations", "other tensors")


class Reading(NamedTuple):
    """An account between two turns."""

    serial: int
    blocks: collections.Counter[Kind]
    sizes: collections.Counter[Kind]
    turn: Sequence[Entry]  # What happened since the last reading.
    latest: Entry | None


class Projection(NamedTuple):
    kept: int  # What the skipped turns would leave behind.
    passing: int  # What the last of them would need for a while, beyond that and what those that ran did.
    for_batches: int
    made_at: Place | None

    @property
    def size(self) -> int:
        """What is gathered is usually joined, which copies it. If not, the same room allows for gaps between blocks."""
        return self.kept + max(self.kept, self.passing) + self.for_batches


def read(account: Account, earlier: Sequence[Reading]) -> Reading:
    blocks: collections.Counter[Kind] = collections.Counter()
    sizes: collections.Counter[Kind] = collections.Counter()
    with account.lock:
        account.settled()
        for holder in account.holders:
            blocks[holder.line, holder.role] += 1
            sizes[holder.line, holder.role] += holder.block.requested
        latest = account.journal[-1] if account.journal else None
        since = earlier[-1].latest if earlier else latest
        turn = list(itertools.takewhile(lambda entry: entry is not since, reversed(account.journal)))
        return Reading(account.serial, blocks, sizes, turn[::-1], latest)


def has_risen(readings: Sequence[Reading]) -> bool:
    return len(readings) > 1 and bool(readings[-1].sizes - readings[-2].sizes)


def repeats(readings: Sequence[Reading]) -> bool:
    """Whether the last turn asked for just what the one before it did."""
    return len(readings) > 2 and _asked(readings[-1]) == _asked(readings[-2])


def is_climbing(readings: Sequence[Reading]) -> bool:
    """Whether the last turn's batch was larger than the one before."""
    return len(readings) > 2 and _swing(readings[-1]) > (1 + _SLIGHT) * _swing(readings[-2])


def project(account: Account, readings: Sequence[Reading], turns: int, scale: float, batches_vary: bool) -> Projection:
    """`scale` is how much more a turn would keep if its own loops were whole."""
    growths = _extrapolated(readings, turns)
    varies = not any(growths) and batches_vary
    rises = _rises(readings, varies)
    is_large = sum(rises.values()) * turns * scale > _SLIGHT * account.allocator.capacity
    bounds = _bounds() if is_large else {}
    kept = {kind: int(rise * min(turns * scale, bounds.get(kind, turns * scale))) for kind, rise in rises.items()}
    for_batches = (LARGEST_BATCH - 1) * max(map(_swing, readings)) if varies else 0
    total, passing = sum(kept.values()), _passing(readings[-1], growths)
    made_at = max(kept, key=kept.__getitem__)[0].place if 2 * total > passing else None
    return Projection(total, passing, for_batches, made_at)


def _asked(reading: Reading) -> list[int]:
    return [entry.size for entry in reading.turn if entry.size > 0]


def _rises(readings: Sequence[Reading], batches_vary: bool) -> dict[Kind, int]:
    """By how much each kind grows in a turn, of those that have in each of the latest."""
    if len(readings) < 3:
        return {}
    latest, rises = readings[-4 if len(readings) > 4 else -3 :], {}
    for kind in latest[-1].sizes:
        steps = [after.sizes[kind] - before.sizes[kind] for before, after in itertools.pairwise(latest)]
        are_more = latest[-1].blocks[kind] > latest[-2].blocks[kind]
        # A batch may be larger than the last by chance, but hardly by half of all that is held.
        is_chance = batches_vary and not are_more and 2 * max(steps[-2:]) < latest[-3].sizes[kind] / len(latest[2:])
        if min(steps) > 0 and not is_chance:
            # A first turn makes what later ones only replace, and a last one may be short.
            rises[kind] = max(steps if len(readings) > 3 else steps[1:])
    return rises


def _bounds() -> dict[Kind, int]:
    """The greatest length of each deque that has one, for the kinds of tensor in it."""
    queues = [each for each in gc.get_objects() if type(each) is collections.deque and each.maxlen and each]
    with torch._C.DisableTorchFunction():
        leases = [(getattr(storage_of(it), LEASE, None), each.maxlen) for each in queues for it in tensors_in(each[-1])]
    return {(lease.holder.line, lease.holder.role): most for lease, most in leases if lease and most}


def _extrapolated(readings: Sequence[Reading], turns: int) -> list[int]:
    """How much larger each block that the last turn asked for would be, if its size follows the turn's number."""
    asked = [_asked(reading) for reading in readings[1:][1 - ENOUGH :]]
    if len(readings) < ENOUGH or len(set(map(len, asked))) > 1:
        return []
    growths = []
    for a, b, c, d in zip(*asked, strict=True):
        bend = d - 2 * c + b
        follows = a < b and 0 <= bend == c - 2 * b + a
        growths.append(turns * (d - c) + turns * (turns + 1) // 2 * bend if follows else 0)
    return growths


def _passing(last: Reading, growths: Sequence[int]) -> int:
    """Plays the last turn again with those. A block from the turn before has the same place in that turn."""
    now = most = 0
    for holder, size in last.turn if growths else ():
        if (age := last.serial - holder.serial) < 2 * len(growths):
            now += growths[-1 - age % len(growths)] * (1 if size > 0 else -1)
            most = max(most, now)
    return most


def moved(reading: Reading) -> list[int]:
    """The sizes of what a turn put on the GPU, and did not compute there."""
    return [size for holder, size in reading.turn if size > 0 and holder.role == "other tensors"]


def differ(batches: Iterable[Sequence[int]]) -> bool:
    """Each is given as the sizes of its parts."""
    totals = [(sum(one), sum(other)) for one, other in itertools.pairwise(batches) if len(one) == len(other)]
    return any(max(pair) - min(pair) > _SLIGHT * max(pair) for pair in totals)


def _swing(reading: Reading) -> int:
    """The most that a turn held for its batch."""
    own = {holder for holder, size in reading.turn if size > 0 and holder.role in _BATCH_ROLES}
    return max(itertools.accumulate(size for holder, size in reading.turn if holder in own), default=0)
