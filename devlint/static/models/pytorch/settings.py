"""Functions that name, ask about or set devices."""

from __future__ import annotations

from devlint.knowledge.torch_api import cuda
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts, imports, strings, truth
from devlint.static.interpreter.conditions import FREE
from devlint.static.interpreter.heap import Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Entered, ValueModel, models, models_values
from devlint.static.interpreter.values import MISSING, Value, alternatives, among
from devlint.static.models.pytorch import contexts, defaults, devices, environment, host, moves, process, ranks
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import CurrentGpuUsed, GpuMadeDefault
from devlint.static.trace.evidence import about, is_tensor
from devlint.static.trace.values import CURRENT, Device, DeviceValue


@models("torch.device")
def _device(m: Machine, call: Call) -> Value:
    kind, number = call.get(0, "type"), call.get(1, "index")
    if number is None:
        device = devices.parse(m, kind)
    else:
        device = m.map(kind, lambda one: m.map(number, lambda n: _numbered(m, one, n)))
    ranks.note_gpu(m, device, call.site)
    return devices.as_object(m, device)


def _numbered(m: Machine, kind: Value, number: Value) -> Value:
    if kind == "cuda":
        return DeviceValue(Device("cuda", devices.gpu_number(number)), fixed=isinstance(number, int))
    return devices.parse(m, kind)


@models("torch.cuda.is_available", "torch.accelerator.is_available")
def _is_available(m: Machine, call: Call) -> Value:
    if not environment.CHECKS_WITHOUT_CUDA.of(m.process):
        host.touch(m, call.site)
    return truth.as_value(m, process.has_gpu(m))


@models(
    "torch.backends.mps.is_available", "torch.mps.is_available", "torch.xpu.is_available", "torch.backends.mps.is_built"
)
def _other_is_available(m: Machine, call: Call) -> Value:
    present = facts.ask(m, process.gpu_count(m), "has xpu" if "xpu" in call.name else "has mps", FREE)
    return truth.as_value(m, m.logic.unless(present, process.has_gpu(m)))


@models("torch.cuda.device_count", "torch.accelerator.device_count")
def _device_count(m: Machine, call: Call) -> Value:
    return process.gpu_count(m)


@models("torch.accelerator.current_accelerator")
def _accelerator(m: Machine, call: Call) -> Value:
    return m.choose(process.has_gpu(m), DeviceValue(Device("cuda", CURRENT)), None)


@models("torch.cuda.set_device", "torch.accelerator.set_device_index", "torch.accelerator.set_device_idx")
def _set_device(m: Machine, call: Call) -> Value:
    number = m.map(call.get(0, "device"), devices.gpu_number)
    target = m.map(number, lambda one: DeviceValue(Device("cuda", devices.gpu_number(one))))
    host.note_hidden(m, target, call.site)
    ranks.note_gpu(m, target, call.site)
    if call.name.startswith("torch.cuda"):
        host.needs_cuda(m, call.site, "`torch.cuda.set_device()`")
    process.set_current_gpu(
        m, m.map(number, lambda one: Unknown() if one is None else process.current_gpu(m) if one == CURRENT else one)
    )
    return None


@models(*(cuda.CUDA_ONLY - {"set_device", "get_rng_state"}), prefix="torch.cuda.")
def _cuda_only(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    host.needs_cuda(m, call.site, f"`{call.name}()`")
    left_to_caller = m.entry and process.CURRENT_GPU not in m.process.cells
    if name in cuda.CURRENT_GPU and not call.has(0, "device") and left_to_caller:
        available, device = defaults.device_in_scope(m)
        if available and all(_is_given(one) for _, one in alternatives(device)):
            m.emit(CurrentGpuUsed(point(m, call.site), f"`{call.name}()`", available))
    if name == "synchronize":
        process.synchronise(m)
    return process.current_gpu(m) if name == "current_device" else Unknown()


def _is_given(device: Value) -> bool:
    """Whether the code was told to use this device. Code that only gets tensors leaves that to its caller."""
    symbol = device.device.which if isinstance(device, DeviceValue) and device.device.kind == "symbolic" else None
    return isinstance(symbol, Unknown) and not about(symbol).carried and not any(map(is_tensor, symbol.parents))


@models("torch.accelerator.synchronize", "torch.mps.synchronize", "torch.xpu.synchronize")
def _synchronise(m: Machine, call: Call) -> Value:
    process.synchronise(m)
    return None


@models("torch.set_default_device", "torch.set_default_tensor_type")
def _set_default(m: Machine, call: Call) -> Value:
    def device_of(one: Value) -> Value:
        if call.name.endswith("device"):
            return process.DEFAULT if one is None else devices.parse(m, one)
        legacy = devices.legacy_type(m, one)
        return devices.UNKNOWN_DEVICE if legacy is None else legacy[0]

    target = moves.settle(m, m.map(call.get(0, "device", "t"), device_of), call.site, "the default device")
    m.write(m.process, process.DEFAULT_DEVICE, target, process.DEFAULT)
    if target not in (process.DEFAULT, devices.HOST):
        process.DEFAULT_SET_AT.set(m, m.process, call.site)
    if any(one.device.kind not in ("cpu", "meta") for one in among(target, DeviceValue)):
        m.emit(GpuMadeDefault("on import" if imports.would_run_on_import(m) else "when run"), even_if_expected=True)
    return None


@models("torch.get_default_device")
def _get_default(m: Machine, call: Call) -> Value:
    return process.default_device(m)


@models("torch.Generator")
def _generator(m: Machine, call: Call) -> Value:
    generator = host.Generator(m.guard, call.site, "torch.Generator")
    device = devices.parse(m, call.get(0, "device", default="cpu") or "cpu")
    generator.cells["device"] = moves.settle(m, device, call.site, "this generator")
    return generator


@models("torch.manual_seed")
def _manual_seed(m: Machine, call: Call) -> Value:
    return _generator(m, Call(call.site, []))


@models_values(DeviceValue)
class _DeviceModel(ValueModel[DeviceValue]):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        device = self.value.device
        if name == "type":
            return devices.parse(m, self.value) if device.kind in ("symbolic", "unknown") else device.kind
        if name != "index":
            return MISSING
        if device.kind == "cuda" and device.which is not None:
            return None if device.which == CURRENT else device.which
        return None if device.kind == "cpu" else Unknown("suspect")

    def method(self, m: Machine, name: str, call: Call) -> Value:
        return devices.string_method(m, self.value, name, call)

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return strings.computed_from(m, "item", (self.value, key))

    def enter(self, m: Machine, node: ir.Expr) -> Entered | None:
        return contexts.enter_device(m, self.value, node)
