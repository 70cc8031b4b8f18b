"""Whether a process ends well. Python does not tell its exit handlers."""

from __future__ import annotations

import _sitebuiltins
import atexit
import dis
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from devlint.live import frames
from devlint.live.frames import Place
from devlint.live.patching import Patches

_STARTERS = ("multiprocessing.process", "multiprocessing.popen_fork", "multiprocessing.forkserver")


class Exits:
    """Calls `on_exit(ended_well, stack)`. An ending that cannot be told, as by `raise SystemExit`, counts as bad."""

    def __init__(self, on_exit: Callable[[bool, tuple[Place, ...]], None]) -> None:
        self._on_exit = on_exit
        self._program: FrameType | None = None
        self._asked: tuple[bool, tuple[Place, ...]] = (False, ())
        atexit.register(self.report)  # Early, so that it runs after the program's own, which may hold a collective.

    def watch(self, patches: Patches) -> None:
        modules = (stop.frame for stop in frames.stack() if stop.frame.f_code.co_name == "<module>")
        self._program = next((frame for frame in modules if frame.f_globals.get("__name__") == "__main__"), None)
        patches.wrap(sys, "exit", self._exit)
        patches.wrap(_sitebuiltins.Quitter, "__call__", self._exit)
        patches.wrap(os, "_exit", self._exit_at_once)  # How a forked process ends.

    def _exit(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        try:
            original(*args, **kwargs)
        except SystemExit as ending:
            self._asked = not ending.code, lines_of_the_program() or self._asked[1]
            raise

    def _exit_at_once(self, original: Callable[[int], Any], /, status: int) -> None:
        self._on_exit(status == 0, lines_of_the_program() or self._asked[1])
        original(status)

    def are_handlers_running(self) -> bool:
        """Whether the program is over. Ask in the main thread."""
        return self._program is not None and all(stop.frame is not self._program for stop in frames.stack())

    def report(self) -> None:
        frame = self._program
        if frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN"):
            self._on_exit(True, ())
        else:
            self._on_exit(self._asked[0] and not hasattr(sys, "last_value"), self._asked[1])


def lines_of_the_program() -> tuple[Place, ...]:
    """The user's, innermost first, or else the libraries'. A forked worker has its parent's frames below its own."""
    lines: dict[str, list[Place]] = {"user": [], "library": []}
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") not in _STARTERS:
        filename = frame.f_code.co_filename
        if (author := frames.author(filename)) in lines and filename != "<string>":
            lines[author].append(Place(filename, frame.f_lineno))
        frame = frame.f_back
    return tuple(lines["user"] or lines["library"])
