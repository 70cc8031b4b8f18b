"""Where a made-up value leaves torch for Python, which may then branch on it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from devlint.live import frames
from devlint.live.frames import Place
from devlint.live.patching import Patches
from devlint.simulator.core.machine import thread
from devlint.simulator.core.tags import storage_of, tensors_in
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.hollow import values
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs
from devlint.simulator.ops.function_mode import HANDLERS

# truth: as a condition. number: as Python or NumPy data. size: to shape a result. argument: by torch, for its own use.
Use = Literal["truth", "number", "size", "argument"]

_CALLERS_KEPT = 6
_TRUTHS = ("__bool__", "is_nonzero", "__contains__", "equal", "allclose")
_NUMBERS = ("item", "__float__", "__int__", "__index__", "__complex__")
_PRINTING = ("__repr__", "__format__")


class Read(NamedTuple):
    use: Use
    stack: tuple[Place, ...]  # The lines of the user and of libraries, innermost first.
    in_training: bool  # Gradients are on, so a size decides what the backward pass keeps.


listeners: list[Callable[[Read], None]] = []  # Each is told of a read once.
_told: set[tuple[Any, ...]] = set()


def note(use: Use) -> None:
    if _called() in _PRINTING or not listeners:
        return
    stops = (stop for stop in frames.stack() if stop.author != "python")
    innermost = next(stops, None)
    module = innermost.frame.f_globals.get("__name__") if innermost else None
    # SyncBatchNorm selects the ranks whose batch is not empty, which is all of them.
    if innermost is None or module == "torch.nn.modules._functions":
        return
    # torch's Python code reads a number only to decide something, or to hand over what other ranks sent.
    if use == "number" and innermost.author == "torch":
        use = use if module in ("torch._tensor", "torch.distributed.distributed_c10d") else "truth"
    visible = (stop.site for stop in itertools.chain([innermost], stops) if stop.author in frames.VISIBLE)
    sites = tuple(itertools.islice(visible, _CALLERS_KEPT))
    key = use, sites, torch.is_grad_enabled(), *listeners
    if sites and key not in _told:
        _told.add(key)
        for listener in listeners:
            listener(Read(use, tuple(map(Place.of, sites)), torch.is_grad_enabled()))


def note_operator(name: str) -> None:
    called = _called()
    note("truth" if called in _TRUTHS or name in _TRUTHS else "number" if called in _NUMBERS else "argument")


def _called() -> str:
    call = thread.activity.call
    return getattr(call[0], "__name__", "") if call else ""


def install(patches: Patches) -> None:
    patches.wrap(torch.nn.init, "_no_grad_trunc_normal_", _truncated_normal)
    # These calls reach a tensor's memory without an operator.
    function: Function
    for function in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
        patches.set_item(HANDLERS, function, functools.partial(_export, HANDLERS[function]))
    for function in (Tensor.apply_, Tensor.map_, Tensor.map2_, Tensor.__dlpack__):
        patches.set_item(HANDLERS, function, functools.partial(_lend, HANDLERS[function]))


def _truncated_normal(draw: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """torch draws again until every value is within bounds, which a placeholder may never be."""
    with values.unseen():
        is_made_up = values.is_made_up(storage_of(tensor))
    return tensor if is_made_up else draw(tensor, *args, **kwargs)


def _export(handler: Handler, function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    result = handler(function, args, kwargs)
    with values.unseen():
        storage = storage_of(args[0])
        if values.is_made_up(storage):
            note("number")
        if not values.is_hollow(storage):
            return result
        if function is Tensor.tolist:
            return values.filled(args[0]).tolist()
    import numpy

    # A write to the hollow pages would kill the process. Zeros cost no RAM until they are written to.
    return numpy.zeros(result.shape, result.dtype)


def _lend(handler: Handler, function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    with values.unseen():
        storages = [storage_of(tensor) for tensor in tensors_in(args)]
    if any(map(values.is_hollow, storages)):
        raise cannot_simulate(f"{function.__name__}() on a tensor without values", "Pass --values to compute them.")
    if any(map(values.is_made_up, storages)):
        note("number")
    return handler(function, args, kwargs)
