"""Strings, as far as they name devices and files."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from devlint.static.interpreter import facts
from devlint.static.interpreter.heap import Source, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Choice, Device, DeviceValue, Value, is_constant
from devlint.static.models.pytorch import devices

_MAX_LENGTH = 300
_FIELD = re.compile(r"\{0?(?::d)?\}|%[dsi]")
_DOUBT: tuple[Source, ...] = ("device", "opaque", "input", "setting", "option", "rank", "data")


def computed_from(m: Machine, how: Hashable, parts: Sequence[Value]) -> Unknown:
    """The result of a pure function: the same for the same arguments, and no more trusted than they are."""
    key = (how, *parts)
    result: Unknown | None = m.memo.get(key)
    if result is None:
        sources = {_source(part) for part in parts if not is_constant(part)}
        result = m.memo[key] = Unknown(next((source for source in _DOUBT if source in sources), "opaque"))
    return result


def _source(value: Value) -> Source:
    if isinstance(value, Choice):
        return "device" if any(devices.names_one(one) for _, one in value.alternatives) else "opaque"
    if isinstance(value, Unknown):
        return "device" if value.role == "device" else value.source
    return "device" if isinstance(value, DeviceValue) else "opaque"


def join(m: Machine, parts: Sequence[Value]) -> Value:
    parts = [part for part in parts if part != ""]
    if all(map(is_constant, parts)):
        text = "".join(map(str, parts))
        return text if len(text) <= _MAX_LENGTH else Unknown(role="plain")
    if len(parts) == 1 and isinstance(parts[0], Unknown | DeviceValue):
        return parts[0]
    if len(parts) == 2 and parts[0] == "cuda:":
        return m.map(parts[1], lambda number: DeviceValue(Device("cuda", devices.gpu_number(number))))
    result = computed_from(m, "join", parts)
    result.role = "plain"
    return result


def interpolate(m: Machine, template: str, values: Sequence[Value]) -> Value:
    pieces = _FIELD.split(template)
    if len(pieces) != len(values) + 1:
        return computed_from(m, "format", [template, *values])
    return join(m, [part for piece, value in zip(pieces, [*values, ""], strict=True) for part in (piece, value)])


def method(m: Machine, text: str, name: str, call: Call) -> Value:
    if name == "format":
        return interpolate(m, text, call.values())
    if name in ("lower", "upper", "strip") and not call.args:
        return str(getattr(text, name)())
    if name in ("startswith", "endswith") and len(call.args) == 1 and isinstance(call.args[0], str):
        return bool(getattr(text, name)(call.args[0]))
    if name == "split" and len(call.args) == 1 and isinstance(call.args[0], str) and call.args[0]:
        return m.seq(text.split(call.args[0]))
    result = computed_from(m, name, [text, *call.args])
    facts.learn(result, "plain")
    return result
