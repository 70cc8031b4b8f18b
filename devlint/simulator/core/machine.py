"""The simulated machine, and what each thread is doing on it."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch

from devlint.live.findings import Finding
from devlint.live.origin import How, Origin, capture
from devlint.simulator.core.layers import Layer
from devlint.simulator.core.options import Options
from devlint.simulator.core.tags import CPU, Tag

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"

# A call from Python into torch: the function, its positional arguments, and the tag for results if it names a device.
Call = tuple[Callable[..., Any], tuple[Any, ...], Tag | None]


@dataclass(eq=False)
class Machine:
    options: Options
    layers: list[Layer]  # Outermost first. Any layer turns off the shortcuts, which hide operators.
    on_mismatch: Callable[[Finding], None]
    on_first_use: Callable[[], None]
    warn: Callable[[Finding | str], None]
    mismatches: dict[str, Finding] = field(default_factory=dict)  # By cause.
    explained: set[Hashable] = field(default_factory=set)
    touched_gpu: bool = False
    has_saved_tensor_hooks: bool = False  # They run in the middle of a call, so no call may skip the dispatch mode.
    must_follow_backward: bool = False  # A graph may hold something that a walk over it would not show.
    cuda_made_default_type: Origin | None = None
    # Like the driver, the machine reads CUDA_VISIBLE_DEVICES once, and cannot be used in a fork made after that.
    visible: tuple[int, ...] | None = None
    first_touch: Origin | None = None
    in_bad_fork: bool = False

    def visible_now(self) -> tuple[int, ...]:
        return self.select(os.environ.get(VISIBLE_DEVICES)) if self.visible is None else self.visible

    def start_driver(self) -> tuple[int, ...]:
        if self.visible is None:
            self.visible, self.first_touch = self.visible_now(), capture(How.NAMED)
        return self.visible

    def select(self, setting: str | None) -> tuple[int, ...]:
        """The GPUs that a value of CUDA_VISIBLE_DEVICES leaves. The list ends at the first entry that is no GPU."""
        if setting is None:
            return tuple(range(self.options.gpus))
        chosen: list[int] = []
        for entry in map(str.strip, setting.split(",")):
            number = re.match(r"\+?\d+", entry)
            named = [index for index in range(self.options.gpus) if f"GPU-{uuid_of(index)}".startswith(entry)]
            index = int(number[0]) if number else named[0] if entry.startswith("GPU-") and len(named) == 1 else -1
            if index in chosen:
                return ()
            if not 0 <= index < self.options.gpus:
                break
            chosen.append(index)
        return tuple(chosen)


def uuid_of(physical_index: int) -> str:
    return f"{physical_index:08x}-0000-0000-0000-000000000000"


@dataclass(eq=False, slots=True)
class Activity:
    """One thread's state."""

    call: Call | None = None
    guessed: bool = False  # The call has made a tensor whose device is a guess.
    in_backward: bool = False
    lifted_mode: Any = None  # The dispatch mode, while a call runs without it because no GPU has been used.
    in_script: bool = False
    script_error: Exception | None = None
    lenient: bool = False  # Code is running whose moves cannot be seen, so a mismatch proves nothing.
    # The operators that are on their way to a tensor subclass, and what to call as each arrives.
    handing_over: dict[object, Callable[[], None]] = field(default_factory=dict)
    last_device: torch.device = CPU
    current_gpu: int = 0
    streams: dict[int, Any] = field(default_factory=dict)
    weight_casts: dict[Hashable, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)  # Autocast's cache.


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.activity = Activity()


thread = _PerThread()

# Simulations nest; the last one is in force. Threads and stand-ins that outlive them all find this empty.
machines: list[Machine] = []


# By the address of their C++ object: an operator is handed a new Python object for it.
gpu_generators: WeakValueDictionary[int, Any] = WeakValueDictionary()


def follow_every_backward() -> None:
    """For when the program hooks a graph, or gets hold of a node, which it could hook unseen."""
    for machine in machines:
        machine.must_follow_backward = True


def address_of(generator: Any) -> int:
    return int(generator._cdata)


def _after_fork() -> None:
    for machine in machines:
        machine.in_bad_fork = bool(machine.visible)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
