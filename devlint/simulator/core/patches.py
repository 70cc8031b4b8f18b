"""Changes to other modules that can be undone exactly."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, MutableMapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

_ABSENT: Any = object()


class Patches(contextlib.ExitStack):
    """Closing it undoes every change, last first."""

    def __init__(self) -> None:
        super().__init__()
        self._watcher = _ImportWatcher()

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

        @functools.wraps(original, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return around(original, *args, **kwargs)

        self.set(owner, name, wrapper)

    def on_import(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """Patch a module that is slow to import or may not be installed, if and when the program imports it."""
        if sys.modules.get(name) is not None:
            patch(sys.modules[name])
            return
        if self._watcher not in sys.meta_path:
            sys.meta_path.insert(0, self._watcher)
            self.callback(sys.meta_path.remove, self._watcher)
        self._watcher.callbacks[name] = patch

    def set_item(self, mapping: MutableMapping[Any, Any], key: object, value: object) -> None:
        self.callback(mapping.__setitem__, key, mapping[key])
        mapping[key] = value


class _ImportWatcher:
    """A finder that finds nothing by itself, and calls back once a module has run."""

    def __init__(self) -> None:
        self.callbacks: dict[str, Callable[[ModuleType], None]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        callback = self.callbacks.get(name)
        if callback is None:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            loader = spec.loader  # Made for this one module.

            def execute(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                callback(module)

            loader.exec_module = execute  # type: ignore[method-assign]
        return spec


def _restore(owner: object, name: str, previous: object) -> None:
    if previous is not _ABSENT:
        setattr(owner, name, previous)
    elif name in vars(owner):
        delattr(owner, name)
