"""Named tuples as JSON, for the cache.

Whatever JSON lacks is an object with one key, which stands for the type: `{"2": [7, "x"]}` is `Name(7, "x")`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any


class Codec:
    def __init__(self, candidates: Iterable[object]) -> None:
        """It knows the named tuples among `candidates`, and tuples, frozen sets, `...` and dicts of plain values."""
        kinds = [kind for kind in candidates if isinstance(kind, type) and issubclass(kind, tuple)]
        self._tags: dict[type, str] = {kind: str(index) for index, kind in enumerate(kinds)}
        self._build: dict[str, Callable[[Any], object]] = {
            tag: functools.partial(tuple.__new__, kind) for kind, tag in self._tags.items()
        }
        self._tags |= {tuple: "t", frozenset: "s", dict: "d"}
        self._build |= {"t": tuple, "s": frozenset, "d": dict, ".": lambda _: ...}

    def dump(self, value: tuple[Any, ...]) -> bytes:
        """Raises ValueError for a huge integer, and RecursionError where the interpreter limits JSON's depth."""
        plain = self._plain(value)
        return json.dumps(plain, separators=(",", ":"), check_circular=False, default=lambda _: {".": 0}).encode()

    def load(self, data: bytes) -> Any:
        return json.loads(data, object_pairs_hook=lambda pairs: self._build[pairs[0][0]](pairs[0][1]))

    def _plain(self, node: Any) -> dict[str, list[object]]:
        if type(node) is dict:
            return {"d": list(node.items())}
        return {self._tags[type(node)]: [self._plain(one) if type(one) in self._tags else one for one in node]}
