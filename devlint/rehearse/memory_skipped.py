"""In each process: follow GPU memory through the loops and loaders that are shortened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch

from devlint.live.usage import Unseen
from devlint.rehearse.shortening import job
from devlint.simulator.memory import projection
from devlint.simulator.memory.layer import Memory
from devlint.simulator.memory.projection import Reading

_UNKNOWN_LENGTH = 100_000  # The turns that a stream or a `while` is taken to have left.
_LONGEST_SEARCH = 64  # Turns, for the largest batch that fits.


class Skipped:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.scales: dict[tuple[int, int], float] = {}  # Of loops that gather, by GPU and by the serial they began at.
        self.found: dict[tuple[object, int], Unseen] = {}

    def unseen(self) -> list[Unseen]:
        """A loop may run many times, and the worst of them stands for all."""
        by_size = sorted(self.found.copy().values(), key=lambda each: each.size)
        return [each for each in {(each.gpu, each.what): each for each in by_size}.values() if each.size][::-1]


class Watch(job.Watch):
    def __init__(self, skipped: Skipped, what: str) -> None:
        self._skipped, self._what, self._key = skipped, what, object()
        self._readings: defaultdict[int, list[Reading]] = defaultdict(list)
        self._batches: list[list[int]] = []
        self._count = 0
        self._earlier: dict[int, Unseen] = {}
        self._failures = self._failures_now()

    def _failures_now(self) -> int:
        return sum(gpu.allocator.failures for gpu in list(self._skipped.memory.gpus.values()))

    def full_batch(self, batch: object) -> None:
        self._batches.append(list(_sizes(batch)))

    def between_turns(self) -> None:
        self._count += 1
        for index, gpu in list(self._skipped.memory.gpus.items()):
            readings = self._readings[index]
            if not readings or readings[-1].serial != gpu.serial:  # Or batches are being fetched ahead.
                readings[:] = [*readings, projection.read(gpu, readings)][-projection.ENOUGH :]

    def needs_more(self, trains: bool) -> bool:
        has_risen = any(map(projection.has_risen, self._readings.values()))
        if trains:
            is_climbing = any(map(projection.is_climbing, self._readings.values()))
            is_searching = is_climbing or self._failures != self._failures_now()
            return self._count < (_LONGEST_SEARCH if is_searching else 3 if has_risen else 0)
        is_steady = all(projection.repeats(each) or len(each) < self._count for each in self._readings.values())
        return self._count < projection.ENOUGH and (has_risen or not is_steady)

    def leaves_out(self, turns: int | None) -> None:
        skipped = self._skipped
        for index, readings in self._readings.items():
            gpu, since = skipped.memory.gpus[index], readings[-2:][0].serial
            inner = [scale for (at, serial), scale in skipped.scales.items() if at == index and serial >= since]
            left = _UNKNOWN_LENGTH if turns is None else turns
            # A loader's batches may be text, which has its size only on the way to the GPU.
            moved = [projection.moved(each) for each in readings[1:][: len(self._batches) or None]]
            vary = projection.differ(self._batches) or projection.differ(moved)
            found = projection.project(gpu, readings, left, max(inner, default=1), vary)
            if found.kept:
                skipped.scales[index, readings[0].serial] = (1 + left / self._count) * max(inner, default=1)
            is_varied = 2 * found.for_batches > found.size
            new = Unseen(gpu.physical, found.size, found.kept, self._what, turns, str(found.made_at or ""), is_varied)
            skipped.found[self._key, index] = _joined(self._earlier[index], new) if index in self._earlier else new

    def goes_on(self) -> None:
        self._count = 1
        for index, readings in self._readings.items():
            self._earlier[index] = self._skipped.found[self._key, index]
            readings[:] = [readings[-1]._replace(turn=())]


def _joined(earlier: Unseen, later: Unseen) -> Unseen:
    if not earlier.size or not later.size:
        return earlier if earlier.size else later
    kept = earlier.kept + later.kept
    size = kept + max(kept, earlier.size - earlier.kept, later.size - later.kept)
    turns = later.turns and later.turns + (earlier.turns or 0)
    return max(earlier, later, key=lambda each: each.size)._replace(size=size, kept=kept, turns=turns)


def _sizes(batch: object) -> Iterator[int]:
    if isinstance(batch, torch.Tensor):
        yield batch.numel()
    elif isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _sizes(part)
