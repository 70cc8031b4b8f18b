"""In each process that imports torch: start the guard, count what happens, and report what is found."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch._compile import _disable_dynamo
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from devlint.knowledge import catalog
from devlint.launch import member, program, whereabouts
from devlint.launch.caught import Caught
from devlint.launch.ledger import Count, Kind
from devlint.launch.program import say
from devlint.live import frames, raised
from devlint.live.patching import Patches
from devlint.runtime import compiling
from devlint.runtime.errors import DeviceMismatchError, DeviceWarning
from devlint.runtime.guard import guard, is_turned_off

if TYPE_CHECKING:
    from devlint.live.findings import Finding

# Every optimizer's `step` is wrapped in a function with this code, which calls the hooks.
_STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__


def start(payload: dict[str, Any]) -> None:
    this = member.join(payload)
    this.watch = Watch(this)


class Watch:
    def __init__(self, this: member.Member) -> None:
        options = self._options = this.options
        self._ledger, self._stopper = this.ledger, this.stopper
        self._caught = Caught(this.ledger)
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
        raised.listeners.append(self._on_raised)
        if options.may_stop:
            patches.wrap(torch.autograd, "_engine_run_backward", self._backward)
        if is_turned_off():
            self._ledger.record("unguarded", "DEVLINT_DISABLE")
        self._answering_in: int | None = None
        self.forked()
        self.note_gpu_use()

    def forked(self) -> None:
        if self._options.may_stop and self._answering_in != os.getpid():
            self._answering_in = os.getpid()
            whereabouts.start(self._ledger)

    def leaving(self) -> None:
        self.note_gpu_use()
        self._caught.settle_all()

    # Counting

    def _count(self, slot: Count) -> None:
        self._ledger.counts[slot] += 1
        self.note_gpu_use()

    def _step(self, optimizer: Optimizer) -> None:
        if _steps_on_stack(sys._getframe()) <= 1:  # A step that a wrapper or a subclass passes on is the same step.
            self._caught.settle()
            self._stopper.before_step()
            self._count(Count.STEPS)

    def _backward(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        gradients = original(*args, **kwargs)
        self._stopper.writing.between_files()
        self._ledger.counts[Count.BACKWARD_PASSES] += 1
        return gradients

    def _save(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        is_own = not _pickling_a_storage()
        if is_own:
            self._stopper.before_writing()
        result = original(*args, **kwargs)
        if is_own:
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

    def _on_mismatch(self, mismatch: Finding) -> None:
        """The simulator's."""
        if mismatch.code in self._passed_over.get(frames.Place(mismatch.filename, mismatch.line), ()):
            self._repeats.add(mismatch.report)
        elif (
            mismatch.passed_over and mismatch.code not in self._ignored and frames.user_place() not in self._passed_over
        ):
            self._report("error", mismatch.report, cause=mismatch.cause)

    def _on_raised(self, error: BaseException) -> None:
        if self._simulator and isinstance(error, self._simulator.CannotSimulate):
            self._ledger.record("limit met", str(error))
        elif (report := self._report_on(error)) and report not in self._repeats:
            code = re.search(r"DVL\d{3}", report)
            if not (code and code[0] in self._ignored):
                lacks_gpu = "invalid device ordinal" in str(error)
                self._caught.raised(error, report, str(frames.user_place() or ""), lacks_gpu)

    def escaped(self, error: BaseException) -> bool:
        limit = self._simulator and self._simulator.limit_that_ended(error)
        text = limit or next(filter(None, map(self._report_on, program.chain(error))), None)
        self._caught.superseded_by(error)
        is_new = text and text not in self._repeats and self._ledger.record("limit" if limit else "error", text)
        if text and is_new and not self._is_shown(text, error):
            say(f"\n{text}\n")
        return bool(text)

    def before_showing(self, error: BaseException) -> None:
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

    def explains(self, error: BaseException) -> bool:
        return bool(self._report_on(error) or (self._simulator and self._simulator.limit_that_ended(error)))

    def _report_on(self, error: BaseException) -> str | None:
        if self._simulator and (report := self._simulator.report_for(error)):
            return str(report)
        explained = error if isinstance(error, DeviceMismatchError) else self._guard.explain(error)
        return None if explained is None else str(explained)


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
