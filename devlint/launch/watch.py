"""In each process that imports torch: start the guard, count what happens, and report what is found."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from devlint.knowledge import catalog
from devlint.launch import escapes, program, stopping
from devlint.launch.ledger import Count, Kind, Ledger
from devlint.launch.options import Options
from devlint.launch.summary import say
from devlint.live import frames
from devlint.live.patching import Patches
from devlint.runtime import compiling
from devlint.runtime.errors import DeviceMismatchError, DeviceWarning
from devlint.runtime.guard import guard

if TYPE_CHECKING:
    from devlint.simulator import Mismatch

# Every optimizer's `step` is wrapped in a function with this code, which calls the hooks.
_STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__

_watch: Watch | None = None


def start(payload: dict[str, Any]) -> None:
    global _watch
    _watch = Watch(Options(**payload))


def escaped(error: BaseException) -> None:
    if _watch is not None:
        _watch.escaped(error)


def before_showing(error: BaseException) -> None:
    if _watch is not None:
        _watch.drop_repeat(error)


def explains(error: BaseException) -> bool:
    """Whether it is a device error, or a limit of the simulator."""
    return _watch is not None and _watch.explain(error) is not None


def leaving() -> None:
    if _watch is not None:
        _watch.note_gpu_use()


class Watch:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._ledger = Ledger(options.ledger)
        self._ignored = {rule.code for entry in options.ignore if (rule := catalog.find(entry))}
        self._passed_over: dict[frames.Place | None, set[str]] = {}  # The rules that the guard would raise, by line.
        self._repeats: set[str] = set()  # Reports of the simulator's that say again what the guard has said.
        self._simulator = None
        if options.gpus is not None:
            from devlint import simulator

            self._simulator, self._simulation = simulator, simulator.current()
            assert self._simulation is not None, "the simulator's entry is registered before this one"
            self._simulation.on_mismatch = self._on_mismatch
            self._simulation.on_first_use = self.note_gpu_use
            self._simulation.on_warning = self._on_simulation_warning
        try:
            on_mismatch = "warn" if options.keep_going else options.on_mismatch
            self._guard = guard(device=options.device, on_mismatch=on_mismatch, ignore=options.ignore)
        except TypeError as error:
            say(f"devlint: error: {error}")
            raise SystemExit(2) from None
        self._guard.on_warning = self._on_warning
        self._guard.__enter__()  # Not start(), which would explain an uncaught error a second time.

        patches = Patches()
        compiling.wrap(patches, torch, "save", self._save, also=torch.serialization)
        compiling.wrap(patches, torch, "load", self._load, also=torch.serialization)
        register_optimizer_step_pre_hook(_disable_dynamo(lambda optimizer, *_: self._step(optimizer)))
        escapes.install(patches, self.escaped, self.note_gpu_use)
        self.note_gpu_use()

    # Counting

    def _count(self, slot: Count) -> None:
        self._ledger.counts[slot] += 1
        self.note_gpu_use()

    def _step(self, optimizer: Optimizer) -> None:
        if _steps_on_stack(sys._getframe()) <= 1:  # A step that a wrapper or a subclass passes on is the same step.
            stopping.before_step(self._ledger)
            self._count(Count.STEPS)

    def _save(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        counts = self._ledger.counts
        counts[Count.SAVING] += 1
        try:
            result = original(*args, **kwargs)
        finally:
            counts[Count.SAVING] -= 1
        if not _pickling_a_storage():
            self._count(Count.SAVES)
        return result

    def _load(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        loaded = original(*args, **kwargs)
        if not _pickling_a_storage():
            self._count(Count.LOADS)
        return loaded

    def note_gpu_use(self) -> None:
        counts = self._ledger.counts
        if not counts[Count.TOUCHED_GPU]:
            touched = self._simulation.touched_gpu if self._simulator and self._simulation else _used_a_real_gpu()
            counts[Count.TOUCHED_GPU] = touched

    # Reporting

    def _report(self, kind: Kind, text: str, heading: str = "", cause: str | None = None) -> None:
        if (cause is None or self._ledger.claim(cause)) and self._ledger.record(kind, text):
            say(f"\n{heading}{text}\n")

    def _on_warning(self, warning: DeviceWarning) -> None:
        """The guard's. They bypass `warnings`, which many training scripts silence altogether."""
        if self._options.keep_going and self._options.on_mismatch == "raise" and warning.severity == "error":
            self._passed_over.setdefault(frames.user_place(), set()).add(warning.code)
            self._report("error", str(warning), "devlint.DeviceMismatchError: ")
        else:
            self._report("warning", str(warning), "devlint.DeviceWarning: ")

    def _on_simulation_warning(self, warning: Warning) -> None:
        if str(warning).partition(" ")[0] not in self._ignored:
            self._report("warning", str(warning), "devlint.simulator.SimulationWarning: ")

    def _on_mismatch(self, mismatch: Mismatch) -> None:
        """The simulator's."""
        if mismatch.code in self._passed_over.get(frames.Place(mismatch.filename, mismatch.line), ()):
            self._repeats.add(mismatch.report)
        elif not mismatch.passed_over:
            self._ledger.record("raised", mismatch.report, f"{os.path.basename(mismatch.filename)}:{mismatch.line}")
        elif mismatch.code not in self._ignored and frames.user_place() not in self._passed_over:
            self._report("error", mismatch.report, cause=mismatch.cause)

    def escaped(self, error: BaseException) -> None:
        """An exception has ended the program, a thread or a worker."""
        if isinstance(error, KeyboardInterrupt) or (isinstance(error, SystemExit) and not error.code):
            return
        with contextlib.suppress(Exception):  # The program's own error matters more than a fault in explaining it.
            kind, text = next(filter(None, map(self.explain, program.chain(error))), (None, ""))
            is_new = kind and text not in self._repeats and self._ledger.record(kind, text)
            if is_new and not self._is_shown(text, error):
                say(f"\n{text}\n")

    def drop_repeat(self, error: BaseException) -> None:
        """torch may go on to raise where the guard has just reported. Its traceback needs no second report."""
        with contextlib.suppress(Exception):
            if self._simulator and self._passed_over and (report := self._simulator.report_for(error)) in self._repeats:
                vars(error)["__notes__"].remove(f"\n{report}")

    def _is_shown(self, report: str, error: BaseException) -> bool:
        """Whether the report reaches stderr without our help, as part of a traceback."""
        if isinstance(error, SystemExit):
            # It has no traceback, except that mp.spawn hands a rank's to the parent before it exits.
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") != "torch.multiprocessing.spawn":
                return False
        elif self._simulator and error is getattr(sys, "last_value", None):
            # From sys.excepthook, the simulator prints whatever of its own the traceback lacks.
            lacks_notes = sys.version_info < (3, 11)
            if self._simulator.limit_behind(error) or (lacks_notes and self._simulator.report_for(error)):
                return True
        return report in "".join(traceback.format_exception(error))

    def explain(self, error: BaseException) -> tuple[Kind, str] | None:
        if self._simulator:
            if limit := self._simulator.limit_behind(error):
                return "limit", str(limit)
            if report := self._simulator.report_for(error):
                return "error", report
        if isinstance(error, DeviceMismatchError):
            return "error", str(error)
        explained = self._guard.explain(error)
        return None if explained is None else ("error", str(explained))


def _steps_on_stack(frame: FrameType | None) -> int:
    count = 0
    while frame is not None:
        count += frame.f_code is _STEP_WRAPPER
        frame = frame.f_back
    return count


def _pickling_a_storage() -> bool:
    """torch calls its own save and load for each tensor that is pickled, as in an object collective."""
    caller = next(frames.stack(), None)
    return caller is not None and caller.frame.f_globals.get("__name__") == "torch.storage"


def _used_a_real_gpu() -> bool:
    """Asks nothing that would start a driver. MPS keeps no record of its use, so that is assumed."""
    return bool(torch.cuda.is_initialized() or torch.xpu.is_initialized() or torch.backends.mps.is_built())
