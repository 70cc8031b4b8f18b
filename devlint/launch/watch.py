"""In each process that imports torch: start the guard, count what happens, and report what is found."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from devlint.launch import hangs, member, whereabouts
from devlint.launch.caught import Caught
from devlint.launch.ledger import Control, Count, Kind
from devlint.launch.program import say
from devlint.launch.wanted import is_wanted
from devlint.live import frames, raised
from devlint.live.findings import Finding, attached_to
from devlint.live.patching import Patches
from devlint.live.raised import chain
from devlint.runtime import compiling
from devlint.runtime.errors import DeviceMismatchError, DeviceWarning
from devlint.runtime.guard import guard, is_turned_off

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
        self.step_listeners: list[Callable[[Optimizer], None]] = []
        self._ignored = options.ignored_codes
        self._passed_over: dict[frames.Place | None, set[str]] = {}  # The rules that the guard would raise, by line.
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
        self._is_wanted = self._guard.wants = functools.partial(is_wanted, options.program)
        self._guard.__enter__()  # Not start(), which would explain an uncaught error a second time.

        patches = Patches()
        compiling.wrap(patches, torch, "save", self._save, also=torch.serialization)
        compiling.wrap(patches, torch, "load", self._load, also=torch.serialization)
        register_optimizer_step_pre_hook(compiling.uncompiled(self._step))
        raised.listeners.append(self._on_raised)
        if options.gpus and torch.distributed.is_available() and "DVL039" not in self._ignored:
            from devlint.simulator.shims.nccl import logbook

            logbook.start(patches, options.ledger, self._on_hang)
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

    def _step(self, optimizer: Optimizer, *hook_arguments: object) -> None:
        if _is_a_new_step(sys._getframe()):
            self._caught.settle()
            self._stopper.before_step()
            self._count(Count.STEPS)
            for listener in self.step_listeners:
                listener(optimizer)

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

    def _report(self, kind: Kind, about: Finding | str, heading: str = "") -> None:
        if self._ledger.record(kind, about) and self._is_wanted(about) and not self._options.rehearsal:
            say(f"\n{heading}{about}\n")

    def _on_warning(self, warning: DeviceWarning) -> None:
        """The guard's. They bypass `warnings`, which many training scripts silence altogether."""
        (finding,) = attached_to(warning)
        if self._options.keep_going and self._options.on_mismatch == "raise" and finding.severity == "error":
            self._passed_over.setdefault(frames.user_place(), set()).add(finding.code)
            self._report("error", finding, "devlint.DeviceMismatchError: ")
        else:
            self._report("warning", finding, "devlint.DeviceWarning: ")

    def _on_simulation_warning(self, warning: Warning) -> None:
        finding = next(iter(attached_to(warning)), None)
        if finding is None or finding.code not in self._ignored:
            self._report("warning", finding or str(warning), "devlint.simulator.SimulationWarning: ")

    def _on_mismatch(self, finding: Finding) -> None:
        """The simulator's."""
        is_news = finding.code not in self._ignored and frames.user_place() not in self._passed_over
        if finding.passed_over and is_news:
            self._report("error", finding)

    def _on_hang(self, finding: Finding) -> None:
        if not self._ledger.control[Control.LIMIT_REACHED]:  # A rank that devlint has stopped leaves others waiting.
            self._report("error", finding)
            hangs.await_the_end(self._ledger)

    def _repeats_the_guard(self, finding: Finding) -> bool:
        """torch may go on to raise where the guard has just reported."""
        return bool(finding.stack) and finding.code in self._passed_over.get(finding.stack[0], ())

    def _on_raised(self, error: BaseException) -> None:
        if self._simulator and isinstance(error, self._simulator.CannotSimulate):
            self._ledger.record("limit met", str(error))
            return
        finding = self._finding_for(error)
        if finding and finding.code not in self._ignored and not self._repeats_the_guard(finding):
            self._caught.raised(error, finding, str(frames.user_place() or ""))

    def escaped(self, error: BaseException) -> bool:
        """Record and report it, if `explains` it."""
        limit = self._simulator and self._simulator.limit_that_ended(error)
        about = limit or next(filter(None, map(self._finding_for, chain(error))), None)
        self._caught.superseded_by(error)
        if about is None:
            return self._quotes_a_report(error)
        is_repeat = isinstance(about, Finding) and self._repeats_the_guard(about)
        is_new = not is_repeat and self._ledger.record("limit" if limit else "error", about)
        if is_new and not self._is_shown(str(about), error):
            say(f"\n{about}\n")
        return True

    def before_showing(self, error: BaseException) -> None:
        """A traceback needs no second report of what the guard has said."""
        with contextlib.suppress(Exception):
            if self._passed_over and (finding := self._finding_for(error)) and self._repeats_the_guard(finding):
                vars(error)["__notes__"].remove(f"\n{finding}")

    def _is_shown(self, report: str, error: BaseException) -> bool:
        """Whether the report reaches stderr without our help, as part of a traceback."""
        if isinstance(error, SystemExit):
            # It has no traceback, except that mp.spawn hands a rank's to the parent before it exits.
            raisers = [stop.frame.f_globals.get("__name__") for stop in frames.stack_of(error)[:1]]
            if raisers != ["torch.multiprocessing.spawn"]:
                return False
        elif self._simulator and error is getattr(sys, "last_value", None):
            # From sys.excepthook, the simulator prints whatever of its own the traceback lacks.
            lacks_notes = sys.version_info < (3, 11)
            if self._simulator.limit_behind(error) or (lacks_notes and self._simulator.report_for(error)):
                return True
        return report in "".join(traceback.format_exception(error))

    def explains(self, error: BaseException) -> bool:
        """Whether it is a device error, or a limit of the simulator."""
        limit = self._simulator and self._simulator.limit_that_ended(error)
        return bool(limit or self._finding_for(error) or self._quotes_a_report(error))

    def _finding_for(self, error: BaseException) -> Finding | None:
        finding: Finding | None = self._simulator.finding_for(error) if self._simulator else None
        return finding or next(iter(attached_to(error) or attached_to(self._guard.explain(error) or error)), None)

    def _quotes_a_report(self, error: BaseException) -> bool:
        """The process that it came from has recorded the finding."""
        is_quote = isinstance(error, DeviceMismatchError) or (self._simulator and self._simulator.report_for(error))
        return bool(is_quote and self._ledger.findings("error"))


def _is_a_new_step(frame: FrameType | None) -> bool:
    """Not one that a wrapper or a subclass passes on, nor the blank one that gives a checkpoint's loader its state."""
    steps = 0
    while frame is not None:
        if frame.f_globals.get("__name__") == "torch.distributed.checkpoint.state_dict":
            return False
        steps += frame.f_code is _STEP_WRAPPER
        frame = frame.f_back
    return steps <= 1


def _pickling_a_storage() -> bool:
    """torch calls its own save and load for each tensor that is pickled, as in an object collective."""
    caller = next(frames.stack(), None)
    return caller is not None and caller.frame.f_globals.get("__name__") == "torch.storage"


def _used_a_real_gpu() -> bool:
    """Asks nothing that would start a driver. MPS keeps no record of its use, so that is assumed."""
    return bool(torch.cuda.is_initialized() or torch.xpu.is_initialized() or torch.backends.mps.is_built())
