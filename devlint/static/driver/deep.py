"""The conditions that parsing and analysis run under: a deep stack, and no automatic garbage collection."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_RECURSION_LIMIT = 60_000
_STACK_MEGABYTES = (255, 64, 16)  # Address space, not memory. Windows allows less than 256, and `ulimit -v` less still.


def run_deep(work: Callable[[], T]) -> T:
    """Call `work` in a thread with a large stack. Ctrl-C reaches the caller, and the thread ends with the process."""
    values: list[T] = []
    errors: list[BaseException] = []

    def target() -> None:
        try:
            values.append(work())
        except BaseException as error:
            errors.append(error)

    limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.disable()
    thread = _start(target)
    while thread.is_alive():
        thread.join(0.5)  # On Windows, a wait without a timeout cannot be interrupted.
    # Not in a `finally`: after Ctrl-C the thread is still running, and may be deeper than the old limit.
    sys.setrecursionlimit(limit)
    if was_collecting:
        gc.enable()
    if errors:
        raise errors[0]
    return values[0]


def _start(target: Callable[[], None]) -> threading.Thread:
    usual = threading.stack_size()
    try:
        for megabytes in _STACK_MEGABYTES:
            with contextlib.suppress(RuntimeError, ValueError):
                threading.stack_size(megabytes << 20)
                thread = threading.Thread(target=target, name="devlint", daemon=True)
                thread.start()
                return thread
    finally:
        threading.stack_size(usual)
    raise RuntimeError("cannot start a thread with a large enough stack")
