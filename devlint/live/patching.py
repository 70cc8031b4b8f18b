"""Changes to other modules that can be undone, even after something else has wrapped a function in turn."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, MutableMapping
from types import ModuleType
from typing import Any

from devlint.live.imports import when_imported

Around = Callable[..., Any]  # Takes the original, then the call's arguments.

_ABSENT: Any = object()
_HOOK = "_devlint_hook"  # An attribute of each wrapper.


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
        hook = _Hook.behind(vars(owner).get(name))
        if hook is None:
            hook = _Hook(original, name, [owner, also] if getattr(also, name, None) is original else [owner])
        hook.add(around)
        self.callback(hook.remove, around)

    def on_import(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Patch a module that is slow to import or may not be installed, if and when the program imports it."""
        self.callback(when_imported(name, patch))

    def set_item(self, mapping: MutableMapping[Any, Any], key: object, value: object) -> None:
        self.callback(mapping.__setitem__, key, mapping[key])
        mapping[key] = value


class _Hook:
    """The one wrapper around a function, for however many of devlint's parts. The latest is called first."""

    def __init__(self, original: Callable[..., Any], name: str, holders: list[object]) -> None:
        @functools.wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return self._call(*args, **kwargs)

        self._original = self._call = original
        self._name, self._wrapper = name, wrapper
        self._layers: list[Around] = []
        self._replaced = [(holder, vars(holder).get(name, _ABSENT)) for holder in holders]
        vars(wrapper)[_HOOK] = self
        for holder in holders:
            setattr(holder, name, wrapper)

    @staticmethod
    def behind(function: object) -> _Hook | None:
        hook: _Hook | None = getattr(function, _HOOK, None)
        # Another's wrapper may have copied the attribute from ours.
        return hook if isinstance(hook, _Hook) and hook._wrapper is function else None

    def add(self, around: Around) -> None:
        self._layers.append(around)
        self._call = functools.partial(around, self._call)

    def remove(self, around: Around) -> None:
        self._layers.remove(around)
        self._call = functools.reduce(lambda call, layer: functools.partial(layer, call), self._layers, self._original)
        for holder, previous in self._replaced:
            # If another's wrapper is on top, ours stays beneath it and from now on only passes calls through.
            if not self._layers and vars(holder).get(self._name) is self._wrapper:
                _restore(holder, self._name, previous)


def _restore(owner: object, name: str, previous: object) -> None:
    if previous is not _ABSENT:
        setattr(owner, name, previous)
    elif name in vars(owner):
        delattr(owner, name)
