"""What all the processes of one run have seen, kept in a temporary folder.

Workers are killed, or leave through `os._exit`, so nothing waits for the end of a process: its counts are a
memory-mapped file, and a finding is a file whose creation also decides which process saw it first. If the folder has
gone, as it has for a process that outlives the run, everything here carries on without it.
"""

from __future__ import annotations

import contextlib
import enum
import hashlib
import json
import mmap
import os
import shutil
import struct
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from devlint.live.findings import Finding

Kind = Literal[
    "error",
    "warning",
    "raised",  # A device error that the program may yet catch. It is recorded again as an error or as one of these:
    "caught",
    "excused",  # A test expected it, or a fallback did the work.
    "tested",  # A test runner caught it, and its exit status says whether it was expected.
    "limit",  # Of the simulator. It ended a thread or a process.
    "limit met",
    "crash",  # A worker's own exception.
    "cut off",  # One that the stop of another process caused.
    "unguarded",
    "waiting",  # Where a process was when the run was stopped.
    "log",  # A file that stays open from step to step, which a stop does not wait for.
    "unfinished",  # A file that a stop gave up waiting for.
]
_KINDS = get_args(Kind)

NO_LIMIT = 1 << 62
JOURNAL = "journal"  # See devlint.live.writes.
LEFT_OUT = "left-out"  # A line for each Python child that is no part of the run.


class Count(enum.IntEnum):
    """The slots of one process's file."""

    STEPS = 0
    SAVES = 1
    LOADS = 2
    TOUCHED_GPU = 3
    BACKWARD_PASSES = 4
    STOPPED = 5


class Control(enum.IntEnum):
    """The slots of the file that all processes share. One for each kind follows: whether a record of it was lost."""

    STEP_LIMIT = 0  # No process takes more steps than this.
    LIMIT_REACHED = 1
    ENDING = 2  # Processes are about to be interrupted or terminated, so they begin no new file.
    WHERE_ARE_YOU = 3
    ON_PACE = 4  # An answer: the process's next step is not yet late.
    OVERDUE = 5  # Another: it is.
    HUNG = 6  # A rank has named a hang.


class Entry(NamedTuple):
    about: Finding | str  # A device bug, or a plain note.
    place: str = ""  # As file.py:N, where known.
    time: float = 0

    @property
    def text(self) -> str:
        return str(self.about)

    @property
    def key(self) -> str:
        """A bug that every rank meets, each on its own GPU, is one finding."""
        return self.about.cause if isinstance(self.about, Finding) else self.about


def create(max_steps: int | None) -> str:
    """Returns the folder."""
    folder = tempfile.mkdtemp(prefix="devlint-run-")
    Ledger(folder).control[Control.STEP_LIMIT] = min(max_steps or NO_LIMIT, NO_LIMIT)
    for name in (JOURNAL, LEFT_OUT):
        Path(folder, name).touch()
    return folder


class Ledger:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self.control = _mapped(self._folder / "control", len(Control) + len(_KINDS))
        self.control[Control.STEP_LIMIT] = self.control[Control.STEP_LIMIT] or NO_LIMIT
        self._counts: tuple[int, memoryview] | None = None

    @property
    def counts(self) -> memoryview:
        """This process's own, also after a fork."""
        if self._counts is None or self._counts[0] != os.getpid():
            self._counts = os.getpid(), _mapped(self._folder / f"{os.getpid()}-{time.time_ns()}.counts", len(Count))
        return self._counts[1]

    def all_counts(self) -> list[tuple[int, ...]]:
        layout = struct.Struct(f"{len(Count)}q")
        return [layout.unpack(data) for data in self._read("*.counts") if len(data) == layout.size]

    def record(self, kind: Kind, about: Finding | str, place: str = "") -> bool:
        """Whether it is new."""
        content = json.dumps([vars(about) if isinstance(about, Finding) else about, place, time.time()], default=str)
        try:
            with open(self._file(kind, about), "x", encoding="ascii") as file:
                file.write(content)
        except FileExistsError:
            return False
        except OSError:  # The disk is full. This file was written in time.
            self.control[len(Control) + _KINDS.index(kind)] = 1
        return True

    def withdraw(self, kind: Kind, note: str) -> None:
        with contextlib.suppress(OSError):
            self._file(kind, note).unlink()

    def _file(self, kind: Kind, about: Finding | str) -> Path:
        return self._folder / f"{hashlib.sha256(Entry(about).key.encode(errors='replace')).hexdigest()}.{kind}"

    def findings(self, kind: Kind) -> list[Entry]:
        """Oldest first. One that could not be written has no text, and still counts."""
        found, lost = [], Entry("")
        for data in self._read(f"*.{kind}"):
            try:
                about, place, when = json.loads(data)
                found.append(Entry(Finding.from_json(about) if isinstance(about, dict) else about, place, when))
            except ValueError:
                found.append(lost)
        if not found and self.control[len(Control) + _KINDS.index(kind)]:
            found.append(lost)
        return sorted(found, key=lambda entry: entry.time)

    def note(self, topic: str, key: str, value: Any = None) -> None:
        """Tell whoever judges the run something that JSON can hold. A later note with the same key replaces it."""
        path = self._folder / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()}.{topic}.note"
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps([time.time(), key, value], default=str), encoding="ascii")
            draft.replace(path)

    def notes(self, topic: str) -> dict[str, Any]:
        """By key, oldest first."""
        rows = sorted(map(json.loads, self._read(f"*.{topic}.note")), key=lambda row: row[:2])
        return {key: value for _, key, value in rows}

    def left_out(self) -> list[str]:
        return list(dict.fromkeys(b"".join(self._read(LEFT_OUT)).decode(errors="replace").splitlines()))

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _read(self, pattern: str) -> list[bytes]:
        try:
            return [path.read_bytes() for path in self._folder.glob(pattern)]
        except OSError:
            return []


def _mapped(path: Path, slots: int) -> memoryview:
    size = 8 * slots
    try:
        with open(path, "a+b", buffering=0) as file:
            file.write(bytes(size - file.tell()))
            return memoryview(mmap.mmap(file.fileno(), size)).cast("q")
    except (OSError, ValueError):
        return memoryview(bytearray(size)).cast("q")
