"""Record the uses of CUDA, and the choices of another device."""

from __future__ import annotations

from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import Handle, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Value, alternatives, among
from devlint.static.models.pytorch import devices, process, ranks, tensors
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import CudaUsed, DeviceChosen, HiddenGpuUsed
from devlint.static.trace.evidence import about, symbol_kind
from devlint.static.trace.values import DeviceValue, Origin

FIRST_USE = Slot[tuple[Condition, Site | None]]((FALSE, None))  # When and where CUDA has read its environment.
MASK = Slot[Value](None)  # CUDA_VISIBLE_DEVICES, if it was set in time.
MASKED_AT = Slot[Site | None](None)


def touch(m: Machine, site: Site, when: Condition = TRUE) -> None:
    """CUDA reads CUDA_VISIBLE_DEVICES here, if it has not yet."""
    touched, first = FIRST_USE.of(m.process)
    if touched == FALSE or (touched != TRUE and m.guard == TRUE == when):
        FIRST_USE.set(m, m.process, (m.logic.both(m.guard, when), site if touched == FALSE else first))


def needs_cuda(m: Machine, site: Site, what: str) -> None:
    touch(m, site)
    m.emit(CudaUsed(point(m, site), what, process.WORKER.of(m.process), True, TRUE))


def note_use(m: Machine, target: Value, site: Site, what: str, fixed: bool) -> None:
    """A tensor or module is placed on this device."""
    known = m.map(target, lambda one: one if isinstance(one, DeviceValue) and one.device.kind != "unknown" else None)
    on_cuda = devices.where_kind(m, known, "cuda")
    if on_cuda != FALSE:
        touch(m, site, on_cuda)
        # A worker that only follows a tensor's device does not start CUDA.
        own = [one.device for one in among(known, DeviceValue) if symbol_kind(one.device) != "input"]
        gpu = next((device for device in own if device.kind in ("cuda", "symbolic")), None)
        if gpu is not None and (fixed or process.WORKER.of(m.process) is not None):
            m.emit(CudaUsed(point(m, site), what, process.WORKER.of(m.process), fixed, on_cuda, gpu))
        note_hidden(m, known, site)
        ranks.note_gpu(m, known, site)
    if not fixed:
        note_choice(m, known, site)


def note_choice(m: Machine, target: Value, site: Site, is_used: bool = True) -> None:
    options = alternatives(target)
    for when, one in options:
        if not isinstance(one, DeviceValue) or one.of_weights:
            continue
        symbol = one.device.which
        if one.device.kind == "symbolic" and isinstance(symbol, Unknown):
            given = symbol.source == "option" or (
                symbol.site is not None and symbol.name == "device" and not symbol.parents and not about(symbol).carried
            )
            when = m.logic.unless(when, facts.equals(m, symbol, "cuda")) if given else FALSE
        elif one.device.kind not in ("cpu", "mps") or len(options) == 1:
            continue
        if when != FALSE:
            m.emit(DeviceChosen(point(m, site), when, is_used))


def note_hidden(m: Machine, target: Value, site: Site) -> None:
    mask, where = m.read(m.process, MASK), MASKED_AT.of(m.process)
    if where is None:
        return
    for _, one in alternatives(target):
        number = one.device.which if isinstance(one, DeviceValue) and one.device.kind == "cuda" else None
        beyond = isinstance(number, int) and isinstance(mask, str) and 0 < len(mask.split(",")) <= number
        if beyond or (isinstance(number, Unknown) and number is mask and number.source == "option"):
            m.emit(HiddenGpuUsed(point(m, site), where))


class Generator(Handle):
    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "set_state":
            tensors.learn_tensor(call.get(0))
            tensors.on_host(m, call.site, "rng", "Generator.set_state", call.get(0), call.node_of(0))
        return self if name in ("manual_seed", "set_state") else Unknown()


def generator_device(m: Machine, value: Value) -> Value:
    """A tensor on the generator's device, or None where that is not known."""

    def device_of(one: Value) -> Value:
        if not isinstance(one, Generator):
            return None
        origin = Origin("factory", one.site) if one.cells["device"] == devices.HOST else Origin("chosen", one.site)
        return tensors.on(m, one.cells["device"], 1, origin)

    return m.map(value, device_of)
