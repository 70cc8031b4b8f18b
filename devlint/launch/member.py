"""What every process of a run does from its start, with or without torch: it notes how its threads and it end."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from devlint.launch import children
from devlint.launch.ledger import Control, Ledger
from devlint.launch.options import Options
from devlint.launch.stopping import Stop, Stopper
from devlint.live.frames import author
from devlint.live.patching import Patches
from devlint.live.raised import chain

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

    from devlint.launch.watch import Watch

_LOST_A_PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|Failed to recv|Connection was likely closed")


class Member:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.ledger = Ledger(options.ledger)
        self.stopper = Stopper(self.ledger, options)
        self.watch: Watch | None = None  # The part that needs torch.
        self.main_pid: int | None = None

    def install(self) -> None:
        patches = Patches()
        patches.wrap(threading, "_make_invoke_excepthook", self._for_thread)  # Programs replace `excepthook` itself.
        # multiprocessing prints the error itself, and skips atexit.
        patches.on_import("multiprocessing.process", lambda it: patches.wrap(it.BaseProcess, "_bootstrap", self._work))
        atexit.register(self._at_exit)
        children.install(patches)
        if self.options.may_stop:
            self.stopper.install()

    def escaped(self, error: BaseException, *, from_worker: bool) -> None:
        """An exception has ended the program, a thread or a worker."""
        if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code):
            return
        with contextlib.suppress(Exception):  # The program's own error matters more than a fault in explaining it.
            is_explained = self.watch is not None and self.watch.escaped(error)
            own = next((link for link in chain(error) if not isinstance(link, SystemExit)), None)
            if from_worker and not is_explained and isinstance(own, Exception):
                text = f"{type(own).__name__}: {str(own).strip()}".partition("\n")[0]
                is_cut_off = self.stop_caused(own) or (_LOST_A_PEER.search(text) and self._error_ended_a_process())
                self.ledger.record("cut off" if is_cut_off else "crash", text, _place(own))
                if self.options.rehearsal and not _LOST_A_PEER.search(text):
                    self.ledger.note("traceback", text, _without_devlint(own))

    def _error_ended_a_process(self) -> bool:
        return any(not getattr(entry.about, "passed_over", False) for entry in self.ledger.findings("error"))

    def stop_caused(self, error: BaseException) -> bool:
        """Whether a process has only lost touch with one that devlint stopped, or been terminated in its turn."""
        if not self.ledger.control[Control.LIMIT_REACHED]:
            return False
        is_cut_off = isinstance(error, ConnectionError | EOFError) or _LOST_A_PEER.search(str(error)) is not None
        is_cleaning_up = any(isinstance(link, Stop) for link in chain(error))
        return is_cut_off or (bool(self.ledger.control[Control.ENDING]) and not is_cleaning_up)

    def leaving(self) -> None:
        if self.watch:
            self.watch.leaving()
        self.stopper.leaving()

    def _for_thread(self, make_hook: Callable[..., Any]) -> Callable[[threading.Thread], None]:
        show = make_hook()

        def ended(thread: threading.Thread) -> None:
            if (error := sys.exc_info()[1]) is not None and not isinstance(error, Stop):
                show(thread)
                self.escaped(error, from_worker=True)

        return ended

    def _work(self, bootstrap: Callable[..., int], process: BaseProcess, /, *args: Any, **kwargs: Any) -> int:
        run = process.run

        def watched() -> None:
            del process.run
            if self.watch and not process.daemon:
                self.watch.forked()
            try:
                run()
            except BaseException as error:
                self.escaped(error, from_worker=True)
                raise
            finally:
                self.leaving()

        process.run = watched  # type: ignore[method-assign]
        return bootstrap(process, *args, **kwargs)

    def _at_exit(self) -> None:
        # Not sys.excepthook, which programs replace. Test runners set these too, for an error that they have caught.
        error, where = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
        if error is not None and where is not None and where.tb_frame.f_back is None and os.getpid() != self.main_pid:
            # A child without torch is a tool, and whether it may fail is for its caller to say.
            self.escaped(error, from_worker=self.watch is not None)
        self.leaving()


def _without_devlint(error: BaseException) -> str:
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if author(frame.filename) != "devlint"]
    return "".join(shown.format())


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return f"{os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""


_member: Member | None = None


def join(payload: dict[str, Any]) -> Member:
    """This process's membership, which the first call begins."""
    global _member
    if _member is None:
        _member = Member(Options(**payload))
        _member.install()
    return _member
