"""Ending a job whose hang has been named. The rank that names it tells the main process, which ends them all."""

from __future__ import annotations

import _thread
import contextlib
import os
import time
from collections.abc import Callable
from typing import NoReturn

from devlint.launch import program, writing
from devlint.launch.ledger import Control, Ledger

_POLL = 0.05
_TO_BE_ENDED = 30.0  # Seconds. The main process may be gone, or be a rank that is stuck with the interpreter's lock.
_exit = os._exit


def await_the_end(ledger: Ledger) -> NoReturn:
    """In a rank. To go on, or to exit, would only make the other ranks fail with errors that mislead."""
    program.flush_streams()
    ledger.control[Control.HUNG] = 1
    time.sleep(_TO_BE_ENDED)
    _exit(1)


def end_the_job_if_it_hangs(ledger: Ledger, close: Callable[[int], int]) -> None:
    """In the main process. `close` gives the verdict."""

    def watch() -> None:
        while not ledger.control[Control.HUNG]:
            time.sleep(_POLL)
        below = writing.processes(below=True)[1:]
        status = close(1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # A launcher would complain of its workers' deaths.
        for process in below:  # Parents first, so that none is there to complain or to start another.
            with contextlib.suppress(Exception):  # It has ended.
                process.kill()
        _exit(status)

    _thread.start_new_thread(watch, ())  # Not through `threading`: a program may join every thread it lists.
