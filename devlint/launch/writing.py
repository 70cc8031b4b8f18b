"""The files that are being written, which a stop waits for.

The system says which files are open, so this holds for any library and any process. What it cannot say is which are
logs, and will never be closed. Those are the ones that a thread holds open from one step to the next, that `logging`
opened, or that take text at their end.
"""

from __future__ import annotations

import builtins
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from devlint.launch.ledger import Ledger
from devlint.live.writes import real
from devlint.live.writes.calls import StandIn, swap_everywhere

PATIENCE = 30.0  # Seconds, since a file was first seen or last grew by _GROWTH.
_GROWTH = 1 << 20
_AT_MOST = 600.0
_POLL = 0.05


class Writing:
    def __init__(self, ledger: Ledger, folder: str, started: float) -> None:
        self._ledger = ledger
        self._folder = os.path.realpath(folder)
        self._started = started
        self._opened = threading.local()
        self._seen: dict[str, tuple[float, float, int]] = {}  # When first, when it last grew, and to what size.

    def install(self, before_writing: Callable[[], None]) -> None:
        original = builtins.open

        def watched(*args: Any, **kwargs: Any) -> Any:
            mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
            opener = sys._getframe(2).f_globals.get("__name__", "")
            if not isinstance(mode, str) or set(mode) <= set("rbt") or opener.startswith("devlint.launch."):
                return original(*args, **kwargs)
            is_log = ("a" in mode and "b" not in mode) or opener.partition(".")[0] == "logging"
            if not is_log:
                before_writing()
            file = original(*args, **kwargs)
            if is_log:
                self._note_log(file)
            else:
                self._forget_log(file)
                vars(self._opened).setdefault("files", weakref.WeakSet()).add(file)
            return file

        swap_everywhere({id(original): StandIn(original, watched, "io:open")})

    def between_files(self) -> None:
        """This thread is at a step, or at its end, so what it has open is not in the middle of being saved."""
        for file in vars(self._opened).pop("files", ()):
            self._note_log(file)

    def _note_log(self, file: Any) -> None:
        with contextlib.suppress(ValueError, OSError):  # It is closed.
            self._ledger.record("log", _identity(file.fileno(), os.fstat(file.fileno())))

    def _forget_log(self, file: Any) -> None:
        """A deleted log's identity is soon given to another file."""
        self._ledger.withdraw("log", _identity(file.fileno(), os.fstat(file.fileno())))

    def wait(self) -> None:
        """For this process and all below it."""
        while self.is_busy(below=True):
            time.sleep(_POLL)

    def is_busy(self, below: bool) -> bool:
        now, busy = time.monotonic(), False
        given_up = {finding.text for finding in self._ledger.findings("unfinished")}
        seen = {}
        for path, size in self._open_files(below):
            first, grew, known_size = self._seen.get(path, (now, now, size))
            seen[path] = (first, now, size) if size >= known_size + _GROWTH else (first, grew, known_size)
            if now - seen[path][1] > PATIENCE or now - first > _AT_MOST:
                self._ledger.record("unfinished", path)
            elif path not in given_up:
                busy = True
        self._seen = seen if below else {**self._seen, **seen}
        return busy

    def _open_files(self, below: bool) -> Iterator[tuple[str, int]]:
        logs = {finding.text for finding in self._ledger.findings("log")}
        for process in processes(below):
            try:
                files, is_python = process.open_files(), "python" in process.name().lower()
            except Exception:  # It has ended, or is another user's.
                continue
            for file in files:
                # Only Linux gives the mode. A Python process's standard streams are logs; a command's may be its work.
                is_stream = 0 <= file.fd <= 2 and (is_python or file.fd == 2)
                if is_stream or getattr(file, "mode", "w") == "r" or file.path.startswith(self._folder):
                    continue
                with contextlib.suppress(OSError):
                    status = real.stat(file.path)
                    if status.st_mtime >= self._started and _identity(file.fd, status) not in logs:
                        yield file.path, status.st_size


def processes(below: bool) -> list[Any]:
    try:
        import psutil
    except ImportError:  # A child in another environment. The main process looks after it.
        return []
    this = psutil.Process()
    return [this, *this.children(recursive=True)] if below else [this]


def _identity(descriptor: int, status: os.stat_result) -> str:
    return f"{descriptor if os.name == 'posix' else ''}:{status.st_dev}:{status.st_ino}"
