"""The IR as JSON. Reading it back is several times faster than parsing, and needs no libcst.

Whatever JSON lacks is an object with one key, which names the type: `{"2": [7, "x"]}` is `Name(7, "x")`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

from devlint.static import ir

_NODES = [kind for kind in vars(ir).values() if isinstance(kind, type) and issubclass(kind, tuple)]
_TAGS: dict[type, str] = {kind: str(index) for index, kind in enumerate(_NODES)} | {tuple: "t", frozenset: "s"}
_BUILD: dict[str, Callable[[Any], object]] = {
    tag: functools.partial(tuple.__new__, kind) for kind, tag in _TAGS.items()
}
_BUILD |= {"t": tuple, "s": frozenset, ".": lambda _: ...}


def dump(module: ir.Module) -> bytes:
    """Raises ValueError for a huge integer, and RecursionError where the interpreter limits JSON's depth."""
    return json.dumps(_plain(module), separators=(",", ":"), check_circular=False, default=lambda _: {".": 0}).encode()


def load(data: bytes) -> ir.Module:
    module: ir.Module = json.loads(data, object_pairs_hook=_build)
    return module


def _plain(node: Any) -> dict[str, list[object]]:
    return {_TAGS[type(node)]: [_plain(field) if type(field) in _TAGS else field for field in node]}


def _build(pairs: list[tuple[str, Any]]) -> object:
    tag, fields = pairs[0]
    return _BUILD[tag](fields)
