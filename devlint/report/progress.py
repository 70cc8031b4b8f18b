"""A progress bar for a terminal. It appears only once a run has proved long, and leaves nothing behind."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from typing import TextIO

_DELAY = 1.0
_INTERVAL = 0.1


class ProgressBar:
    def __init__(self, stream: TextIO, clock: Callable[[], float] = time.monotonic, is_shown: bool = True) -> None:
        self._stream, self._clock = stream, clock
        self._due = clock() + _DELAY if is_shown else float("inf")
        self._drawn = 0

    def update(self, done: int, total: int) -> None:
        if self._clock() < self._due:
            return
        self._due = self._clock() + _INTERVAL
        count = f"{done:,}/{total:,} files"
        width = max(min(30, shutil.get_terminal_size().columns - len(count) - len("Checking [] ") - 1), 0)
        self._draw(f"Checking [{'#' * (width * done // total):-<{width}}] {count}")

    def close(self) -> None:
        self._due = float("inf")  # After Ctrl-C, the thread that checks may still report.
        if self._drawn:
            self._draw("")

    def _draw(self, line: str) -> None:
        self._drawn = max(self._drawn, len(line))  # First, in case Ctrl-C comes during the write.
        self._stream.write(f"\r{line:<{self._drawn}}\r")
        self._stream.flush()
