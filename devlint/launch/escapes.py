"""See the exceptions that end a thread or a worker process, without changing what becomes of them."""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from devlint.live.patching import Patches


def install(patches: Patches, escaped: Callable[[BaseException], None], leaving: Callable[[], None]) -> None:
    """`leaving` is called at the end of each process."""

    def in_thread(original: Callable[..., None], failure: threading.ExceptHookArgs) -> None:
        original(failure)
        if failure.exc_value is not None:
            escaped(failure.exc_value)

    def in_process(original: Callable[..., int], process: BaseProcess, /, *args: Any, **kwargs: Any) -> int:
        run = process.run

        def watched() -> None:
            del process.run
            try:
                run()
            except BaseException as error:
                escaped(error)
                raise
            finally:
                leaving()

        process.run = watched  # type: ignore[method-assign]
        return original(process, *args, **kwargs)

    def at_exit() -> None:
        # Not sys.excepthook, which programs replace.
        if (error := getattr(sys, "last_value", None)) is not None:
            escaped(error)
        leaving()

    patches.wrap(threading, "excepthook", in_thread)
    patches.wrap(BaseProcess, "_bootstrap", in_process)  # multiprocessing prints the error itself, and skips atexit.
    atexit.register(at_exit)
