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
import re
import shutil
import struct
import tempfile
import time
from pathlib import Path
from typing import Literal, NamedTuple

# "raised" is a simulated error that the program may yet catch. If it escapes, it is recorded again as an "error".
Kind = Literal["error", "warning", "raised", "limit"]

NO_LIMIT = 1 << 62


class Count(enum.IntEnum):
    """The slots of one process's file."""

    STEPS = 0
    SAVES = 1
    LOADS = 2
    TOUCHED_GPU = 3
    SAVING = 4


class Control(enum.IntEnum):
    """The slots of the file that all processes share."""

    STEP_LIMIT = 0  # No process takes more steps than this.
    LIMIT_REACHED = 1


class Finding(NamedTuple):
    kind: Kind
    text: str
    place: str  # As file.py:N, where known.
    time: float


def create(max_steps: int | None) -> str:
    """Returns the folder."""
    folder = tempfile.mkdtemp(prefix="devlint-run-")
    Ledger(folder).control[Control.STEP_LIMIT] = min(max_steps or NO_LIMIT, NO_LIMIT)
    return folder


class Ledger:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self.control = _mapped(self._folder / "control", len(Control))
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

    def record(self, kind: Kind, text: str, place: str = "") -> bool:
        """Whether it is new. A bug that every rank meets, each on its own GPU, is one finding."""
        on_any_rank = re.sub(r"\[rank \d+\] |(?<=cuda):\d+| ", "", text)
        return self._create(on_any_rank, kind, json.dumps(Finding(kind, text, place, time.time())))

    def claim(self, cause: str) -> bool:
        """Whether this process is the first to meet this cause."""
        return self._create(cause, "cause", "")

    def _create(self, key: str, suffix: str, content: str) -> bool:
        name = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        try:
            with open(self._folder / f"{name}.{suffix}", "x", encoding="ascii") as file:
                file.write(content)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def findings(self, kind: Kind) -> list[Finding]:
        """Oldest first."""
        found = []
        for data in self._read(f"*.{kind}"):
            with contextlib.suppress(ValueError):  # Its writer was killed.
                found.append(Finding(*json.loads(data)))
        return sorted(found, key=lambda finding: finding.time)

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
