"""Accelerate's `Accelerator` and Lightning's `Fabric`, which choose the device and place things on it."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.interpreter import escapes
from devlint.static.interpreter.heap import OPENED, Instance, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Method, Value, alternatives
from devlint.static.models.pytorch import data, devices, module_moves, moves, process, ranks, tensors, weights, wrappers
from devlint.static.trace import roles
from devlint.static.trace.evidence import about, is_module
from devlint.static.trace.values import SOME_TENSOR, Device, DeviceValue, Module

_PLACING_METHODS = frozenset(
    ["prepare", "prepare_model", "prepare_data_loader", "setup", "setup_module", "setup_dataloaders", "to_device"]
)
_OTHER_METHODS = frozenset(["backward", "gather", "gather_for_metrics", "accumulate", "print", "log"])


class _Launcher(Instance):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return (
            Method(self, name) if name in _PLACING_METHODS or name in _OTHER_METHODS else ranks.attribute(m, self, name)
        )

    def method(self, m: Machine, name: str, call: Call) -> Value:
        ranks.note_method(m, self, name, call)
        if name in ("gather", "gather_for_metrics"):
            return tensors.wrap(tensors.view(m, call.get(0)), sure=False)
        if name not in _PLACING_METHODS:
            return Unknown()
        if call.open_args or call.keywords:
            return MISSING
        on_device = moves.relocate(m, SOME_TENSOR, self.cells["device"], call.site)
        prepared = [_prepared(m, value, on_device, call) for value in call.args]
        return prepared[0] if len(prepared) == 1 else m.seq(prepared, "tuple")


@models("accelerate.Accelerator", "lightning.Fabric")
def _launcher(m: Machine, call: Call) -> Value:
    process.forget_current_gpu(m)
    if call.open_keywords or call.get(None, "accelerator") == "cpu" or call.has(None, "cpu", "device_placement"):
        return Unknown()
    launcher = _Launcher(m.guard, call.site)
    launcher.cells["device"] = DeviceValue(Device("symbolic", Unknown("option", "device", roles.DEVICE)))
    return launcher


def _prepared(m: Machine, value: Value, on_device: Value, call: Call) -> Value:
    """What `prepare` gives back. It may wrap a model, and it mends an optimizer, so neither is the same object."""
    found = [one for _, one in alternatives(value)]
    escapes.escape(m, value, None)
    if isinstance(value, Module):
        OPENED.set(m, value, True)
        wrappers.RENAMES_KEYS.set(m, value, True)
        module_moves.move(m, value, devices.of_tensor(m, on_device), call.site, None)
        return value
    if any(map(is_module, found)):
        module = Unknown(role=roles.MODULE)
        about(module).view = on_device
        weights.of_unknown(m, module)
        return module
    if not any(isinstance(one, data.Loader) for one in found):
        return Unknown()
    loader = tensors.wrap(on_device, sure=True)
    about(loader).gives_batches = True
    return loader
