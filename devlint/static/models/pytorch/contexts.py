"""Context managers: those that set something while their block runs, and those that expect it to fail."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import cuda
from devlint.static import ir
from devlint.static.interpreter import names, statements, syntax
from devlint.static.interpreter.heap import Function, Handle, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Entered, models
from devlint.static.interpreter.values import Api, Bound, Value, alternatives
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import devices, moves, process
from devlint.static.trace.values import CURRENT, META, DeviceValue

_PLACING = frozenset(["to", "device", "set_default_device", "set_default_tensor_type", "init_empty_weights"])


def enter(m: Machine, node: ir.Expr) -> Entered | None:
    """Enter a manager whose making was not followed."""
    maker = names.referent(m, node, m.frame)
    maker = maker.function if isinstance(maker, Bound) else maker
    if isinstance(maker, Function):
        body = maker.node.body
        catches, sets_default = any(map(_catches_at_yield, syntax.walk(body))), syntax.mentions(body, _PLACING)
    elif maker == Api("contextlib.suppress"):
        catches, sets_default = not isinstance(node, ir.Call) or statements.are_broad(m, node.args), False
    else:
        name = names.library_name(maker) or syntax.last_name(node)
        catches = maker == Api("pytest.raises") or guessed(m, guesses.EXPECTS_FAILURE, name)
        sets_default = guessed(m, guesses.SETS_DEFAULT, name)
    if catches:
        m.quiet += 1
        return Unknown(), lambda: setattr(m, "quiet", m.quiet - 1)
    return _anywhere(m) if sets_default else None


def _catches_at_yield(node: object) -> bool:
    """Whether this part of a `@contextmanager` deals with a failure of the block."""
    if not isinstance(node, (ir.Try, ir.With)) or not any(isinstance(one, ir.Yield) for one in syntax.walk(node.body)):
        return False
    if isinstance(node, ir.Try):
        return not all(map(statements.only_gives_up, node.handlers))
    return any(guesses.fits(guesses.EXPECTS_FAILURE, syntax.last_name(manager)) for manager, _ in node.items)


def _anywhere(m: Machine) -> Entered:
    return Unknown(), process.override(m, process.DEFAULT_DEVICE, devices.UNKNOWN_DEVICE)


class _Block(Handle):
    """A context manager that sets a slot of the process."""

    def __init__(self, m: Machine, call: Call, slot: Slot[Value], value: Value) -> None:
        super().__init__(m.guard, call.site)
        self.slot, self.value = slot, value

    def enter(self, m: Machine, node: ir.Expr) -> Entered:
        # In library code the GPU that is current outside the block is not known.
        if self.slot is process.CURRENT_GPU:
            self.slot.set(m, m.process, process.current_gpu(m))
        return None, process.override(m, self.slot, self.value)


@models(*cuda.NO_GRAD)
def _no_grad(m: Machine, call: Call) -> Value:
    return _Block(m, call, process.NO_GRAD, True)


@models("torch.cuda.device", "torch.cuda.device_of", "torch.accelerator.device_index")
def _gpu_block(m: Machine, call: Call) -> Value:
    numbers = m.map(call.get(0, "device"), devices.gpu_number)
    known = m.map(numbers, lambda one: Unknown() if one in (None, CURRENT) else one)
    return _Block(m, call, process.CURRENT_GPU, known)


@models("accelerate.init_empty_weights")
def _empty_weights(m: Machine, call: Call) -> Value:
    return _Block(m, call, process.LAYER_DEVICE, DeviceValue(META))


def enter_device(m: Machine, manager: Value, node: ir.Expr) -> Entered | None:
    """`with device:` sets the default device."""
    are_devices = [isinstance(one, DeviceValue) for _, one in alternatives(manager)]
    if all(are_devices):
        target = moves.settle(m, manager, m.site(node), "this block")
        return manager, process.override(m, process.DEFAULT_DEVICE, target)
    layers_move = (isinstance(one, _Block) and one.slot is process.LAYER_DEVICE for _, one in alternatives(manager))
    return _anywhere(m) if any(are_devices) or any(layers_move) else None
