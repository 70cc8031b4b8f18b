"""Decide whether two tensors can really be on different devices, and put their places into words."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from devlint.static.checks.run import Run
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts
from devlint.static.interpreter.conditions import FALSE, FLAG, OPAQUE, TRUE, Condition
from devlint.static.interpreter.heap import Unknown
from devlint.static.interpreter.values import Value, alternatives
from devlint.static.trace.events import CudaUsed, DeviceChosen, Operand, Point
from devlint.static.trace.evidence import IS_TENSOR, about, is_initial, is_supposed, is_tensor, symbol_kind
from devlint.static.trace.values import Device, Tensor, devices_of

_NOT_ACCELERATORS = ("cpu", "meta", "unknown", "initial")


class Clash(NamedTuple):
    """`stray` is the tensor to blame, unless both are on GPUs."""

    stray: Tensor
    other: Tensor
    stray_operand: Operand
    other_operand: Operand


def tensors_in(value: Value) -> Iterator[tuple[Condition, Tensor]]:
    return ((when, one) for when, one in alternatives(value) if isinstance(one, Tensor))


def picked_by(device: Device) -> str:
    """The framework that chooses this device, if one does."""
    return about(device.which).picked_by if isinstance(device.which, Unknown) else ""


def is_asked_for(device: Device) -> bool:
    """Whether the code reads this input's `.device` or calls `.cpu()` on it, and so expects that it may be a GPU."""
    symbol = device.which
    if not isinstance(symbol, Unknown) or symbol.source != "input":
        return False
    return about(symbol).fetched_from or any(map(is_tensor, symbol.parents))


def is_real(run: Run, reach: Condition, tensor: Tensor) -> Condition:
    """When something that was only taken for a tensor is one."""
    if tensor.claim is None:
        return TRUE
    if about(tensor.claim).has_fields and tensor.origin.dropped:
        return FALSE
    tested: Condition | None = tensor.claim.answers.get(IS_TENSOR)
    if is_tensor(tensor.claim):
        return TRUE if tested is None else tested
    return TRUE if tested is not None and run.logic.unless(reach, tested) == FALSE else FALSE


def on_accelerator(run: Run, point: Point, device: Device) -> Condition:
    if device.kind in _NOT_ACCELERATORS:
        return FALSE
    symbol = device.which
    if device.kind != "symbolic" or not isinstance(symbol, Unknown):
        return run.file.has_gpu if device.kind == "cuda" else TRUE
    kind = symbol_kind(device)
    if kind != "module" and any(about(one).on_host for one in (symbol, *symbol.parents)) and not is_asked_for(device):
        return FALSE
    if kind != "module" and about(symbol).follows:
        real = (one for one in about(symbol).follows if one.claim is None or is_tensor(one.claim))
        follows = next((when for one in real if (when := on_accelerator(run, point, one.device)) != FALSE), FALSE)
        return run.logic.both(follows, facts.equals(run, symbol, "cuda"))
    if symbol.source in ("input", "setting") and point.entry.number in run.file.settled:
        return FALSE
    if kind == "input" and _only_followed(point, symbol):
        return FALSE
    if kind != "chosen" and (point.entry.host_side or (not point.entry.number and not _uses_gpus(run))):
        return FALSE
    return run.logic.both(run.file.has_gpu, facts.equals(run, symbol, "cuda"))


def _only_followed(point: Point, symbol: Unknown) -> bool:
    """Whether a helper took this device from an unread tensor. That says nothing to the helper's caller."""
    askers, call = about(symbol).asked_in, point.calls
    if not askers or not (about(symbol).carried or any(map(is_tensor, symbol.parents))):
        return False
    while call is not None and call not in askers:
        call = call.outer
    return call not in askers


def _uses_gpus(run: Run) -> bool:
    used, chosen = run.events(CudaUsed), run.events(DeviceChosen)
    return bool((used and not used[0].point.entry.number) or (chosen and not chosen[0].point.entry.number))


def gpu_alternatives(run: Run, point: Point, value: Value) -> Iterator[tuple[Condition, Tensor]]:
    """The ways in which a value is on an accelerator, leaving out those that an unfollowed test may rule out."""
    for when, tensor in tensors_in(value):
        if (when := run.logic.both(when, on_accelerator(run, point, tensor.device))) == FALSE:
            continue
        reach = run.reach(point)
        firm = run.never(reach, value, lambda one: isinstance(one, Tensor) and one.device.kind == "cpu")
        if (when := run.all_of(when, firm, is_real(run, reach, tensor), reach)) != FALSE:
            yield when, tensor


def cpu_alternatives(run: Run, point: Point, operand: Operand) -> Iterator[tuple[Condition, Tensor]]:
    """The ways in which an operand is on the CPU where the operation does not allow for that."""

    def strays(one: Value) -> bool:
        return isinstance(one, Tensor) and one.device.kind == "cpu" and (operand.accepts == "none" or bool(one.rank))

    if operand.accepts == "any" or not any(strays(tensor) for _, tensor in tensors_in(operand.tensor)):
        return
    reach = run.reach(point)
    # A module must move as a whole, whichever of its flags it is built with.
    is_held = all(one.origin.left or one.origin.weights for _, one in tensors_in(operand.tensor))
    trust = OPAQUE if is_held and point.entry.in_module else FLAG
    firm = run.never(reach, operand.tensor, lambda one: isinstance(one, Tensor) and not strays(one), trust)
    for when, tensor in tensors_in(operand.tensor):
        if strays(tensor) and (when := run.all_of(reach, when, firm, is_real(run, reach, tensor))) != FALSE:
            yield when, tensor


def find_clash(run: Run, point: Point, first: Operand, second: Operand) -> Clash | None:
    doubtful = (
        tensor.claim is not None and not is_tensor(tensor.claim) and IS_TENSOR not in tensor.claim.answers
        for operand in (first, second)
        if isinstance(tensor := operand.tensor, Tensor)
    )
    if any(doubtful):
        return None
    for low, high in ((first, second), (second, first)):
        for when, stray in cpu_alternatives(run, point, low):
            for also, other in gpu_alternatives(run, point, high.tensor):
                if _counts(run, point, stray, low, other, high) and run.happens(when, also):
                    if symbol_kind(other.device) in ("input", "module") and _has_twin_for_cuda(run, point, when):
                        continue
                    return Clash(stray, other, low, high)
    if len({one for one in devices_of(first.tensor) | devices_of(second.tensor) if one.kind == "cuda"}) < 2:
        return None
    for when, a in gpu_alternatives(run, point, first.tensor):
        for also, b in gpu_alternatives(run, point, second.tensor):
            if _may_index(b, second) and run.happens(when, also, gpus_differ(run, a.device, b.device)):
                blame_first = _blame(a) > _blame(b)
                return Clash(a, b, first, second) if blame_first else Clash(b, a, second, first)
    return None


def _has_twin_for_cuda(run: Run, point: Point, when: Condition) -> bool:
    """Whether a caller's flag picks between this path and one that uses CUDA, so that this one is meant for the CPU."""
    uses = (use.point for use in run.events(CudaUsed) if use.fixed and use.point.entry == point.entry)
    return any(
        not run.logic.overlap(when, use.guard) and run.logic.overlap(run.logic.for_some(when, FLAG), use.guard)
        for use in uses
    )


def _blame(tensor: Tensor) -> tuple[bool, ...]:
    origin = tensor.origin
    return (
        bool(origin.left or origin.was_split or origin.defaulted),
        not origin.weights,
        origin.fixed,
        tensor.device.which == 0,
    )


def _may_index(tensor: Tensor, operand: Operand) -> bool:
    """A 0-dim integer index is read as a Python number, wherever it is."""
    return operand.role != "index" or bool(tensor.rank) or tensor.dtype == "bool"


def _counts(run: Run, point: Point, stray: Tensor, low: Operand, other: Tensor, high: Operand) -> bool:
    origin, kind = stray.origin, symbol_kind(other.device)
    table_of_module = (
        origin.left is not None and other.origin.how == "input" and other.rank is None and other.claim is None
    )
    if not _may_index(other, high) and not table_of_module:
        return False
    if origin.size == "empty" and any(sibling.origin.size != "empty" for _, sibling in tensors_in(low.tensor)):
        return False  # A placeholder, and the test that replaces it was not understood.
    if is_parked(run, point, stray, low.tensor):
        return False
    if not kind or (kind == "chosen" and origin.how == "moved" and origin.fixed and origin.before == other.device):
        return True
    # Against a device that is not named, the tensor must be on the CPU whatever the options say.
    for when, sibling in tensors_in(low.tensor):
        device = sibling.device.kind
        follows = device not in _NOT_ACCELERATORS and (device != "symbolic" or sibling.origin.made == origin.made)
        # In a program, a move to the chosen device that only some options make is as wrong as it would be to CUDA.
        follows = follows and not (kind == "chosen" and sibling.device == other.device and not point.entry.number)
        follows = follows and not (origin.left and sibling.origin.weights)  # Registered under another flag.
        if follows and run.logic.overlap(when, on_accelerator(run, point, other.device)):
            return False
    if origin.how in ("moved", "chosen", "loaded") and not (origin.fixed or origin.left or origin.defaulted):
        return False
    if kind == "chosen" or origin.left is not None:
        return True
    if origin.defaulted is not None and origin.how == "chosen":
        return origin.entry == point.entry.number
    if _is_converted_input(low.tensor) and _is_converted_input(high.tensor):
        return False  # A caller gives both as tensors, or neither.
    if origin.how == "moved":
        # The entries of a list that is offloaded piece by piece are not told apart.
        return origin.before == other.device and (low.node is not None or high.node is not None)
    if origin.how == "layer":
        return point.entry.in_module and origin.entry == point.entry.number
    return origin.how == "factory" and origin.entry in (0, point.entry.number, point.entry.constructor)


def is_parked(run: Run, point: Point, tensor: Tensor, value: Value) -> bool:
    """Whether an option sets this model aside on purpose, and only a test that was not understood leads to its use."""
    origin = tensor.origin
    is_optional = len(devices_of(value)) > 1
    is_set_aside = origin.how == "moved" and origin.fixed and origin.weights and is_optional
    return is_set_aside and run.logic.for_all(point.guard, OPAQUE) == FALSE


def _is_converted_input(value: Value) -> bool:
    """Whether this is an input where it came as a tensor, and a new CPU tensor where it did not."""
    found = [tensor for _, tensor in tensors_in(value)]
    tested = any(tensor.claim is not None and IS_TENSOR in tensor.claim.answers for tensor in found)
    return tested and any(tensor.origin.how == "factory" and tensor.device.kind == "cpu" for tensor in found)


def gpus_differ(run: Run, a: Device, b: Device) -> Condition:
    if a.kind != "cuda" or b.kind != "cuda":
        return FALSE
    one, other = (b.which, a.which) if isinstance(a.which, int) else (a.which, b.which)
    if not isinstance(other, int):
        return FALSE
    if isinstance(one, Unknown) and one.source in ("option", "rank"):
        valid = run.logic.unless(facts.exceeds(run, one, -1), facts.is_none(run, one))
        return run.logic.unless(valid, facts.equals(run, one, other))
    return int(isinstance(one, int) and one != other)


# Words


def device_text(device: Device) -> str:
    which = device.which
    if device.kind == "cuda":
        if isinstance(which, Unknown):
            return f"cuda:{{{which.name}}}" if which.name and which.source != "opaque" else "cuda"
        return "cuda" if which is None else f"cuda:{which}"
    if is_initial(device):
        return "the model's original device"
    if framework := picked_by(device):
        return f"{framework}'s device, which can be a GPU"
    kind = symbol_kind(device)
    if kind == "chosen" and isinstance(which, Unknown):
        return f"`{which.name or 'device'}`, which can be a GPU"
    return {"module": "the module's device", "input": "the input's device"}.get(kind, device.kind)


def name_of(operand: Operand, fallback: str) -> str:
    text = operand.text
    if operand.role == "weights":
        text = re.sub(r"\.(forward|generate|update)$", "", text)
        return f"the weights of `{text}`" if text else "the weights"
    return f"`{text}`" if text else fallback


def why(tensor: Tensor) -> tuple[Site | None, str]:
    """A label for the place that put a tensor on its device."""
    origin, device = tensor.origin, device_text(tensor.device).removesuffix(", which can be a GPU")
    texts = {
        "factory": f"made on {device}, since it is given no device",
        "layer": f"built on {device}, and not moved afterwards",
        "built": "another model from this builder is moved, but this one is not",
        "loader": f"gives tensors on {device}",
        "chosen": f"placed on {device} here",
        "moved": f"moved to {device} here",
        "loaded": f"loaded onto {device} here",
        "traced": f"this trace fixes the tensors that `forward` makes on {device}",
        "input": "this input can be on any device",
    }
    if symbol_kind(tensor.device) == "module" and origin.how != "input":
        if framework := picked_by(tensor.device):
            return origin.site, f"{framework} puts the model and its batches on its device"
        return origin.site, "this module can be moved to any device"
    if origin.how == "input" and is_supposed(tensor):
        return origin.site, "this code was not followed: its result is taken to be where its arguments are"
    return origin.site, texts.get(origin.how, "")
