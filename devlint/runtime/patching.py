"""Wrapping torch's functions so that it can be undone, even after something else has wrapped them in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from devlint.runtime.compiling import never_a_frame_of_its_own, with_the_compiler_off

Around = Callable[..., Any]  # Takes the original, then the call's arguments.


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._active = True

    def wrap(self, owner: Any, name: str, around: Around, *, also: Any = None, in_compiled_code: bool = False) -> None:
        """Have `around` called in place of `owner.name`.

        `also` is a module that exports the same function, and must go on doing so for it to be picklable.
        `in_compiled_code` is for an `around` that the compiler may trace, and whose original it must go on compiling.
        """
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if self._active and in_compiled_code:
                return around(original, *args, **kwargs)
            if self._active and not torch.compiler.is_compiling():  # Tracing devlint's own code would break the graph.
                return with_the_compiler_off(around, original, *args, **kwargs)
            return original(*args, **kwargs)

        never_a_frame_of_its_own(wrapper)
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
