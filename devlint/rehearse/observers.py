"""In each process: note which phases and lines the job reaches, and where it waits for a GPU."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn
from torch.optim.optimizer import Optimizer

from devlint.launch.ledger import Count, Ledger
from devlint.launch.member import Member
from devlint.launch.options import Options
from devlint.live import frames
from devlint.live.patching import Patches
from devlint.live.writes import caches, calls, real
from devlint.runtime import compiling
from devlint.simulator import placements
from devlint.simulator.core.machine import VISIBLE_DEVICES, machines
from devlint.simulator.hollow import reads
from devlint.simulator.ops import waiting

_STEPS_TO_CALL_IT_EVERY = 3


def install(patches: Patches, this: Member) -> None:
    ledger, options = this.ledger, this.options
    assert this.watch is not None, "its entry is registered before this one"
    steps = _Steps(ledger, options.ledger)
    this.watch.step_listeners.append(steps.on_step)
    machines[-1].layers.insert(0, waiting.Listener(steps.on_wait))
    compiling.wrap(patches, nn.Module, "_call_impl", _Evaluation(ledger).call)
    compiling.wrap(patches, Optimizer, "__init__", steps.on_optimizer)
    placements.watch(patches, lambda place: ledger.note("ran", repr(place), place))
    reads.listeners.append(lambda read: ledger.note("invented", repr(read), read))
    reads.listeners.append(lambda read: setattr(caches, "is_misled", True))
    atexit.register(_note_surroundings, ledger)
    if options.resuming:
        _watch_for_loads(ledger, options)


def _watch_for_loads(ledger: Ledger, options: Options) -> None:
    checkpoints = set(Ledger(options.earlier_ledger).notes("checkpoints").get("", ()))

    def on_read(path: str, place: str) -> None:
        # A file that this run has written again says nothing of resuming.
        if path in checkpoints and real.mode(place) and real.stat(place).st_mtime < options.started:
            is_copy = any(stop.frame.f_globals.get("__name__") == "shutil" for stop in frames.stack())
            if not ledger.notes("began"):
                ledger.note("read first", "")
            ledger.note("copied" if is_copy else "loaded", path)

    calls.read_listeners.append(on_read)


def _note_surroundings(ledger: Ledger) -> None:
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    own = {os.path.abspath(file) for file in files if isinstance(file, str) and frames.author(file) == "user"}
    ledger.note("files", str(os.getpid()), sorted(own))
    ledger.note("visible", os.environ.get(VISIBLE_DEVICES, ""))


class _Steps:
    """A step is the time from one call of the first optimizer to its next."""

    def __init__(self, ledger: Ledger, folder: str) -> None:
        self._ledger, self._folder = ledger, folder
        self._leader: weakref.ref[Optimizer] | None = None
        self._saves: int | None = None
        self._whole_steps = 0
        self._waits: set[frames.Site] = set()
        self._always: set[frames.Place] = set()

    def on_optimizer(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(*args, **kwargs)
        self._ledger.note("optimizer", "")

    def on_wait(self) -> None:
        if (stop := frames.caller()) and stop.author == "user":
            self._waits.add(stop.site)

    def on_step(self, optimizer: Optimizer) -> None:
        counts, pid = self._ledger.counts, str(os.getpid())
        if self._saves is None:
            stamp = Path(self._folder, f"{pid}.began")  # Files' times come from a coarser clock than `time`'s.
            stamp.touch()
            self._ledger.note("began", pid, stamp.stat().st_mtime)
            _note_surroundings(self._ledger)  # The process may be killed.
        elif counts[Count.SAVES] > self._saves:
            self._ledger.note("saved at", f"{pid} {counts[Count.STEPS]}", counts[Count.STEPS] - 1)
        self._saves = counts[Count.SAVES]
        leader = self._leader and self._leader()
        if leader is None:
            self._leader, self._whole_steps, self._waits = weakref.ref(optimizer), 0, set()
        elif leader is optimizer:
            places, self._waits = set(map(frames.Place.of, self._waits)), set()
            always = places & self._always if self._whole_steps else places
            self._whole_steps += 1
            is_news = always != self._always or self._whole_steps == _STEPS_TO_CALL_IT_EVERY
            if is_news and self._whole_steps >= _STEPS_TO_CALL_IT_EVERY:
                self._ledger.note("waits", pid, sorted(always))
            self._always = always


class _Evaluation(threading.local):
    """Evaluation is a call, in eval mode, of a model like one that has been trained. A frozen teacher is not."""

    depth = 0

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._trained: set[object] = set()
        self._evaluated: dict[object, frames.Place | None] = {}
        self._noted: set[object] = set()

    def call(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if self.depth == 0:
            self._see(module)
        elif getattr(module, "training", True):  # A model may be trained inside a task, and evaluated by itself.
            self._trained.add(type(module))
        self.depth += 1
        try:
            return original(module, *args, **kwargs)
        finally:
            self.depth -= 1

    def _see(self, module: nn.Module) -> None:
        for kind in _kinds(module):
            if getattr(module, "training", True):
                self._trained.add(kind)
            elif kind not in self._evaluated:
                self._evaluated[kind] = frames.user_place()
            if kind in self._trained and kind in self._evaluated and kind not in self._noted:
                self._noted.add(kind)
                self._ledger.note("evaluated", repr(self._evaluated[kind]), self._evaluated[kind])


def _kinds(module: nn.Module) -> list[object]:
    """What a copy, such as an average of the weights, has in common with it. A wrapper stands for its one child too."""
    children = list(module.children())
    inner = _kinds(children[0]) if len(children) == 1 else []
    if not type(module).__module__.startswith("torch."):
        return [type(module), *inner]
    size = sum(1 for _ in module.parameters())
    return [(type(module), size, len(children)), *inner] if size else inner
