"""Make child Python processes set up what this one has: a simulation, a guard.

A forked child has it all already. Any other child finds `_startup/sitecustomize.py` on PYTHONPATH and the list of
what to call in an environment variable, so it inherits unless it is started with -E, -I, -S or an environment of its
own. Nothing is called until the child imports torch: a child that never does pays next to nothing, and one that sets
environment variables first is not forestalled.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

VARIABLE = "DEVLINT_INHERIT"  # _startup/sitecustomize.py spells this out too.
_FORMAT = 1
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")


def register(entry: str, payload: Any) -> Callable[[], None]:
    """Have children call `entry` ("module:function") with the JSON-able `payload` just after they import torch.

    Entries are called in the order of their first registration. Registering one again replaces its payload, so a
    child that repeats its parent's set-up hands it on only once. Returns a function that undoes the registration.
    """
    before = _registered()
    _publish({**before, entry: payload})

    def undo() -> None:
        entries = _registered()
        if entry in before:
            entries[entry] = before[entry]
        else:
            entries.pop(entry, None)
        _publish(entries)

    return undo


def resume() -> None:
    """In a new process, arrange the calls that its parent registered."""
    entries = _registered()

    def call_entries() -> None:
        for entry, payload in entries.items():
            module, _, function = entry.partition(":")
            getattr(importlib.import_module(module), function)(payload)

    if entries:
        when_torch_is_imported(call_entries)


def when_torch_is_imported(callback: Callable[[], None]) -> None:
    """Call back just after `import torch`, or now if that has happened. Callbacks run in the order they were given."""
    watcher = next((finder for finder in sys.meta_path if isinstance(finder, _ImportWatcher)), None)
    if watcher:
        watcher.callbacks.append(callback)
    elif "torch" in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _ImportWatcher(callback))


def _registered() -> dict[str, Any]:
    try:
        stored = json.loads(os.environ[VARIABLE])
        return dict(stored["entries"]) if stored["format"] == _FORMAT else {}
    except (KeyError, TypeError, ValueError):
        return {}


def _publish(entries: dict[str, Any]) -> None:
    path = os.environ.get("PYTHONPATH")
    folders = [folder for folder in path.split(os.pathsep) if folder != _STARTUP] if path else []
    if entries:
        os.environ[VARIABLE] = json.dumps({"format": _FORMAT, "entries": entries})
        folders.insert(0, _STARTUP)
    else:
        os.environ.pop(VARIABLE, None)
    if folders:
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    else:
        os.environ.pop("PYTHONPATH", None)


class _ImportWatcher:
    """An import hook that runs its callbacks once torch is loaded, then removes itself.

    It watches devlint's own modules too. When one of those is what imports torch, the callbacks wait for it to
    finish, since they would otherwise find it half loaded.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self.callbacks = [callback]
        self._loading = 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch" and not name.startswith("devlint."):
            return None
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if finder is not self and hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _WatchedLoader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None

    def load(self, loader: Any, module: ModuleType) -> None:
        self._loading += 1
        try:
            loader.exec_module(module)
        finally:
            self._loading -= 1
        if not self._loading and "torch" in sys.modules and self in sys.meta_path:
            sys.meta_path.remove(self)
            # The import system binds a submodule to its package only later, and the callbacks may look for it there.
            package, _, child = module.__name__.rpartition(".")
            if package:
                setattr(sys.modules[package], child, module)
            for callback in self.callbacks:
                callback()


class _WatchedLoader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, loader: Any, watcher: _ImportWatcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._watcher.load(self._loader, module)
