"""A thread in each process that tells the watchdog where the program is, even while that is blocked in a collective."""

from __future__ import annotations

import _thread
import os
import sys
import threading
import time
from types import FrameType

import torch

from devlint.launch.ledger import Control, Count, Ledger
from devlint.live import frames
from devlint.text import harmless

_POLL = 0.1


def start(ledger: Ledger) -> None:
    """Not through `threading`, whose list of threads the program sees."""
    _thread.start_new_thread(_answer, (ledger, ledger.counts, threading.main_thread().ident or 0))


def _answer(ledger: Ledger, counts: memoryview, main_thread: int) -> None:
    progress, last, longest_gap = 0, time.monotonic(), 0.0
    while not ledger.control[Control.WHERE_ARE_YOU]:
        time.sleep(_POLL)
        if (reached := counts[Count.STEPS] + counts[Count.BACKWARD_PASSES]) != progress:
            longest_gap = max(longest_gap, time.monotonic() - last) if progress else 0
            progress, last = reached, time.monotonic()
    if counts[Count.STOPPED]:
        return
    if progress:
        is_late = time.monotonic() - last > 2 * longest_gap
        ledger.control[Control.OVERDUE if is_late else Control.ON_PACE] = 1
    if place := _users_line(sys._current_frames().get(main_thread)):
        ledger.record("waiting", harmless(f"{_name()}  {place}  {place.source()}"))


def _users_line(frame: FrameType | None) -> frames.Place | None:
    """A forked worker has its parent's frames below its own."""
    while frame is not None and frame.f_globals.get("__name__") != "multiprocessing.process":
        if frames.author(frame.f_code.co_filename) == "user":
            return frames.Place(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def _name() -> str:
    is_rank = torch.distributed.is_available() and torch.distributed.is_initialized()
    return f"rank {torch.distributed.get_rank()}" if is_rank else f"process {os.getpid()}"
