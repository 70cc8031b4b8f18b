"""In the main process: keep the time, and see to it that a program that should stop does."""

from __future__ import annotations

import _thread
import contextlib
import multiprocessing
import signal
import sys
import threading
import time
from collections.abc import Callable

from devlint.launch import writing
from devlint.launch.ledger import Control, Count
from devlint.launch.member import Member
from devlint.launch.stopping import Stop
from devlint.live.raised import chain

_POLL = 0.05
_TO_REACH_A_STEP = 3.0  # Seconds, and then as long as it takes to see whether the program is idle.
_TO_SEE_IF_IDLE = 2.0
_IDLE = 0.04  # The share of a core that a waiting process uses at most, for its polling threads.
_TO_ANSWER = 0.5
_TO_RESPOND = 5.0
_TO_CLEAN_UP = 60.0

# A signal, because it also ends a sleep or a wait. Programs leave this one alone.
if sys.platform == "win32":
    _SIGNAL = signal.SIGBREAK
else:
    _SIGNAL = signal.SIGVTALRM


class Watchdog:
    def __init__(self, member: Member, abandon: Callable[[], object]) -> None:
        self.timed_out = False
        self.found_stuck = False
        self.unwinding = False  # The program has stopped, and is cleaning up.
        self._ledger, self._stopper = member.ledger, member.stopper
        self._max_seconds = member.options.max_seconds
        self._abandon = abandon
        self._done = threading.Event()

    def start(self) -> None:
        signal.signal(_SIGNAL, self._on_signal)
        _thread.start_new_thread(self._watch, ())  # Not through `threading`: a program may join every thread it lists.

    def cancel(self) -> None:
        self._done.set()

    def terminate_workers(self) -> None:
        """Python would wait for them at exit."""
        self._ledger.control[Control.ENDING] = 1
        self._stopper.wait_at_exit()
        for child in multiprocessing.active_children():
            child.terminate()

    def _watch(self) -> None:
        self._wait_for_a_limit()
        if self._done.wait(_TO_REACH_A_STEP if self._total(Count.STEPS) else 0):
            return
        self._examine()
        self._ledger.control[Control.ENDING] = 1
        if self._outlasts(0):
            self._interrupt()
            # It may swallow the exception, be stuck outside Python, or wait for a thread that goes on.
            if self._outlasts(_TO_RESPOND) and self._outlasts(_TO_CLEAN_UP if self._is_cleaning_up() else 0):
                self.terminate_workers()
                self._abandon()

    def _total(self, slot: Count) -> int:
        return sum(counts[slot] for counts in self._ledger.all_counts())

    def _examine(self) -> None:
        """Ask each process where it is. The job is stuck if all of them are idle, and a step is late."""
        control = self._ledger.control
        is_idle = bool(self._total(Count.STEPS) or self._total(Count.BACKWARD_PASSES)) and self._is_idle()
        control[Control.WHERE_ARE_YOU] = 1
        if not self._done.wait(_TO_ANSWER) and is_idle and not control[Control.ON_PACE]:
            self.found_stuck = bool(control[Control.OVERDUE] or not self._total(Count.STOPPED))

    def _is_idle(self) -> bool:
        before = _seconds_used()
        self._done.wait(_TO_SEE_IF_IDLE)
        after = _seconds_used()
        used = [seconds - before.get(pid, 0) for pid, seconds in after.items()]
        return max(used, default=0) < _IDLE * _TO_SEE_IF_IDLE and not self._stopper.writing.is_busy(below=True)

    def _interrupt(self) -> None:
        if sys.platform == "win32":
            _thread.interrupt_main(_SIGNAL)
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

    def _is_cleaning_up(self) -> bool:
        """Only the main thread can tell, so ask it."""
        self._interrupt()
        self._done.wait(1)
        return self.unwinding

    def _wait_for_a_limit(self) -> None:
        control, elapsed, last = self._ledger.control, 0.0, time.monotonic()
        while not control[Control.LIMIT_REACHED] and not self._done.wait(_POLL):
            now = time.monotonic()
            elapsed, last = elapsed + (0 if _torch_is_loading() else now - last), now
            if self._max_seconds is not None and elapsed >= self._max_seconds:
                furthest = max((counts[Count.STEPS] for counts in self._ledger.all_counts()), default=0)
                self.timed_out = True
                control[Control.STEP_LIMIT] = min(control[Control.STEP_LIMIT], furthest + 2)
                return

    def _outlasts(self, seconds: float) -> bool:
        """Whether the program is still running after this long, and after any file that is then being written."""
        while not self._done.wait(seconds) and self._stopper.writing.is_busy(below=True):
            seconds = _POLL
        return not self._done.is_set()

    def _on_signal(self, *_: object) -> None:
        self.unwinding = self.unwinding or any(isinstance(link, Stop) for link in chain(sys.exc_info()[1]))
        if self.unwinding or self._done.is_set():
            return
        if not self._stopper.writing.is_busy(below=False):
            raise self._stopper.stop()
        retry = threading.Timer(_POLL, self._interrupt)  # The file was begun after the watchdog looked.
        retry.daemon = True
        retry.start()


def _seconds_used() -> dict[int, float]:
    used = {}
    for process in writing.processes(below=True):
        with contextlib.suppress(Exception):  # It has ended.
            used[process.pid] = sum(process.cpu_times()[:4])  # Its own, and those of the children it has waited for.
    return used


def _torch_is_loading() -> bool:
    """Seconds go by before the program has done anything, and an interrupted import of torch can crash."""
    modules = (sys.modules.get(name) for name in ("torch", "torch._dynamo"))  # The first optimizer imports the second.
    return any(getattr(getattr(module, "__spec__", None), "_initializing", False) for module in modules)
