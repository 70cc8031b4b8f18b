"""Say where a value is, for people and tests. Looking changes nothing, so the findings stay the same."""

from __future__ import annotations

from devlint.static.interpreter.heap import Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Value, alternatives
from devlint.static.models.pytorch import tensors, weights
from devlint.static.trace import roles
from devlint.static.trace.evidence import about, has_weights, is_tensor
from devlint.static.trace.values import TENSOR, Device, DeviceValue, Module, Parameter, Tensor


def places(m: Machine, value: Value) -> set[str]:
    """Each of "cpu", "cuda", "cuda:1", "mps", "meta", "symbolic" and "unknown" that may hold here."""
    return {name for _, one in alternatives(m.narrow(value)) for name in _places_one(m, one)}


def _places_one(m: Machine, value: Value) -> set[str]:
    if isinstance(value, (Tensor, DeviceValue)):
        return {_name(value.device)}
    if isinstance(value, Parameter):
        return places(m, tensors.view(m, value))
    if isinstance(value, (Module, Unknown)) and has_weights(value):
        held = [one for one in weights.tree(value) if isinstance(one, Parameter)]
        return {name for one in held for name in places(m, one)}
    if not isinstance(value, Unknown):
        return set()
    if tensors.has_view(value) and (seen := m.read(value, TENSOR, about(value).view)) is not None:
        return places(m, seen)
    is_callers_choice = value.role is roles.DEVICE or (value.source == "input" and is_tensor(value))
    return {"symbolic" if is_callers_choice else "unknown"}


def _name(device: Device) -> str:
    if device.kind == "cuda" and isinstance(device.which, int) and device.which > 0:
        return f"cuda:{device.which}"
    return "unknown" if device.kind == "initial" else device.kind
