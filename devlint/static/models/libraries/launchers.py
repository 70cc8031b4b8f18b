"""Accelerate's `Accelerator` and Lightning's `Fabric`, which choose the device and place things on it."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.interpreter import calls, escapes
from devlint.static.interpreter.conditions import FALSE
from devlint.static.interpreter.heap import OPENED, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Method, Value, alternatives
from devlint.static.models.libraries import frameworks
from devlint.static.models.pytorch import data, module_moves, moves, process, ranks, tensors, weights, wrappers
from devlint.static.trace import roles
from devlint.static.trace.events import Collective, Operand
from devlint.static.trace.evidence import about, is_module
from devlint.static.trace.values import SOME_TENSOR, Marker, Module, Tensor

_PLACING_METHODS = frozenset(
    ["prepare", "prepare_model", "prepare_data_loader", "setup", "setup_module", "setup_dataloaders"]
)
# They give back their argument, or something in the same place.
_KEEPING_METHODS = frozenset(["unwrap_model", "skip_first_batches", "pad_across_processes", "reduce"])
_OTHER_METHODS = frozenset(
    [
        *("backward", "gather", "gather_for_metrics", "accumulate", "no_sync", "print", "log", "to_device"),
        *("clip_grad_norm_", "clip_grad_value_", "clip_gradients", "save", "save_model", "get_state_dict"),
        "load_state",
    ]
)


class _Launcher(Instance):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        is_known = name in _PLACING_METHODS or name in _KEEPING_METHODS or name in _OTHER_METHODS
        return Method(self, name) if is_known else ranks.attribute(m, self, name)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        ranks.note_method(m, self, name, call)
        if name == "backward":
            ranks.note(m, "trains", "", call.site)
        elif name == "load_state":
            ranks.note(m, "restores", "state", call.site, self)
        elif name == "save" and self.base == "lightning.Fabric":
            ranks.note_call(m, name, call)
        target, first = self.cells["device"], call.get(0)
        if name in ("gather", "gather_for_metrics", "reduce") and "use_gather_object" not in call.keywords:
            _note_collective(m, self, name, call)
        if name in ("gather", "gather_for_metrics"):
            if isinstance(first, (Seq, Table)):
                return first
            return tensors.wrap(tensors.view(m, first), sure=False)
        if name in _KEEPING_METHODS and call.args:
            return first
        if name == "to_device" and not is_module(first):
            return frameworks.sent(m, first, target, call.site)
        if name not in _PLACING_METHODS and name != "to_device":
            return Unknown()
        if call.open_args or call.keywords:
            return MISSING
        prepared = [_prepared(m, value, target, call) for value in call.args]
        return prepared[0] if len(prepared) == 1 else m.seq(prepared, "tuple")


@models("accelerate.Accelerator", "lightning.Fabric")
def _launcher(m: Machine, call: Call) -> Value:
    process.forget_current_gpu(m)
    if call.open_keywords or call.get(None, "accelerator") == "cpu" or call.get(None, "cpu") is True:
        return Unknown()
    if call.get(None, "device_placement", default=True) is not True:
        return Unknown()
    launcher = _Launcher(m.guard, call.site, call.name)
    ranks.note_launcher(m, launcher)
    launcher.cells["device"] = frameworks.device_of("Fabric" if call.name.endswith("Fabric") else "Accelerate")
    return launcher


@models("deepspeed.initialize")
def _engine(m: Machine, call: Call) -> Value:
    process.forget_current_gpu(m)
    calls.unfollowed(m, call)
    ranks.note_launcher(m, engine := Unknown())
    return m.seq([engine, Unknown(), Unknown(), Unknown()], "tuple")


def _note_collective(m: Machine, launcher: _Launcher, name: str, call: Call) -> None:
    """Accelerate hands tensors to NCCL as they are."""
    given = call.get(0, "tensor", "input_data")
    for part in weights.members(given) if isinstance(given, (Seq, Table)) else [given]:
        operand = Operand(tensors.view(m, part), call.node_of(0) if part is given else None)
        m.emit(Collective(process.point(m, call.site), name, operand, Marker("nccl", launcher.site), FALSE))


def _prepared(m: Machine, value: Value, target: Value, call: Call) -> Value:
    """What `prepare` gives back. It may wrap a model, and it mends an optimizer, so neither is the same object."""
    found = [one for _, one in alternatives(value)]
    if any(isinstance(one, data.Loader) for one in found):
        return frameworks.PlacingLoader(m, call.site, value, target)
    if isinstance(value, Tensor):
        return value
    escapes.escape(m, value, None)
    if isinstance(value, Module):
        OPENED.set(m, value, True)
        wrappers.RENAMES_KEYS.set(m, value, True)
        module_moves.move(m, value, target, call.site, None)
        return value
    if not any(map(is_module, found)):
        return Unknown()
    module = Unknown(role=roles.MODULE)
    about(module).view = moves.relocate(m, SOME_TENSOR, target, call.site)
    weights.of_unknown(m, module)
    return module
