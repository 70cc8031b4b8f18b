"""Worker processes. Unlike the standard pools, this one knows which file a dead worker had, and goes on without it."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from devlint.static.driver.result import FileResult, failed

_FORKS = sys.platform == "linux"  # Forking hands on the imports, which are slow. Elsewhere it is not safe.
_AHEAD = 2  # Files that a worker holds at once, so that it never waits for the next.

OnResult = Callable[[FileResult], None]
Check = Callable[[Iterable[str], OnResult], None]


class _Worker:
    def __init__(self, check: Check, share: deque[str], others: list[_Worker]) -> None:
        context: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
        self.share = share
        self.held: deque[str] = deque()
        self.pipe, theirs = context.Pipe()
        inherited = [worker.pipe for worker in (self, *others)] if _FORKS else []
        self.process = context.Process(target=_serve, args=(check, theirs, inherited), daemon=True)
        with _interrupts_held():
            self.process.start()
        theirs.close()

    def feed(self, shares: list[deque[str]]) -> None:
        while len(self.held) < _AHEAD and (self.share or (not self.held and any(shares))):
            self.held.append(self.share.popleft() if self.share else max(shares, key=len).pop())
            with contextlib.suppress(OSError):  # Its death shows when the pipe is read.
                self.pipe.send(self.held[-1])

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def check_in_parallel(check: Check, paths: Sequence[str], jobs: int, on_result: OnResult) -> None:
    """Each worker takes a run of neighbouring files, which share their imports, and then helps the others."""
    shares = [deque(paths[len(paths) * index // jobs : len(paths) * (index + 1) // jobs]) for index in range(jobs)]
    workers: list[_Worker] = []
    try:
        for share in shares:
            workers.append(_Worker(check, share, workers))
            workers[-1].feed(shares)
        while busy := {worker.pipe: worker for worker in workers if worker.held}:
            for pipe in wait(list(busy)):
                worker = busy[pipe]
                path = worker.held.popleft()
                try:
                    result = worker.pipe.recv()
                except (EOFError, OSError):
                    worker.stop()
                    result = failed(path, _death(worker.process.exitcode))
                    worker.share.extendleft(worker.held)
                    workers.remove(worker)
                    worker = _Worker(check, worker.share, workers)
                    workers.append(worker)
                worker.feed(shares)
                on_result(result)
    finally:
        for worker in workers:
            worker.stop()


def _serve(check: Check, pipe: Connection, inherited: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends the run.
    for other in inherited:
        other.close()  # Or this worker would outlive a parent that is killed.
    gc.freeze()  # Collecting what was inherited would copy its pages.
    with contextlib.suppress(EOFError, OSError):
        check(iter(pipe.recv, None), pipe.send)


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker starts with Ctrl-C blocked, so that it prints no traceback before it can ignore it."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _death(status: int) -> str:
    how = f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
    return f"the process that was checking it {how}"
