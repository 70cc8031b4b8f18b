"""What would outlive a rehearsal: its folders, the job's temporary files, and processes whose parents have gone."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator

from devlint.launch.ledger import JOURNAL, Ledger
from devlint.live.writes import scratch
from devlint.live.writes.journal import Journal

_CLOCK_ERROR = 2.0  # Seconds, in a process's time of birth.


class Leftovers:
    def __init__(self, pipe: int | None = None) -> None:
        self._pipe = pipe
        self._folders: dict[str, str] = {}

    def add(self, folder: str, kind: str) -> None:
        """`kind` is "ledger", "scratch" or "kept"."""
        self._folders[folder] = kind
        if self._pipe is not None:
            with contextlib.suppress(OSError):
                os.write(self._pipe, f"{json.dumps([folder, kind])}\n".encode())

    def clear(self) -> None:
        ledgers = [folder for folder, kind in self._folders.items() if kind == "ledger"]
        for folder in ledgers:
            end_processes(Ledger(folder))
        for folder, kind in self._folders.items():
            journal = Journal(os.path.join(folder, JOURNAL))  # What the job made with `tempfile` is real.
            journal.catch_up()
            for path in (*journal.new, *[folder] * (kind != "kept")):
                with contextlib.suppress(OSError):
                    scratch.remove(path)


@contextlib.contextmanager
def cleared() -> Iterator[Leftovers]:
    """When the block ends, or else by a small process that waits in case this one is killed outright."""
    pipe = _start_heir() if hasattr(os, "fork") else None
    leftovers = Leftovers(pipe)
    try:
        yield leftovers
    finally:
        leftovers.clear()
        if pipe is not None:
            with contextlib.suppress(OSError):
                os.write(pipe, b"\n")
            os.close(pipe)


def _start_heir() -> int:
    watched, held = os.pipe()
    if os.fork() != 0:
        os.close(watched)
        return held
    try:
        os.setsid()  # Signals are often sent to the whole group.
        os.dup2(watched, 0)
        os.closerange(1, max(1024, held + 1))
        leftovers = Leftovers()
        with open(0, "rb") as lines:
            for line in lines:
                if not line.strip():  # All has been cleared.
                    os._exit(0)
                leftovers.add(*json.loads(line))
        leftovers.clear()
    finally:
        os._exit(0)


def enrol(ledger: Ledger, folder: str) -> None:
    """At the start of each Python process, so that it is found even after `nohup ... &`."""
    ledger.note("process", str(os.getpid()), time.time())
    if ledger.notes("over") or not os.path.isdir(folder):
        os._exit(1)


def end_processes(ledger: Ledger) -> None:
    """Those that enrolled, and all below them. One that enrols later ends itself."""
    import psutil  # Not above: a child in another environment may lack it.

    ledger.note("over", "")
    for pid, enrolled in ledger.notes("process").items():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(int(pid))
            if process.create_time() < enrolled + _CLOCK_ERROR:  # Ids are used again.
                for each in (process, *process.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        each.kill()
