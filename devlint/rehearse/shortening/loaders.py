"""A DataLoader gives a few batches, of which the last is as short as its real last one. Its `len` agrees.

A loader with no end in sight, over a stream or a sampler without a length, is left to whatever loops over it.
"""

from __future__ import annotations

import ast
import collections
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset, dataloader

from devlint.live import frames
from devlint.live.patching import Patches
from devlint.rehearse.shortening import job
from devlint.rehearse.shortening.work import work

BATCHES = 3
_LONGEST_SEARCH = 20_000  # Batches of indices that are passed over to find the last.
_PATIENCE = 5.0  # Seconds after which a loader is taken to be one rank's own.


@dataclass
class _Made:
    place: str
    stack: str
    key: str  # The same on every rank.
    is_even: bool | None = None


_MADE = "_devlint_made"  # An attribute, so that a copy of the loader in another process has it too.
_made_at: collections.Counter[str] = collections.Counter()
_lonely: set[str] = set()


def install(patches: Patches) -> None:
    real = vars(DataLoader)["_index_sampler"].fget
    patches.set(DataLoader, "_index_sampler", property(lambda loader: _indices(loader, real(loader))))
    patches.wrap(DataLoader, "__init__", _create)
    patches.wrap(dataloader._BaseDataLoaderIter, "__next__", _next_batch)


def _create(original: Callable[..., None], loader: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    original(loader, *args, **kwargs)
    stack = repr([frames.Place.of(stop.site) for stop in frames.stack() if stop.author == "user"])
    _made_at[stack] += 1
    made = vars(loader)[_MADE] = _Made(str(frames.user_place()), stack, f"{stack} {_made_at[stack]}")
    if job.ranks() > 1:
        job.current.publish(
            made.key, _length(loader, loader.batch_sampler if loader._auto_collation else loader.sampler)
        )


def _length(loader: DataLoader[Any], sampler: Any) -> int | None:
    try:
        return None if isinstance(loader.dataset, IterableDataset) else len(sampler)
    except Exception:  # The program itself may never ask.
        return None


def _indices(loader: DataLoader[Any], sampler: Any) -> Any:
    length, made = _length(loader, sampler), vars(loader).get(_MADE)
    if length is None or made is None:
        return sampler
    if made.is_even is None:
        made.is_even = job.ranks() == 1 or _is_even(made, length)
    if not made.is_even:
        return _Uneven(sampler, length)
    if length <= BATCHES:
        return sampler
    job.current.say(f"{made.place} {length}", f"The loader from {made.place} gave {BATCHES} of its {length:,} batches")
    return _Few(sampler, length, loader)


def _is_even(made: _Made, length: int) -> bool:
    """Cutting loaders of different lengths would hide the hang that they cause, or undo what the job does about it."""
    job.current.publish(made.key, length)
    deadline = time.monotonic() + _PATIENCE
    while len(lengths := job.current.published(made.key)) < job.ranks() and made.stack not in _lonely:
        time.sleep(0.02)
        if time.monotonic() > deadline:
            _lonely.add(made.stack)
    different = job.current.agree(made.key, sorted(set(filter(None, lengths))) if len(lengths) == job.ranks() else [])
    if len(different) > 1:
        sizes = f"{different[0]:,} to {different[-1]:,} batches"
        job.current.say(made.place, f"The loader from {made.place} was left whole, since the ranks have {sizes}")
    return len(different) <= 1


@dataclass
class _Uneven:
    sampler: Any
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        yield from self.sampler


@dataclass
class _Few:
    sampler: Any
    length: int
    loader: DataLoader[Any]
    spare: Iterator[Any] | None = None
    rounds: int = 1

    def __len__(self) -> int:
        return BATCHES

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.sampler)
        yield from itertools.islice(batches, BATCHES - 1)
        if type(self.sampler) is BatchSampler:
            left_over = 0 if self.sampler.drop_last else len(self.sampler.sampler) % self.sampler.batch_size  # type: ignore[arg-type]
            yield from (batch[: left_over or None] for batch in itertools.islice(batches, 1))
        else:
            yield from collections.deque(itertools.islice(batches, _LONGEST_SEARCH), maxlen=1)


def _next_batch(fetch: Callable[[Any], Any], iterator: Any) -> Any:
    __tracebackhide__ = True
    few = iterator._index_sampler
    work.uneven_batches += isinstance(few, _Uneven)
    try:
        return _watched(fetch, iterator, few) if isinstance(few, _Few) else fetch(iterator)
    except StopIteration:
        if not isinstance(few, _Few) or not _expects_more():
            raise
    if few.spare is None or few.rounds % BATCHES == 1:
        few.spare = few.loader._get_iterator()
    if BATCHES + few.rounds > few.length:
        raise StopIteration
    few.rounds += 1
    return fetch(few.spare)


def _watched(fetch: Callable[[Any], Any], iterator: Any, few: _Few) -> Any:
    """The watch is told at each batch, since a trainer that knows the length never asks for one after the last."""
    __tracebackhide__ = True
    given = iterator._num_yielded
    if not given:
        iterator._devlint_watch = job.current.watch(f"the loader from {vars(few.loader)[_MADE].place}")
    watch = vars(iterator).pop("_devlint_watch", job.Watch())
    watch.between_turns()
    watch.leaves_out(few.length - BATCHES)
    batch = fetch(iterator)
    iterator._devlint_watch = watch
    if given < BATCHES - 1:
        watch.full_batch(batch)
    return batch


def _expects_more() -> bool:
    """Whether the user's code has called `next(batches)` and is not ready for their end."""
    stop = next(frames.stack(), None)
    if stop is None or stop.author != "user":
        return False
    return _calls_next(frames.Place.of(stop.site)) and not _is_ready(stop)


@functools.cache  # It parses the file, and is asked at the end of every epoch.
def _calls_next(place: frames.Place) -> bool:
    statements = frames.statements_at(place)
    calls = [node for node in ast.walk(statements[-1]) if isinstance(node, ast.Call)] if statements else []
    asks = any(isinstance(call.func, ast.Name) and call.func.id == "next" and len(call.args) == 1 for call in calls)
    return asks and not isinstance(statements[-1], ast.For)


def _is_ready(stop: frames.Stop) -> bool:
    """An iterator passes the end on, and a handler for it may be in any caller."""
    own = [each for each in frames.stack() if each.author == "user"]
    around = [node for each in own for node in frames.statements_at(frames.Place.of(each.site))]
    caught = [handler.type for node in around if isinstance(node, ast.Try) for handler in node.handlers]
    if any(kind and "StopIteration" in ast.unparse(kind) for kind in caught):
        return True
    nearest = frames.statements_at(frames.Place.of(stop.site))[-2:]
    return stop.frame.f_code.co_name == "__next__" or any(isinstance(node, ast.Try) for node in nearest)
