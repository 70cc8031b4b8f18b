"""Strings, as far as they are known or can be told apart."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from devlint.static.interpreter.heap import PLAIN, Source, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Value, is_constant

_MAX_LENGTH = 300
_FIELD = re.compile(r"\{0?(?::d)?\}|%[dsi]")
_DOUBT: tuple[Source, ...] = ("suspect", "opaque", "input", "setting", "option", "rank", "data")


def computed_from(m: Machine, how: Hashable, parts: Sequence[Value]) -> Unknown:
    """The result of a pure function: the same for the same arguments, and no more trusted than they are."""
    key = (how, *parts)
    result: Unknown | None = m.memo.get(key)
    if result is None:
        sources = {_source(m, part) for part in parts if not is_constant(part)}
        result = m.memo[key] = Unknown(next((source for source in _DOUBT if source in sources), "opaque"))
        result.is_computed = True
    return result


def _source(m: Machine, value: Value) -> Source:
    if m.domain.is_suspect(value):
        return "suspect"
    return value.source if isinstance(value, Unknown) else "opaque"


def join(m: Machine, parts: Sequence[Value]) -> Value:
    parts = [part for part in parts if part != ""]
    if all(map(is_constant, parts)):
        text = "".join(map(str, parts))
        return text if len(text) <= _MAX_LENGTH else Unknown(role=PLAIN)
    if len(parts) == 1 and isinstance(parts[0], Unknown):
        return parts[0]
    if (joined := m.domain.join(m, parts)) is not MISSING:
        return joined
    result = computed_from(m, "join", parts)
    result.role = PLAIN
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
    result.role = result.role or PLAIN
    return result
