"""Make child Python processes set up what this one has: a simulation, a guard.

A forked child has it all already. Any other child finds `_startup/sitecustomize.py` on PYTHONPATH and the list of
what to call in an environment variable, so it inherits unless it is started with -E, -I, -S or an environment of its
own. As a rule nothing is called until the child imports torch: a child that never does pays next to nothing, and one
that sets environment variables first is not forestalled.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from devlint.live.imports import when_imported

VARIABLE = "DEVLINT_INHERIT"  # _startup/sitecustomize.py spells this out too.
_FORMAT = 2
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")


def register(entry: str, payload: Any, *, at_start: bool = False) -> Callable[[], None]:
    """Have children call `entry` ("module:function") with the JSON-able `payload` just after they import torch.

    Entries are called in the order of their first registration. Registering one again replaces its payload, so a
    child that repeats its parent's set-up hands it on only once. With `at_start` the call does not wait for torch.
    Returns a function that undoes the registration.
    """
    before = _registered()
    _publish({**before, entry: [payload, at_start]})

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
    for entry, (payload, at_start) in _registered().items():
        if at_start:
            _call(entry, payload)
        else:
            when_imported("torch", functools.partial(_call, entry, payload))


def _call(entry: str, payload: Any, torch: ModuleType | None = None) -> None:
    module, _, function = entry.partition(":")
    getattr(importlib.import_module(module), function)(payload)


def additions(environment: Mapping[str, str], registered: str) -> dict[str, str]:
    """What `environment` lacks for a child to inherit. `registered` is a value that `VARIABLE` has had."""
    path = environment.get("PYTHONPATH", "")
    wanted = {
        VARIABLE: environment.get(VARIABLE, registered),
        "PYTHONPATH": _STARTUP + os.pathsep + path if path else _STARTUP,
    }
    if path.partition(os.pathsep)[0] == _STARTUP:
        del wanted["PYTHONPATH"]
    return {name: value for name, value in wanted.items() if environment.get(name) != value}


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
