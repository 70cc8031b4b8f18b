"""A process that outlives the program, to close a run that cannot close itself: one that is killed, or crashes.

A signal handler would not do. The program could see it, and could not be terminated while it is stuck outside Python.
"""

from __future__ import annotations

import contextlib
import os
import signal

from devlint.launch import program, verdict
from devlint.launch.ledger import Ledger
from devlint.launch.options import Options


def start(options: Options) -> None:
    """Call it before the program has started a thread. The survivor only waits for the end of a pipe."""
    if not hasattr(os, "fork"):
        return
    with contextlib.suppress(OSError):  # No process to spare: the run does without.
        watched, held = os.pipe()
        if (child := os.fork()) == 0:
            try:
                if os.fork() == 0:  # A grandchild, so that the program's `os.wait()` never sees it.
                    os.close(held)
                    _outlive(watched, options)
            finally:
                os._exit(0)
        os.close(watched)
        unreleased = [held]
        os.register_at_fork(after_in_child=lambda: _release(unreleased))
        os.waitpid(child, 0)


def _release(descriptors: list[int]) -> None:
    """A forked worker must not keep the pipe open, nor a worker's worker close whatever has that number by then."""
    with contextlib.suppress(OSError):
        if descriptors:
            os.close(descriptors.pop())


def _outlive(watched: int, options: Options) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)  # They are often sent to the whole process group.
    os.dup2(watched, 0)
    os.closerange(1, 2)  # All but stderr, so that nobody waits for this process to close a file.
    os.closerange(3, 1024)
    os.read(0, 1)
    if os.path.isdir(options.ledger):
        ledger = Ledger(options.ledger)
        _, line = verdict.judge(options, ledger, verdict.Ending())
        ledger.remove()
        program.say(f"{line} The program was killed, crashed or replaced itself.")
