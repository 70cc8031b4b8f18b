"""Notes about objects that neither keep them alive nor leave anything on them."""

from __future__ import annotations

import weakref
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class WeakIdMap(Generic[K, V]):
    """A weak dictionary by identity: a user's class may define `__eq__`, and torch's own is too slow for a step.

    Never use a parameter as a key: `torch.utils.swap_tensors` refuses tensors that are weakly referenced.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[K], V]] = {}

    def get(self, key: K) -> V | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def set(self, key: K, value: V) -> V:
        entries, identity = self._entries, id(key)
        entries[identity] = weakref.ref(key, lambda _: entries.pop(identity, None)), value
        return value

    def discard(self, key: K) -> None:
        self._entries.pop(id(key), None)

    def __contains__(self, key: K) -> bool:
        return id(key) in self._entries

    def alive(self) -> list[K]:
        # A copy, since the collector or another thread may drop an entry at any moment.
        keys = (reference() for reference, _ in self._entries.copy().values())
        return [key for key in keys if key is not None]
