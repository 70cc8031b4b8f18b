"""Comparisons that involve a device, the number of GPUs, or a state dict's keys."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.static.interpreter import facts, truth
from devlint.static.interpreter.conditions import OPAQUE, SUSPECT, Condition
from devlint.static.interpreter.heap import Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Api, Value, is_constant
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import devices, kinds, process, ranks, state_keys
from devlint.static.trace import roles
from devlint.static.trace.events import GpuCountOption
from devlint.static.trace.evidence import about
from devlint.static.trace.values import DeviceValue, Parameter, Tensor


def relate(m: Machine, op: str, a: Value, b: Value) -> Condition | None:
    if op in ("is", "==") and isinstance(a, Unknown) and isinstance(b, Api) and a.notes and about(a).type_of:
        return kinds.is_instance(m, about(a).type_of, b)
    if op == "is":
        return m.logic.fact(OPAQUE) if isinstance(a, Tensor | Parameter) and isinstance(b, Tensor | Parameter) else None
    if op == "in":
        if isinstance(a, str) and "." in a:
            state_keys.note_listed(m, b)
        return devices.mentions(m, b, a) if isinstance(a, str) else None
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Unknown):
            ranks.note_compared(m, one, other)
        if isinstance(one, Unknown) and one.source in ("option", "rank"):
            _note_count(m, one)
    if op == "==":
        return None if a is b else _equal(m, b, a) if is_constant(a) else _equal(m, a, b)
    count = process.gpu_count(m)
    if (a is not count and b is not count) or isinstance(a, int) or isinstance(b, int):
        return None
    # Whatever number the code asks for, a machine with no GPU does not have enough.
    op, wanted = (op, b) if a is count else (truth.MIRRORED[op], a)
    enough = m.logic.both(process.has_gpu(m), truth.holds(m, "enough GPUs", (wanted, op in (">", "<=")), OPAQUE))
    return enough if op in (">", ">=") else m.logic.negate(enough)


def _note_count(m: Machine, option: Unknown) -> None:
    if guessed(m, guesses.WORLD_SIZE, option.name):
        option.least = 1
    elif guessed(m, guesses.GPU_COUNT, option.name):
        m.emit(GpuCountOption(option), even_if_expected=True)


def _equal(m: Machine, a: Value, b: Value) -> Condition | None:
    if isinstance(a, DeviceValue) or isinstance(b, DeviceValue):
        return devices.equal(m, a, b)
    if isinstance(a, Unknown) and isinstance(b, str) and b.startswith("cuda:"):
        # "cuda" stands for every CUDA device, since programs compare with it to mean just that.
        return m.logic.both(facts.equals(m, a, "cuda"), facts.ask(m, a, b))
    if not is_constant(b) and any(isinstance(one, Unknown) and one.role is roles.SHAPE for one in (a, b)):
        # Comparing shapes is how code finds out that a placeholder has yet to be replaced.
        of_placeholder = any(isinstance(one, Unknown) and one.source == "suspect" for one in (a, b))
        return truth.holds(m, "==", (a, b), SUSPECT if of_placeholder else OPAQUE)
    return None
