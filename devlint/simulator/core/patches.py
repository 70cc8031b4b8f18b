"""Changes to other modules that can be undone exactly."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, MutableMapping
from typing import Any

_ABSENT: Any = object()


class Patches(contextlib.ExitStack):
    """Closing it undoes every change, last first."""

    def set(self, owner: object, name: str, value: object) -> None:
        # vars() keeps descriptors whole, and tells an attribute of the owner's own from an inherited one.
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.callback(_restore, owner, name, previous)

    def replace(self, owner: object, name: str, value: object) -> None:
        """Like `set`, for a name that only some torch releases have."""
        if hasattr(owner, name):
            self.set(owner, name, value)

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Send calls to `around(original, *args, **kwargs)`, if this torch release has the name."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return around(original, *args, **kwargs)

        self.set(owner, name, wrapper)

    def set_item(self, mapping: MutableMapping[Any, Any], key: object, value: object) -> None:
        self.callback(mapping.__setitem__, key, mapping[key])
        mapping[key] = value


def _restore(owner: object, name: str, previous: object) -> None:
    if previous is not _ABSENT:
        setattr(owner, name, previous)
    elif name in vars(owner):
        delattr(owner, name)
