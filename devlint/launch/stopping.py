"""`--max-steps` and `--max-seconds`.

A process stops just before a step that would pass the shared step limit, so whatever follows its last step, such as a
save, still runs. When time is up the limit is lowered to the next step, and ranks that train in lockstep all stop
there: none is left waiting in a collective. A program that does not reach a step is interrupted instead.
"""

from __future__ import annotations

import _thread
import multiprocessing
import signal
import sys
import threading
import time
from collections.abc import Callable

from devlint.launch.ledger import Control, Count, Ledger

_POLL = 0.05
_TO_REACH_A_STEP = 5.0  # Seconds.
_TO_RESPOND = 5.0
_TO_CLEAN_UP = 60.0
_FOR_A_SAVE = 600.0  # A process that was killed while saving never says that it has finished.

# A signal, because it also ends a sleep or a wait. Programs leave this one alone.
if sys.platform == "win32":
    _SIGNAL = signal.SIGBREAK
else:
    _SIGNAL = signal.SIGVTALRM


class Stop(SystemExit):
    """Ends the program as `sys.exit()` would: `finally` blocks and exit handlers run."""


def before_step(ledger: Ledger) -> None:
    if ledger.counts[Count.STEPS] >= ledger.control[Control.STEP_LIMIT]:
        ledger.control[Control.LIMIT_REACHED] = 1
        raise Stop(0)


def terminate_workers() -> None:
    """Python would wait for them at exit."""
    for child in multiprocessing.active_children():
        child.terminate()


class Watchdog:
    """In the main process: keeps the time, and sees to it that a program that should stop does."""

    def __init__(self, ledger: Ledger, max_seconds: float | None, abandon: Callable[[], object]) -> None:
        self.timed_out = False
        self.unwinding = False  # The program has stopped, and is cleaning up.
        self._ledger = ledger
        self._max_seconds = max_seconds
        self._abandon = abandon
        self._done = threading.Event()

    def start(self) -> None:
        signal.signal(_SIGNAL, self._on_signal)
        threading.Thread(target=self._watch, name="devlint-watchdog", daemon=True).start()

    def cancel(self) -> None:
        self._done.set()

    def _watch(self) -> None:
        self._wait_for_a_limit()
        stepping = any(counts[Count.STEPS] for counts in self._ledger.all_counts())
        if self._outlasts(_TO_REACH_A_STEP if stepping else 0):
            self._interrupt()
            # It may swallow the exception, be stuck outside Python, or wait for a thread that goes on.
            if self._outlasts(_TO_RESPOND) and self._outlasts(_TO_CLEAN_UP if self._is_cleaning_up() else 0):
                terminate_workers()
                self._abandon()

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
        """Whether the program is still running after this long, and after any save that is then under way."""
        if self._done.wait(seconds):
            return False
        give_up = time.monotonic() + _FOR_A_SAVE
        while any(counts[Count.SAVING] for counts in self._ledger.all_counts()) and time.monotonic() < give_up:
            self._done.wait(_POLL)
        return not self._done.is_set()

    def _on_signal(self, *_: object) -> None:
        self.unwinding = self.unwinding or isinstance(sys.exc_info()[1], Stop)
        if self.unwinding or self._done.is_set():
            return
        self._ledger.control[Control.LIMIT_REACHED] = 1
        if self._ledger.counts[Count.SAVING]:  # It began after the watchdog looked.
            retry = threading.Timer(_POLL, self._interrupt)
            retry.daemon = True
            retry.start()
        else:
            raise Stop(0)


def _torch_is_loading() -> bool:
    """Seconds go by before the program has done anything, and an interrupted import of torch can crash."""
    modules = (sys.modules.get(name) for name in ("torch", "torch._dynamo"))  # The first optimizer imports the second.
    return any(getattr(getattr(module, "__spec__", None), "_initializing", False) for module in modules)
