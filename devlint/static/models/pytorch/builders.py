"""Models of unknown class. If one that a builder gave has to be moved, the builder's other models are on the CPU."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.static.interpreter import syntax
from devlint.static.interpreter.heap import Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Value, among
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import process, tensors, weights
from devlint.static.trace import roles
from devlint.static.trace.events import Operand
from devlint.static.trace.evidence import about
from devlint.static.trace.values import CPU, INITIAL, SOME, AnyModule, DeviceValue, Origin, Tensor, devices_of

# It builds losses and transforms as well as models.
BUILDS_ANYTHING = "hydra.utils.instantiate"

_MOVED = Slot[tuple[Call, ...]](())  # In the process, with a builder: the calls whose results were moved.


def note_move(m: Machine, module: AnyModule, target: Value) -> None:
    if isinstance(module, Unknown) and module.made is not None:
        builder, call = module.made
        if any(one.device.kind in ("cuda", "symbolic") for one in among(target, DeviceValue)):
            m.set(m.process, (_MOVED, builder), (*m.process.cells.get((_MOVED, builder), ()), call))
    forget(module)


def forget(holder: AnyModule) -> None:
    """It is moved or lost, and so is any model that it holds."""
    for value in (holder, *holder.cells.values()):
        for one in weights.members(value):
            if isinstance(one, Unknown):
                one.made = None


def note_call(m: Machine, model: Unknown, call: Call) -> None:
    assert model.made is not None
    builder, built = model.made
    moved: tuple[Call, ...] = m.process.cells.get((_MOVED, builder), ())
    own = about(model).weights if moved else None
    if not moved or process.default_device(m) != process.DEFAULT:
        return
    if about(model).given_device or (own is not None and devices_of(tensors.view(m, own)) != {INITIAL}):
        return
    node = call.node.func if call.node else None
    is_twin = bool(built.values()) and any(other.values() == built.values() for other in moved)
    # A loss takes two arguments, and seldom has weights.
    is_model = len(call.args) == 1 and (builder != BUILDS_ANYTHING or guessed(m, guesses.MODEL, syntax.last_name(node)))
    if is_twin or is_model or model.role is roles.MODULE:
        unmoved = Tensor(CPU, SOME, Origin("built", built.site, built.site, m.entry, weights=True))
        given = Operand(tensors.view(m, call.get(0)), call.node_of(0), "scalar")
        tensors.meet(m, call.site, "the model", Operand(unmoved, node, role="weights"), given)
