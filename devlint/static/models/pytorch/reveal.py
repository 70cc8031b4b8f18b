"""Say where a value is, for people and tests. Looking changes nothing, so the findings stay the same."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static.interpreter.conditions import TRUE, Condition
from devlint.static.interpreter.heap import Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Value, alternatives
from devlint.static.models.pytorch import tensors, weights
from devlint.static.trace import roles
from devlint.static.trace.evidence import about, has_weights, is_tensor
from devlint.static.trace.values import TENSOR, DeviceValue, Module, Parameter, Tensor

Sighting = Tensor | DeviceValue | Unknown


def sightings(m: Machine, value: Value, given: Condition = TRUE) -> Iterator[tuple[Condition, Sighting]]:
    """Whatever has a device in this value, and when. For a module, that is each of its weights."""
    for when, one in alternatives(m.narrow(value)):
        when = m.logic.both(given, when)
        if isinstance(one, (Tensor, DeviceValue)):
            yield when, one
        elif isinstance(one, Parameter):
            yield from sightings(m, tensors.view(m, one), when)
        elif isinstance(one, (Module, Unknown)) and has_weights(one):
            for part in weights.tree(one):
                yield from sightings(m, part, when) if isinstance(part, Parameter) else ()
        elif isinstance(one, Unknown):
            seen = m.read(one, TENSOR, about(one).view) if tensors.has_view(one) else None
            yield from [(when, one)] if seen is None else sightings(m, seen, when)


def places(m: Machine, value: Value) -> set[str]:
    """Each of "cpu", "cuda", "cuda:1", "mps", "meta", "symbolic" and "unknown" that may hold here."""
    return {_name(one) for _, one in sightings(m, value)}


def _name(seen: Sighting) -> str:
    if isinstance(seen, Unknown):
        is_callers_choice = seen.role is roles.DEVICE or (seen.source == "input" and is_tensor(seen))
        return "symbolic" if is_callers_choice else "unknown"
    device = seen.device
    if device.kind == "cuda" and isinstance(device.which, int) and device.which > 0:
        return f"cuda:{device.which}"
    return "unknown" if device.kind == "initial" else device.kind
