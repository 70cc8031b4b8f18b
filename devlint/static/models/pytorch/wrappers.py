"""DataParallel, DistributedDataParallel, FSDP and `torch.compile`."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, classes, containers, escapes, facts
from devlint.static.interpreter.conditions import FALSE, OPAQUE, Condition
from devlint.static.interpreter.heap import TENSOR, Instance, Module, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, SOME, Choice, Device, DeviceValue, Marker, Origin, Tensor, Value
from devlint.static.models.pytorch import copies, devices, forward, host, moves, optimizers, tensors, weights
from devlint.static.trace.events import Replicated, TrainedUnhooked, WrapperRead

RENAMES_KEYS = "#renames keys"  # The module has a hook on saving or loading.
_COMPILED = "torch._dynamo.OptimizedModule"
_UNHOOKED = "#unhooked"


def kind_of(value: Value) -> str:
    name = value.api.rpartition(".")[2] if isinstance(value, Instance) else ""
    return name if name in layers.WRAPPERS else ""


def inner(m: Machine, wrapper: Instance) -> Value:
    return m.read(wrapper, "_orig_mod" if wrapper.api == _COMPILED else "module", Unknown())


def _modules(m: Machine, value: Value) -> list[Module]:
    found = [one for _, one in alternatives(value) if isinstance(one, Instance | Unknown)]
    for one in found:
        if isinstance(one, Unknown):
            one.role = "module"
            weights.of_unknown(m, one)
    return found


def initialise(m: Machine, wrapper: Instance, call: Call) -> None:
    module = call.get(0, "module")
    m.write(wrapper, "module", module)
    wrapper.derived["#ids"] = Unknown() if call.open_keywords else call.get(1, "device_ids")
    wrapper.derived["#output"] = call.get(2, "output_device")
    wrapper.site = call.site
    found = [one for inside in _modules(m, module) for one in weights.of(m, inside)]
    if kind_of(wrapper) == "DistributedDataParallel":
        for one in found:
            m.write(one, "#ddp", Marker("wrapped", call.site), None)
            m.write(one, _UNHOOKED, None, None)
        if found and wrapper.derived["#ids"] is not None:
            _note_replicated(m, wrapper, call.site)


@models("torch.nn.parallel.data_parallel")
def _data_parallel(m: Machine, call: Call) -> Value:
    return tensors.wrap(
        tensors.reshape(m, _on(m, _gpu_at(m, call.get(2, "device_ids"), 0), call.site), lambda _: None), True
    )


@models("torch.compile")
def _compile(m: Machine, call: Call) -> Value:
    def is_module(one: Value) -> bool:
        return (isinstance(one, Instance) and one.is_module) or (isinstance(one, Unknown) and one.weights is not None)

    given = call.get(0, "model", default=Unknown())
    if not any(is_module(one) for _, one in alternatives(given)):
        return given
    wrapper = Instance(m.guard, None, _COMPILED, call.site)
    wrapper.is_module = True
    wrapper.cells["_orig_mod"] = given
    return wrapper


@models("torch.distributed.fsdp.FullyShardedDataParallel", "torch.distributed.fsdp.fully_shard")
def _shard(m: Machine, call: Call) -> Value:
    module = call.get(0, "module")
    found = [one for inside in _modules(m, module) for one in weights.of(m, inside)]
    if call.keywords.get("use_orig_params", False) is False and not call.open_keywords:
        optimizers.note_replaced(m, found, Marker("FSDP", call.site))
    escapes.escape(m, module, call.site)
    for one in _modules(m, module):
        m.set(one, "#hooked", True)  # It moves its inputs.
    return module if call.name.endswith("fully_shard") else Unknown(role="module")


def _gpu_at(m: Machine, ids: Value, position: int) -> Value:
    """The device at a position of `device_ids`, or at the last if there are fewer."""

    def pick(one: Value) -> Value:
        if one is None:
            return DeviceValue(Device("cuda", position))
        if isinstance(one, Unknown) and one.source == "option":
            return DeviceValue(Device("cuda", devices.gpu_number(containers.item(m, one, position, Site("", 0)))))
        entries, exact = one.contents if isinstance(one, Seq) else ((), False)
        if not exact or not entries:
            return DeviceValue(Device("cuda"))
        chosen = entries[min(position, len(entries) - 1)][1]
        return m.map(chosen, lambda number: DeviceValue(Device("cuda", devices.gpu_number(number))))

    return m.map(ids, pick)


def _on(m: Machine, target: Value, site: Site) -> Value:
    def tensor(one: Value) -> Value:
        return Tensor(one.device, SOME, Origin("moved", site)) if isinstance(one, DeviceValue) else one

    return m.map(target, tensor)


def _note_replicated(m: Machine, wrapper: Instance, site: Site) -> None:
    expected = _on(m, _gpu_at(m, wrapper.derived.get("#ids", Unknown()), 0), wrapper.site)
    for group in weights.grouped(m, weights.of(m, wrapper)):
        m.emit(Replicated(m.point(site), kind_of(wrapper), wrapper.site, tensors.view(m, group), expected))


def call(m: Machine, wrapper: Instance, arguments: Call) -> Value:
    kind, module, ids = kind_of(wrapper), inner(m, wrapper), wrapper.derived.get("#ids")
    if kind == "DistributedDataParallel":
        if not m.no_grad:
            m.set(m.host, "#forwarded", wrapper)
        if ids is not None:
            home = m.map(ids, lambda one: one and devices.of_tensor(m, weights.placement(m, wrapper)))
            arguments = _scatter(m, arguments, home, arguments.site)
    if kind != "DataParallel" or m.replica is not None:
        return forward.call_any(m, module, arguments)
    # With no GPU the module is simply called. With some, the replica on the second is the one that can go wrong.
    guard, on_gpus = m.guard, facts.has_gpu(m)
    m.guard = m.logic.unless(guard, on_gpus)
    plain = None if m.guard == FALSE or _on_gpu(m, wrapper) else forward.call_any(m, module, arguments)
    m.guard = m.logic.both(guard, on_gpus)
    gathered = None if m.guard == FALSE else _run_replica(m, wrapper, arguments)
    m.guard = guard
    return plain if gathered is None else gathered if plain is None else m.choose(on_gpus, gathered, plain)


def _on_gpu(m: Machine, wrapper: Instance) -> bool:
    return {device.kind for device in tensors.devices_of(weights.placement(m, wrapper))} == {"cuda"}


def _run_replica(m: Machine, wrapper: Instance, arguments: Call) -> Value:
    ids, site, mark = wrapper.derived.get("#ids", Unknown()), wrapper.site, len(m.trail)
    if containers.length(m, ids) != 1:  # With one GPU the wrapper moves the model itself.
        _note_replicated(m, wrapper, arguments.site)
    second = _gpu_at(m, ids, 1)
    # Outputs go to `device_ids[0]`. If the model is not there too, the call has failed, and that is the one mistake.
    home = devices.of_tensor(m, weights.placement(m, wrapper))
    for one in weights.of(m, wrapper):
        m.set(one, TENSOR, moves.relocate(m, m.read(one, TENSOR), second, site))
    m.set(m.host, host.CURRENT_GPU, m.map(second, devices.gpu_number))
    m.replica = site
    result = forward.call_any(m, inner(m, wrapper), _scatter(m, arguments, second, site))
    m.replica = None
    output = wrapper.derived.get("#output")
    if output is not None or containers.length(m, ids) == 1:
        home = _gpu_at(m, ids if output is None else m.seq([output]), 0)
    result = copies.deep(m, result, site, lambda seen: moves.relocate(m, seen, home, site))
    m.undo(mark)  # What a replica stores is lost with it.
    return result


def _scatter(m: Machine, arguments: Call, target: Value, site: Site) -> Call:
    def send(value: Value) -> Value:
        if isinstance(value, Seq):
            entries, exact = value.contents
            return Seq(m.guard, value.kind, tuple((when, send(one)) for when, one in entries), exact)
        if isinstance(value, Table):
            table = Table(m.guard)
            table.cells = {key: send(one) for key, one in value.cells.items()}
            return table
        if isinstance(value, Choice):
            return m.map(value, send)
        if isinstance(value, Unknown) and tensors.has_view(value):
            sent = tensors.wrap(moves.relocate(m, tensors.view(m, value), target, site), value.sure)
            sent.role = value.role
            return sent
        return moves.relocate(m, value, target, site) if isinstance(value, Tensor) else value

    sent = arguments.with_args(list(map(send, arguments.args)), {k: send(v) for k, v in arguments.keywords.items()})
    sent.spread = sent.spread_args = None
    return sent


def prefix(m: Machine, module: Value) -> Value:
    """Markers that hold what wrappers put before the keys of a state dict, or None where that is not known."""
    if isinstance(module, Choice):
        return m.map(module, lambda one: prefix(m, one))
    if isinstance(module, Unknown):
        return Marker("", module.derived["#fresh"]) if "#fresh" in module.derived else None
    if not isinstance(module, Instance) or "#prepared" in module.derived or RENAMES_KEYS in module.cells:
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
        if not isinstance(owner, Instance) or not owner.is_module or (owner.open and owner not in wrapped):
            return False
    elif (
        not isinstance(owner, Instance)
        or kind_of(owner) in ("", "OptimizedModule")
        or owner.open
        or name in layers.PARALLEL_ATTRIBUTES
        or name in layers.MODULE_METHODS
        or name.startswith("_")
    ):
        return False
    declared = owner.cls is not None and any(
        classes.find(m, owner.cls, key) is not MISSING for key in (name, "__getattr__")
    )
    return name not in owner.cells and not declared


def note_read(m: Machine, owner: Value, name: str, node: ir.Expr | None) -> None:
    """An attribute is read from something that is, or may be, a parallel wrapper."""
    found = [one for _, one in alternatives(owner) if isinstance(one, Instance) and one.is_module]
    if node is None or not found or m.memo.get("read") is node:
        return
    if isinstance(owner, Choice):
        m.memo["read"] = node  # Its alternatives are judged together, here.
    parallel = [one for one in found if kind_of(one).endswith("DataParallel")]
    wrapped = [one for wrapper in parallel for _, one in alternatives(wrapper.cells.get("module"))]
    when = m.where(owner, lambda one: _fails(m, one, name, wrapped))
    if when != FALSE and (parallel or not m.entry.number):
        site = (parallel or found)[0].site
        kind = "" if name == "module" else kind_of(parallel[0])
        m.emit(WrapperRead(m.point(m.site(node)), name, site, kind, when, m.logic.negate(when)))


def absent(m: Machine, wrapper: Instance, name: str, node: ir.Expr | None) -> Value:
    note_read(m, wrapper, name, node)
    if name in layers.PARALLEL_ATTRIBUTES and wrapper.api != _COMPILED:
        return Unknown(name=name)
    return attributes.load(m, inner(m, wrapper), name, None)


def has(m: Machine, owner: Instance, name: str, stored: Condition) -> Condition:
    if owner.api == _COMPILED:
        return attributes.has(m, inner(m, owner), name)
    return stored if owner.is_module else m.logic.either(stored, m.logic.fact(OPAQUE))


# DistributedDataParallel's gradient hooks, which a change of device or dtype discards


def note_change(m: Machine, parameter: Parameter, before: Value, after: Value, site: Site) -> None:
    if "#ddp" in parameter.cells and parameter.kind == "parameter":
        changed = m.where(before, lambda a: m.where(after, lambda b: _really_moves(a, b)))
        _unhook(m, parameter, changed, Marker("moved", site))


def _really_moves(a: Value, b: Value) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or a.device == b.device:
        return False
    if a.device.kind == "cuda" == b.device.kind:
        return isinstance(a.device.which, int) and isinstance(b.device.which, int)
    return "cpu" in (a.device.kind, b.device.kind) and "unknown" not in (a.device.kind, b.device.kind)


def note_cast(m: Machine, found: list[Parameter], dtype: str, site: Site) -> None:
    dtype = {"torch.float": "torch.float32", "torch.half": "torch.float16", "torch.double": "torch.float64"}.get(
        dtype, dtype
    )
    for one in found:
        if "#ddp" in one.cells and dtype:
            changed = m.where(m.read(one, "#dtype", "torch.float32"), lambda old: old not in ("", dtype))
            _unhook(m, one, changed, Marker("cast", site))
        m.write(one, "#dtype", dtype, "torch.float32")


def _unhook(m: Machine, parameter: Parameter, changed: Condition, marker: Marker) -> None:
    earlier = m.read(parameter, _UNHOOKED, None)
    hooked = m.logic.both(m.where(m.read(parameter, "#ddp"), bool), m.where(earlier, lambda one: one is None))
    if (when := m.logic.both(changed, hooked)) != FALSE:
        m.write(parameter, _UNHOOKED, m.choose(when, marker, earlier), None)


def note_backward(m: Machine, site: Site) -> None:
    wrapper = m.host.cells.get("#forwarded")
    if isinstance(wrapper, Instance):
        changes = (m.read(one, _UNHOOKED, None) for one in weights.of(m, wrapper))
        if (change := next((one for one in changes if one is not None), None)) is not None:
            m.emit(TrainedUnhooked(m.point(site), wrapper.site, change))
