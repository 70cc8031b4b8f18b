"""Environment variables."""

from __future__ import annotations

from devlint.knowledge.torch_api.ranks import VARIABLES
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, imports
from devlint.static.interpreter.conditions import FALSE, TRUE
from devlint.static.interpreter.heap import Handle, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Value
from devlint.static.models.pytorch import host, process, ranks
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import VisibleDevicesSet
from devlint.static.trace.values import Marker

CHECKS_WITHOUT_CUDA = Slot(False)  # `is_available` has been told not to start CUDA.


class _Environment(Handle):
    """`os.environ`."""

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return _variable(m, key, MISSING)

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        _set_variable(m, key, value, site)
        return True

    def method(self, m: Machine, name: str, call: Call) -> Value:
        given = call.get(0)
        if name == "get":
            return _variable(m, given, call.get(1))
        if name == "setdefault":
            _set_variable(m, given, Unknown(), call.site)
        elif name == "update":
            for key in [*call.keywords, *(given.cells if isinstance(given, Table) else ())]:
                if isinstance(key, str):
                    _set_variable(m, key, Unknown(), call.site)
        return Unknown()


def of(m: Machine) -> Value:
    return m.once(_Environment, lambda: _Environment(TRUE, Site("", 0)))


def _variable(m: Machine, key: Value, default: Value) -> Value:
    if not isinstance(key, str):
        return Unknown("option")
    if key in VARIABLES:
        return process.rank(m, VARIABLES[key])
    if key == "WORLD_SIZE":
        return ranks.world_size(m)
    option = m.once(("environment", key), lambda: Unknown("option", key.lower()))
    if isinstance(default, str):
        option.default = default
    return option


def _set_variable(m: Machine, key: Value, value: Value, site: Site) -> None:
    if key == "PYTORCH_NVML_BASED_CUDA_CHECK":
        CHECKS_WITHOUT_CUDA.set(m, m.process, True)
    if key == "MASTER_ADDR":
        ranks.note_address(m, value)
    if key != "CUDA_VISIBLE_DEVICES":
        return
    touched, first = host.FIRST_USE.of(m.process)
    if touched == FALSE and not m.entry and (asked := imports.first_call_at_import(m, "torch.cuda.is_available")):
        touched, first = TRUE, asked
    # A helper that sets it and then asks for CUDA is right the first time, and harmless if it is called again.
    again = m.frame.function is not None and m.program.runs.get(calls.identity(m.frame.function), 0) > 1
    if touched != FALSE and first is not None and not again:
        m.emit(VisibleDevicesSet(point(m, site), m.choose(touched, Marker("", first), None)))
    elif touched == FALSE:
        m.write(m.process, host.MASK, value, None)
        host.MASKED_AT.set(m, m.process, site)
        # Where it hides every GPU, the program goes on only as on a machine with none.
        hides_all = m.where(value, lambda one: one in ("", "-1"))
        m.end_where(m.logic.both(m.logic.both(m.guard, hides_all), process.has_gpu(m)))


@models("os.getenv")
def _getenv(m: Machine, call: Call) -> Value:
    return _variable(m, call.get(0), call.get(1, "default"))


@models("os.putenv")
def _putenv(m: Machine, call: Call) -> Value:
    _set_variable(m, call.get(0), call.get(1), call.site)
    return None
