"""Say where a value is, for people and tests. Looking changes nothing, so the findings stay the same."""

from __future__ import annotations

from devlint.static.interpreter import facts
from devlint.static.interpreter.heap import TENSOR, Instance, Parameter, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.values import Device, DeviceValue, Tensor, Value
from devlint.static.models.pytorch import tensors, weights


def devices_of(m: Machine, value: Value) -> set[str]:
    """Each of "cpu", "cuda", "cuda:1", "mps", "meta", "symbolic" and "unknown" that may hold here."""
    return {name for _, one in alternatives(m.narrow(value)) for name in _devices_of_one(m, one)}


def _devices_of_one(m: Machine, value: Value) -> set[str]:
    if isinstance(value, Tensor | DeviceValue):
        return {_name(value.device)}
    if isinstance(value, Parameter):
        return devices_of(m, tensors.view(m, value))
    if isinstance(value, Instance | Unknown) and (value.weights or (isinstance(value, Instance) and value.is_module)):
        held = [one for one in weights.tree(value) if isinstance(one, Parameter)]
        return {name for one in held for name in devices_of(m, one)}
    if not isinstance(value, Unknown):
        return set()
    if tensors.has_view(value) and (seen := m.read(value, TENSOR, value.view)) is not None:
        return devices_of(m, seen)
    is_callers_choice = value.role == "device" or (value.source == "input" and facts.is_tensor(value))
    return {"symbolic" if is_callers_choice else "unknown"}


def _name(device: Device) -> str:
    if device.kind == "cuda" and isinstance(device.which, int) and device.which > 0:
        return f"cuda:{device.which}"
    return "unknown" if device.kind == "initial" else device.kind
