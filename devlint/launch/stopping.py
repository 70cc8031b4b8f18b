"""`--max-steps` and `--max-seconds`.

A process stops just before a step that would pass the shared step limit, so whatever follows its last step, such as a
save, still runs. When time is up the limit is lowered to the next step, and ranks that train in lockstep all stop
there: none is left waiting in a collective. A program that does not reach a step is interrupted instead, by
the `watchdog`. Neither happens while a file is being written.
"""

from __future__ import annotations

import atexit
import os
import threading

from devlint.launch.ledger import Control, Count, Ledger
from devlint.launch.options import Options
from devlint.launch.writing import Writing


class Stop(SystemExit):
    """Ends the program as `sys.exit()` would: `finally` blocks and exit handlers run."""


class Stopper:
    """One process's part."""

    def __init__(self, ledger: Ledger, options: Options) -> None:
        self.writing = Writing(ledger, options.ledger, options.started)
        self._ledger = ledger
        self._stopped_in: int | None = None  # A process that is forked while cleaning up has not been stopped itself.
        self._is_leaving = False

    @property
    def has_stopped(self) -> bool:
        return self._stopped_in == os.getpid()

    def install(self) -> None:
        self.writing.install(self.before_writing)

    def before_step(self) -> None:
        self.writing.between_files()
        if self._ledger.counts[Count.STEPS] >= self._ledger.control[Control.STEP_LIMIT]:
            self._ledger.counts[Count.STOPPED] = 1
            self.writing.wait()  # Now, since the program's own clean-up may terminate the writer.
            raise self.stop()

    def before_writing(self) -> None:
        """A loop that writes file after file would give a stop no moment between two, so it stops here."""
        thread = threading.current_thread()
        is_due = self._ledger.control[Control.ENDING] and not self.has_stopped
        if (is_due or (self._is_leaving and thread.daemon)) and not self.writing.is_busy(below=True):
            raise self.stop() if thread is threading.main_thread() else Stop(0)

    def stop(self) -> Stop:
        self._ledger.control[Control.LIMIT_REACHED] = 1
        if not self.has_stopped:
            self._stopped_in = os.getpid()
            atexit.register(self.wait_at_exit)  # The last to be registered runs first: before workers are terminated.
        return Stop(0)

    def wait_at_exit(self) -> None:
        self.writing.between_files()
        self.writing.wait()

    def leaving(self) -> None:
        """Daemon threads are about to die with the process."""
        if self.has_stopped:
            self._is_leaving = True
            self.wait_at_exit()
