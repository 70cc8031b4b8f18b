"""DataLoader workers that macOS or Windows spawns are held to the rules of the fork that Linux would make."""

from __future__ import annotations

import functools
import marshal
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, dataloader
from torch.utils.data._utils import worker

from devlint.live.origin import How, Origin
from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines

_LINUX_FORKS = sys.version_info < (3, 14)
_work = worker._worker_loop


def install(patches: Patches) -> None:
    chooser: Any = multiprocessing.context._default_context
    if _LINUX_FORKS and chooser._default_context.get_start_method() != "fork":
        # A twin tells the host's default from the same method chosen by the program, which Linux would honour.
        default = type(chooser._default_context)()
        patches.set(chooser, "_default_context", default)
        patches.wrap(dataloader._MultiProcessingDataLoaderIter, "__init__", functools.partial(_start, default))


def _start(default: object, start: Callable[..., None], iterator: object, loader: DataLoader[Any]) -> None:
    __tracebackhide__ = True
    machine = machines[-1] if machines else None
    with Patches() as patches:
        is_default = loader.multiprocessing_context is None and multiprocessing.get_context() is default
        if is_default and machine and machine.visible and machine.first_touch:
            first_touch = marshal.dumps(machine.first_touch.sites)  # Code cannot be pickled.
            patches.set(worker, "_worker_loop", functools.partial(_work_as_if_forked, first_touch))
        start(iterator, loader)


def _work_as_if_forked(first_touch: bytes, *args: Any) -> None:
    for machine in machines:
        machine.start_driver()
        machine.in_bad_fork, machine.first_touch = True, Origin(How.NAMED, marshal.loads(first_touch))
    _work(*args)
