"""Context managers."""

from __future__ import annotations

import re
from collections.abc import Callable

from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, classes
from devlint.static.interpreter.heap import Instance, Seq, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import META, MISSING, DeviceValue, Marker, Value
from devlint.static.models.pytorch import devices, host, moves

_EXPECTS_FAILURE = re.compile(r"raises|assertRaises|suppress", re.IGNORECASE)
_MAY_SET_DEFAULT = re.compile(r"init|device|meta|empty", re.IGNORECASE)


@models("torch.no_grad", "torch.inference_mode")
def _no_grad(m: Machine, call: Call) -> Value:
    return Marker("no_grad", call.site)


@models("torch.cuda.device", "torch.cuda.device_of", "torch.accelerator.device_index")
def _gpu_context(m: Machine, call: Call) -> Value:
    context = Instance(m.guard, None, "torch.cuda.device", call.site)
    numbers = m.map(call.get(0, "device"), devices.gpu_number)
    context.cells["number"] = m.map(numbers, lambda one: Unknown() if one is None or one == -1 else one)
    return context


@models("accelerate.init_empty_weights")
def _empty_weights(m: Machine, call: Call) -> Value:
    return Marker("empty weights", call.site)


def enter(m: Machine, manager: Value, site: Site, name: str) -> tuple[Value, Callable[[], object]]:
    """What `as` binds, and what to do on leaving. `name` is how the manager is written, in case it is unknown."""
    if isinstance(manager, Marker) and manager.what == "no_grad":
        return None, _count(m, "no_grad")
    if isinstance(manager, Marker):
        return None, _override(m, host.LAYER_DEVICE, DeviceValue(META), MISSING)
    if all(isinstance(one, DeviceValue) for _, one in alternatives(manager)):
        return manager, _override(
            m, host.DEFAULT_DEVICE, moves.settle(m, manager, site, "this block"), host.default_device(m)
        )
    if isinstance(manager, Instance):
        if manager.api == "torch.cuda.device":
            return None, _override(m, host.CURRENT_GPU, manager.cells["number"], host.current_gpu(m))
        start, stop = classes.method_of(m, manager, "__enter__"), classes.method_of(m, manager, "__exit__")
        if start is not None and stop is not None:
            return calls.invoke(m, start, Call(site, [])), lambda: calls.invoke(m, stop, Call(site, [None, None, None]))
    if _EXPECTS_FAILURE.search(name):
        return Unknown(), _count(m, "quiet")
    if _MAY_SET_DEFAULT.search(name) or any(isinstance(one, DeviceValue) for _, one in alternatives(manager)):
        return Unknown(), _override(m, host.DEFAULT_DEVICE, devices.UNKNOWN_DEVICE, host.default_device(m))
    if isinstance(manager, Seq):  # A `@contextmanager`, whose second half may wait for the GPU.
        return Unknown(), lambda: host.synchronise(m)
    return manager if isinstance(manager, Unknown) else Unknown(), lambda: None


def _count(m: Machine, counter: str) -> Callable[[], None]:
    setattr(m, counter, getattr(m, counter) + 1)
    return lambda: setattr(m, counter, getattr(m, counter) - 1)


def _override(m: Machine, key: str, value: Value, before: Value) -> Callable[[], None]:
    outside = m.host.cells.get(key, before)
    m.set(m.host, key, value)
    return lambda: m.set(m.host, key, outside)
