"""Changes to other modules that can be undone, even after something else has wrapped a function in turn."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, MutableMapping
from types import FunctionType, ModuleType
from typing import Any

from devlint.live.imports import when_imported

Around = Callable[..., Any]  # Takes the original, then the call's arguments.

_ABSENT: Any = object()
_GIVES_WAY_TO = "_devlint_undone"  # An attribute of a wrapper that was undone while another was on top of it.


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

    def wrap(self, owner: object, name: str, around: Around, *, also: object = None) -> None:
        """Send calls to `around(original, *args, **kwargs)`, if this torch release has the name.

        `also` is a module that exports the same function, and must go on doing so for it to be picklable.
        """
        original = getattr(owner, name, None)
        if original is None:
            return
        active = True

        @functools.wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return around(original, *args, **kwargs) if active else original(*args, **kwargs)

        def undo(holder: object, previous: object) -> None:
            # If another's wrapper is on top, ours stays beneath it and from now on only passes calls through.
            nonlocal active
            active = False
            if vars(holder).get(name) is wrapper:
                _restore(holder, name, previous)
            else:
                vars(wrapper)[_GIVES_WAY_TO] = previous

        for holder in (owner, also) if getattr(also, name, None) is original else (owner,):
            previous = vars(holder).get(name, _ABSENT)
            setattr(holder, name, wrapper)
            self.callback(undo, holder, previous)

    def on_import(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Patch a module that is slow to import or may not be installed, if and when the program imports it."""
        self.callback(when_imported(name, patch))

    def set_item(self, mapping: MutableMapping[Any, Any], key: object, value: object) -> None:
        self.callback(mapping.__setitem__, key, mapping[key])
        mapping[key] = value


def _restore(owner: object, name: str, previous: object) -> None:
    while isinstance(previous, FunctionType) and _GIVES_WAY_TO in vars(previous):
        previous = vars(previous)[_GIVES_WAY_TO]
    if previous is not _ABSENT:
        setattr(owner, name, previous)
    elif name in vars(owner):
        delattr(owner, name)
