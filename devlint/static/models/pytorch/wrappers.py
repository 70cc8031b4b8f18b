"""What a wrapper around a module does to its keys, its attributes and its gradients."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import classes
from devlint.static.interpreter.conditions import FALSE, Condition
from devlint.static.interpreter.heap import Instance, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import MISSING, Choice, Value, alternatives, among
from devlint.static.models.pytorch import weights
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import TrainedUnhooked, WrapperRead
from devlint.static.trace.evidence import about
from devlint.static.trace.values import Marker, Module, Parameter, Tensor

COMPILED = "torch._dynamo.OptimizedModule"
# On a module.
RENAMES_KEYS = Slot(False)  # It has a hook on saving or loading, or a launcher may have wrapped it.
MOVES_INPUT = Slot(False)  # It has a hook that may.
# On a parameter.
HOOKED = Slot[Value](None)  # Markers, where DistributedDataParallel has wrapped it.
UNHOOKED = Slot[Value](None)  # Markers.
_DTYPE = Slot[Value](None)
# In the process.
FORWARDED = Slot[Module | None](None)  # The latest DistributedDataParallel to have run with gradients.
JUDGED = Slot[ir.Expr | None](None)  # An attribute that has been judged for all its owner's alternatives together.
_FULL_NAMES = {"torch.float": "torch.float32", "torch.half": "torch.float16", "torch.double": "torch.float64"}


def kind_of(value: Value) -> str:
    return value.kind if isinstance(value, Module) and value.kind in layers.WRAPPERS else ""


def inner(m: Machine, wrapper: Instance) -> Value:
    return m.read(wrapper, "_orig_mod" if wrapper.base == COMPILED else "module", Unknown())


def prefix(m: Machine, module: Value) -> Value:
    """Markers that hold what wrappers put before the keys of a state dict, or None where that is not known."""
    if isinstance(module, Choice):
        return m.map(module, lambda one: prefix(m, one))
    if isinstance(module, Unknown):
        if (made := about(module).fresh) is None:
            return None
        m.note(made, "guessed from its capital that this is a class, so what it makes is no wrapper")
        return Marker("", made)
    if not isinstance(module, Instance) or RENAMES_KEYS.of(module):
        return None
    if any(classes.method_of(m, module, name) for name in ("state_dict", "load_state_dict", "_load_from_state_dict")):
        return None
    if kind := kind_of(module):
        own = layers.WRAPPERS[kind]
        return m.map(
            prefix(m, inner(m, module)),
            lambda one: Marker(own + (one.what if isinstance(one, Marker) else ""), module.site),
        )
    return None if "module" in module.cells else Marker("", module.site)


# Attributes


def _fails(m: Machine, owner: Value, name: str, wrapped: list[Value]) -> bool:
    if name == "module":
        if kind_of(owner) == "OptimizedModule" and isinstance(owner, Instance):
            return _fails(m, inner(m, owner), name, wrapped)
        if isinstance(owner, Unknown):
            return owner in wrapped and "module" not in owner.cells
        if not isinstance(owner, Module) or (owner.open and owner not in wrapped):
            return False
    elif not isinstance(owner, Module) or kind_of(owner) in ("", "OptimizedModule") or owner.open:
        return False
    if name != "module" and (name in layers.PARALLEL_ATTRIBUTES or name in layers.MODULE_METHODS or name[:1] == "_"):
        return False
    declared = owner.cls is not None and any(
        classes.find(m, owner.cls, key) is not MISSING for key in (name, "__getattr__")
    )
    return name not in owner.cells and not declared


def note_read(m: Machine, owner: Value, name: str, node: ir.Expr | None) -> None:
    """An attribute is read from something that is, or may be, a parallel wrapper."""
    found = among(owner, Module)
    if node is None or not found or JUDGED.of(m.process) is node:
        return
    parallel = [one for one in found if kind_of(one).endswith("DataParallel")]
    wrapped = [one for wrapper in parallel for _, one in alternatives(wrapper.cells.get("module"))]
    when = m.where(owner, lambda one: _fails(m, one, name, wrapped))
    if when != FALSE and (parallel or not m.entry):
        site = (parallel or found)[0].site
        kind = "" if name == "module" else kind_of(parallel[0])
        m.emit(WrapperRead(point(m, m.site(node)), name, site, kind, when, m.logic.negate(when)))


# DistributedDataParallel's gradient hooks, which a change of device or dtype discards


def note_change(m: Machine, parameter: Parameter, before: Value, after: Value, site: Site) -> None:
    if HOOKED in parameter.cells and parameter.kind == "parameter":
        changed = m.where(before, lambda a: m.where(after, lambda b: _really_moves(a, b)))
        _unhook(m, parameter, changed, Marker("moved", site))


def _really_moves(a: Value, b: Value) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or a.device == b.device:
        return False
    if a.device.kind == "cuda" == b.device.kind:
        return isinstance(a.device.which, int) and isinstance(b.device.which, int)
    return "cpu" in (a.device.kind, b.device.kind) and "unknown" not in (a.device.kind, b.device.kind)


def note_cast(m: Machine, found: list[Parameter], dtype: str, site: Site) -> None:
    dtype = _FULL_NAMES.get(dtype, dtype)
    for one in found:
        if HOOKED in one.cells and dtype:
            changed = m.where(m.read(one, _DTYPE, "torch.float32"), lambda old: old not in ("", dtype))
            _unhook(m, one, changed, Marker("cast", site))
        m.write(one, _DTYPE, dtype, "torch.float32")


def _unhook(m: Machine, parameter: Parameter, changed: Condition, marker: Marker) -> None:
    earlier = m.read(parameter, UNHOOKED, None)
    hooked = m.logic.both(m.where(m.read(parameter, HOOKED), bool), m.where(earlier, lambda one: one is None))
    if (when := m.logic.both(changed, hooked)) != FALSE:
        m.write(parameter, UNHOOKED, m.choose(when, marker, earlier), None)


def note_backward(m: Machine, site: Site) -> None:
    wrapper = FORWARDED.of(m.process)
    if wrapper is not None:
        changes = (m.read(one, UNHOOKED, None) for one in weights.of(m, wrapper))
        if (change := next((one for one in changes if one is not None), None)) is not None:
            m.emit(TrainedUnhooked(point(m, site), wrapper.site, change))
