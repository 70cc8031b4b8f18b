"""The terminal during a rehearsal: the job's own output, and below it a line of progress."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from typing import TextIO

_CLEAR = "\r\x1b[K"


class Console:
    def __init__(
        self, write: Callable[[TextIO, str | bytes], None], stdout: TextIO, *, is_live: bool, shows_stderr: bool
    ) -> None:
        """`stdout` is where the job's standard output goes."""
        self._write, self._stdout, self._is_live, self._shows_stderr = write, stdout, is_live, shows_stderr
        self._progress = ""

    def job_wrote(self, data: bytes, to_stderr: bool) -> None:
        if data and (self._shows_stderr or not to_stderr):
            self.progress("")
            self._write(sys.stderr if to_stderr else self._stdout, data)

    def say(self, line: str) -> None:
        self.progress("")
        self._write(sys.stderr, f"devlint: {line}\n")

    def progress(self, line: str) -> None:
        if self._is_live and line != self._progress:
            self._progress = line
            self._write(sys.stderr, _CLEAR + line[: shutil.get_terminal_size().columns - 1])
