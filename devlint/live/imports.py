"""Calling back when the program imports a module, without importing it ourselves."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], object]


def when_imported(name: str, callback: Callback) -> Callable[[], None]:
    """Call back just after the module has run, or now if it has. Returns a function that withdraws the request.

    Callbacks run in the order in which they were given.
    """
    key = object()
    if sys.modules.get(name) is not None and not _watcher.awaits(name):
        callback(sys.modules[name])
    else:
        _watcher.requests[key] = (name, callback)
        if _watcher not in sys.meta_path:
            sys.meta_path.insert(0, _watcher)
    return lambda: _watcher.withdraw(key)


class _Watcher:
    """A finder that finds nothing by itself, and is installed only while a module is awaited.

    It watches devlint's own modules too. When one of those imports an awaited module, the callbacks wait for it to
    finish, since they would otherwise find it half loaded.
    """

    def __init__(self) -> None:
        self.requests: dict[object, tuple[str, Callback]] = {}
        self._loading = 0

    def awaits(self, name: str) -> bool:
        return any(awaited == name for awaited, _ in list(self.requests.values()))

    def withdraw(self, key: object) -> None:
        self.requests.pop(key, None)
        if not self.requests and self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not self.awaits(name) and not name.startswith("devlint."):
            return None
        finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _WatchedLoader(spec.loader)  # type: ignore[assignment]
        return spec

    def load(self, loader: Any, module: ModuleType) -> None:
        self._loading += 1
        try:
            loader.exec_module(module)
        finally:
            self._loading -= 1
        due = {key: request for key, request in list(self.requests.items()) if sys.modules.get(request[0])}
        if self._loading or not due:
            return
        for key in due:  # All of them first, since a callback may import something.
            self.withdraw(key)
        # The import system binds a submodule to its package only later, and the callbacks may look for it there.
        package, _, child = module.__name__.rpartition(".")
        if package:
            setattr(sys.modules[package], child, module)
        for name, callback in due.values():
            callback(sys.modules[name])


class _WatchedLoader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        _watcher.load(self._loader, module)


_watcher = _Watcher()
