"""What has become of each path, in a file that every process of the run appends to and follows."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from typing import Literal

from devlint.live.writes import real

if sys.platform != "win32":
    import fcntl

State = Literal["new", "covered", "restored"]


class Journal:
    """It keeps no descriptor open, since a program may close them all. If the file has gone, it carries on alone."""

    def __init__(self, path: str) -> None:
        self.new: set[str] = set()
        self.covered: dict[str, set[str]] = {}  # The names, by folder.
        self._path = path
        self._read_up_to = 0
        self._renew_lock()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock, self._held = threading.RLock(), False

    def is_covered(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return name in self.covered.get(folder, ())

    def catch_up(self) -> None:
        try:
            if real.stat(self._path).st_size == self._read_up_to:
                return
            with self._lock, real.FileIO(self._path) as file:
                file.seek(start := self._read_up_to)
                whole_lines = file.readall().rpartition(b"\n")[0]
                for line in whole_lines.splitlines():
                    with contextlib.suppress(ValueError):  # Empty, or cut short by a full disk.
                        self._apply(*json.loads(line))
                self._read_up_to = start + len(whole_lines) + bool(whole_lines)
        except FileNotFoundError:
            return

    def note(self, state: State, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            descriptor = real.open(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, f"\n{json.dumps([state, path])}\n".encode())
            finally:
                os.close(descriptor)
        self._apply(state, path)

    def _apply(self, state: State, path: str) -> None:
        folder, name = os.path.split(path)
        if state == "new":
            self.new.add(path)
        elif state == "covered":
            self.covered.setdefault(folder, set()).add(name)
        else:
            self.covered[folder].discard(name)

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        """Up to date, and with no other thread or process deciding about a path. It nests."""
        with self._lock, contextlib.ExitStack() as stack:
            if not self._held and sys.platform != "win32":
                self._held = True
                stack.callback(setattr, self, "_held", False)
                with contextlib.suppress(OSError):
                    file = stack.enter_context(real.FileIO(self._path, "r+"))
                    fcntl.flock(file, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing is not enough if a fork has a copy.
            self.catch_up()
            yield
