"""Wrapping torch's functions so that it can be undone, even after something else has wrapped them in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

Around = Callable[..., Any]  # Takes the original, then the call's arguments.


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._active = True

    def wrap(self, owner: Any, name: str, around: Around, *, also: Any = None, in_compiled_code: bool = False) -> None:
        """`also` is a module that exports the same function, and must go on doing so for it to be picklable."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            # Tracing devlint's own code would add graph breaks.
            if (not in_compiled_code and torch.compiler.is_compiling()) or not self._active:
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        self._replace(owner, name, wrapper)
        if also is not None and getattr(also, name) is original:
            self._replace(also, name, wrapper)

    def _replace(self, owner: Any, name: str, wrapper: object) -> None:
        previous = vars(owner).get(name)  # None if it is inherited.

        def undo() -> None:
            # If another's wrapper is on top, ours stays beneath it and from now on only passes calls through.
            if vars(owner).get(name) is not wrapper:
                return
            if previous is None:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)

        setattr(owner, name, wrapper)
        self._undo.append(undo)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        self._active = False
        while self._undo:
            self._undo.pop()()
