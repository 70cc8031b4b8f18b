"""The conditions that parsing and analysis run under: a deep stack, and no work that a check can do without."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Callable

from devlint.static.source import quick_nodes

_RECURSION_LIMIT = 60_000
_STACK_MEGABYTES = (255, 64, 16)  # Address space, not memory. Windows allows less than 256, and `ulimit -v` less still.
_FRAME_SLOTS = 1 << 17  # Blocks come in powers of two, so as many again are left over.
_ONE_AT_A_TIME = threading.Lock()  # The limit belongs to the process, so one check must not lower it under another.


def run_deep(work: Callable[[], None]) -> None:
    """Call `work` in a thread with a large stack. Ctrl-C reaches the caller, and the thread ends with the process."""
    errors: list[BaseException] = []

    def target() -> None:
        try:
            _with_room(work)
        except BaseException as error:
            errors.append(error)

    with _ONE_AT_A_TIME:
        undo = contextlib.ExitStack()
        undo.callback(sys.setrecursionlimit, sys.getrecursionlimit())
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        if threading.active_count() == 1:
            _take_shortcuts(undo)
        thread = _start(target)
        while thread.is_alive():
            thread.join(0.5)  # On Windows, a wait without a timeout cannot be interrupted.
        undo.close()  # Not after Ctrl-C: the thread is still running then, and may be deeper than the old limit.
    if errors:
        raise errors[0]


def _with_room(work: Callable[[], None]) -> None:
    """Call `work` from a frame so large that the block which CPython gets for it has room for all the later frames.

    Otherwise it maps and unmaps a small block each time that the depth of calls crosses the end of one.
    """

    def call() -> None:
        work()

    call.__code__ = call.__code__.replace(co_stacksize=_FRAME_SLOTS)
    call()


def _take_shortcuts(undo: contextlib.ExitStack) -> None:
    """These change the whole process, so they are only for one that has no other thread."""
    if gc.isenabled():
        gc.disable()
        undo.callback(gc.enable)
    quick_nodes.switch_on(undo)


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
