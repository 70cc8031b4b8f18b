"""The state of the process: which GPU is current, the default device, and what is running."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from devlint.knowledge.torch_api import cuda
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts
from devlint.static.interpreter.conditions import Condition
from devlint.static.interpreter.heap import NUMBER, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import MISSING, Api, Value
from devlint.static.trace.events import Entry, Point, Running
from devlint.static.trace.values import CPU, DeviceValue

T = TypeVar("T")


class Trace(NamedTuple):
    site: Site
    made: dict[Site, Value]  # The tensors that were made while it was taken.
    is_taken: bool


DEFAULT = DeviceValue(CPU)

ENTRY = Slot(Entry(0))
CURRENT_GPU = Slot[Value](0)
DEFAULT_DEVICE = Slot[Value](DEFAULT)
DEFAULT_SET_AT = Slot[Site | None](None)
LAYER_DEVICE = Slot[Value](MISSING)  # Where new layers go, if not to the default device.
SYNCHRONISATIONS = Slot(0)
NO_GRAD = Slot[Value](False)
EVALUATING = Slot(False)  # The latest switch of any model's mode was to `eval`.
RUNNING = Slot[Running | None](None)
REPLICA = Slot[Site | None](None)  # The DataParallel whose replica is running.
TRACE = Slot[Trace | None](None)  # The one that is being taken, or run.
BUILDING = Slot[Site | None](None)  # The call that builds the outermost module under construction.
WORKER = Slot[tuple[Site, Condition] | None](None)  # The DataLoader that is being read, and when it has workers.


def point(m: Machine, site: Site) -> Point:
    state = m.process
    return Point(site, m.calls, m.guard, m.ended, ENTRY.of(state), REPLICA.of(state), RUNNING.of(state))


def override(m: Machine, slot: Slot[T], value: T) -> Callable[[], None]:
    """Set a slot, and give the function that sets it back."""
    outside = slot.of(m.process)
    slot.set(m, m.process, value)
    return lambda: slot.set(m, m.process, outside)


@contextlib.contextmanager
def holding(m: Machine, slot: Slot[T], value: T) -> Iterator[None]:
    restore = override(m, slot, value)
    try:
        yield
    finally:
        restore()


def gpu_count(m: Machine) -> Unknown:
    count = m.once(gpu_count, lambda: Unknown("option", "device_count", NUMBER))
    count.least, count.optional = 0, False
    return count


def has_gpu(m: Machine) -> Condition:
    return facts.exceeds(m, gpu_count(m), 0)


def synchronise(m: Machine) -> None:
    SYNCHRONISATIONS.set(m, m.process, SYNCHRONISATIONS.of(m.process) + 1)


def current_gpu(m: Machine) -> Value:
    """Its number. Library code cannot know what its caller has set."""
    return m.read(m.process, CURRENT_GPU, Unknown() if m.entry else 0)


def set_current_gpu(m: Machine, number: Value) -> None:
    m.write(m.process, CURRENT_GPU, number, current_gpu(m))


def forget_current_gpu(m: Machine) -> None:
    m.set(m.process, CURRENT_GPU, Unknown())


def without_gradients(m: Machine) -> bool:
    decorators = (one for function in m.active for one in function.decorators if isinstance(one, Api))
    return bool(NO_GRAD.of(m.process)) or any(one.name in cuda.NO_GRAD for one in decorators)


def default_device(m: Machine) -> Value:
    return m.read(m.process, DEFAULT_DEVICE, DEFAULT)


def rank(m: Machine, name: str) -> Unknown:
    return m.once(("rank", name), lambda: Unknown("rank", name, NUMBER))
