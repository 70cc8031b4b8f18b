"""What would outlive a rehearsal: its folders, the job's temporary files, and processes whose parents have gone."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import time
from collections.abc import Iterator
from pathlib import Path

from devlint.knowledge.hollow_format import STOP
from devlint.launch.ledger import JOURNAL, Ledger
from devlint.live.writes import scratch
from devlint.live.writes.journal import Journal

_CLOCK_ERROR = 2.0  # Seconds, in a process's time of birth.
_SAMPLE = 1 << 16  # Bytes, by which text is told.


class Leftovers:
    def __init__(self, pipe: int | None = None) -> None:
        self._pipe = pipe
        self._folders: dict[str, str] = {}

    def add(self, folder: str, kind: str) -> None:
        """`kind` is "ledger", "scratch", "kept", or "sifted" for one that is kept and may hold invented values."""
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
            doomed = _unmarked(folder) if kind == "sifted" else [folder] * (kind != "kept")
            for path in (*journal.new, *doomed):
                with contextlib.suppress(OSError):
                    scratch.remove(path)


def _unmarked(folder: str) -> list[str]:
    """An export, as to NumPy or ONNX, cannot say that its values were invented, and would load like any other."""
    files = [path for path in Path(folder, scratch.MIRROR).rglob("*") if path.is_file() and not path.is_symlink()]
    return [str(path) for path in files if not _is_text_or_marked(path)]


def _is_text_or_marked(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        if b"\0" not in file.read(_SAMPLE):
            return True
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(STOP) >= 0
    return False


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
