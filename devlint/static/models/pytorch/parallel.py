"""DataParallel, DistributedDataParallel, FSDP and `torch.compile`."""

from __future__ import annotations

import functools

from devlint.knowledge.torch_api import layers
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, containers, escapes, names
from devlint.static.interpreter.conditions import FALSE
from devlint.static.interpreter.heap import Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models, models_class
from devlint.static.interpreter.values import MISSING, Choice, Value, alternatives
from devlint.static.models.pytorch import (
    copies,
    devices,
    distributed,
    forward,
    module_moves,
    modules,
    moves,
    optimizers,
    process,
    ranks,
    tensors,
    weights,
    wrappers,
)
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import Operand, Replicated
from devlint.static.trace.evidence import about, has_weights
from devlint.static.trace.values import (
    SOME,
    TENSOR,
    AnyModule,
    Device,
    DeviceValue,
    Marker,
    Module,
    Origin,
    Parameter,
    Tensor,
    devices_of,
)


@models_class("DataParallel", "DistributedDataParallel", prefix="torch.nn.")
class _Wrapper(modules.TorchModule):
    ids: Value = MISSING
    output: Value = None
    syncs_buffers = False

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        if name in layers.MODULE_METHODS or name == "training" or name.startswith(("__", *modules.REGISTRIES)):
            return super().attribute(m, name, node)
        wrappers.note_read(m, self, name, node)
        if name in layers.PARALLEL_ATTRIBUTES and self.base != wrappers.COMPILED:
            return Unknown(name=name)
        return attributes.load(m, wrappers.inner(m, self), name, None)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__":
            _initialise(m, self, call)
            return None
        return _forward(m, self, call) if name == "forward" else super().method(m, name, call)


def _modules(m: Machine, value: Value) -> list[AnyModule]:
    found = [one for _, one in alternatives(value) if isinstance(one, (Module, Unknown))]
    for one in found:
        if isinstance(one, Unknown):
            one.role = roles.MODULE
            weights.of_unknown(m, one)
    return found


def _initialise(m: Machine, wrapper: _Wrapper, call: Call) -> None:
    module = call.get(0, "module")
    m.write(wrapper, "module", module)
    wrapper.ids = Unknown() if call.open_keywords else call.get(1, "device_ids")
    wrapper.output = call.get(2, "output_device")
    wrapper.site = call.site
    found = [one for inside in _modules(m, module) for one in weights.of(m, inside)]
    if wrappers.kind_of(wrapper) == "DistributedDataParallel":
        _distribute(m, wrapper, found, call)
    elif containers.length(m, wrapper.ids) == 1:  # With one GPU the wrapper moves the model itself.
        for inside in _modules(m, module):
            home = _gpu_at(m, wrapper.ids, 0)
            m.branch(process.has_gpu(m), functools.partial(module_moves.move, m, inside, home, call.site, None))


def _distribute(m: Machine, wrapper: _Wrapper, found: list[Parameter], call: Call) -> None:
    for one in found:
        m.write(one, wrappers.HOOKED, Marker("wrapped", call.site), None)
        m.write(one, wrappers.UNHOOKED, None, None)
    ranks.note_call(m, "DistributedDataParallel", call)
    group = Unknown() if call.open_keywords else call.get(None, "process_group")
    wrapper.syncs_buffers = group is None and not call.has(4, "broadcast_buffers", "forward_sync_buffers")
    if not m.entry and ranks.BACKEND not in m.process.cells and m.certain(ranks.has_started(m)):
        return  # Whatever starts a group for this program is not in sight, and may pick the GPU too.
    if wrapper.ids is not None:
        ranks.note_gpu(m, _gpu_at(m, wrapper.ids, 0), call.site)
        _note_replicated(m, wrapper, call.site)
    if wrapper.ids is None or _gpu_at(m, wrapper.ids, 0) == DeviceValue(Device("cuda", 0)):
        for part in weights.grouped(m, found):
            operand = Operand(tensors.view(m, part), None, role="weights")
            distributed.note_sent(m, "DistributedDataParallel", operand, group, call.site)


def _note_forward(m: Machine, wrapper: _Wrapper, site: Site) -> None:
    """Before each pass, DistributedDataParallel broadcasts the model's buffers."""
    parts = weights.tree(wrapper) if wrapper.syncs_buffers else []
    buffers = [one for one in parts if isinstance(one, Parameter) and one.kind != "parameter"]
    if not process.without_gradients(m):
        wrappers.FORWARDED.set(m, m.process, wrapper)
        ranks.note(m, "trains", "", site)
    if buffers or any(isinstance(one, Module) and "BatchNorm" in one.kind for one in parts):
        ranks.note(m, "runs", "", site)
    for part in weights.grouped(m, buffers):
        distributed.note_sent(m, "broadcast", Operand(tensors.view(m, part), None, role="weights"), None, site)


@models("torch.nn.parallel.data_parallel")
def _data_parallel(m: Machine, call: Call) -> Value:
    first = _gpu_at(m, call.get(2, "device_ids"), 0)
    return tensors.wrap(tensors.on(m, first, None, Origin("moved", call.site)), sure=True)


@models("torch.compile")
def _compile(m: Machine, call: Call) -> Value:
    given = call.get(0, "model", default=Unknown())
    if not any(has_weights(one) for _, one in alternatives(given)):
        return given
    wrapper = _Wrapper(m.guard, call.site, wrappers.COMPILED)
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
        wrappers.MOVES_INPUT.set(m, one, True)
    if call.name.endswith("fully_shard"):
        return module
    sharded = Unknown(role=roles.MODULE)
    about(sharded).gathers_state = not call.has(1, "process_group", "device_mesh") and not call.open_keywords
    return sharded


@models("torch.distributed.fsdp.FullyShardedDataParallel.state_dict_type")
def _state_dict_type(m: Machine, call: Call) -> Value:
    if names.library_name(call.get(1, "state_dict_type")) == "FULL_STATE_DICT":
        for one in _modules(m, call.get(0, "module")):
            about(one).gathers_state = True
    return Unknown()


@models("torch.distributed.checkpoint.state_dict.StateDictOptions")
def _state_options(m: Machine, call: Call) -> Value:
    return Marker("whole", call.site) if call.get(0, "full_state_dict") is True else Unknown()


@models("torch.distributed.checkpoint.state_dict.get_*state_dict")
def _gather_state(m: Machine, call: Call) -> Value:
    """Only a sharded model has a reason to ask for the whole."""
    if isinstance(call.get(None, "options"), Marker):
        ranks.note_call(m, call.name.rpartition(".")[2], call)
    return Unknown()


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


def _note_replicated(m: Machine, wrapper: _Wrapper, site: Site) -> None:
    expected = tensors.on(m, _gpu_at(m, wrapper.ids, 0), SOME, Origin("moved", wrapper.site))
    for group in weights.grouped(m, weights.of(m, wrapper)):
        m.emit(Replicated(point(m, site), wrappers.kind_of(wrapper), wrapper.site, tensors.view(m, group), expected))


def _forward(m: Machine, wrapper: _Wrapper, arguments: Call) -> Value:
    kind, module, ids = wrappers.kind_of(wrapper), wrappers.inner(m, wrapper), wrapper.ids
    if kind == "DistributedDataParallel":
        _note_forward(m, wrapper, arguments.site)
        if ids is not None:
            home = m.map(ids, lambda one: one and devices.of_tensor(m, weights.placement(m, wrapper)))
            arguments = _scatter(m, arguments, home, arguments.site)
    if kind != "DataParallel" or process.REPLICA.of(m.process) is not None:
        return forward.call_any(m, module, arguments)
    # With no GPU the module is simply called. With some, the replica on the second is the one that can go wrong.
    on_gpus = process.has_gpu(m)
    without = FALSE if _on_gpu(m, wrapper) else m.logic.negate(on_gpus)
    plain = m.branch(without, lambda: forward.call_any(m, module, arguments))
    gathered = m.branch(on_gpus, lambda: _run_replica(m, wrapper, arguments))
    return plain if gathered is None else gathered if plain is None else m.choose(on_gpus, gathered, plain)


def _on_gpu(m: Machine, wrapper: _Wrapper) -> bool:
    return {device.kind for device in devices_of(weights.placement(m, wrapper))} == {"cuda"}


def _run_replica(m: Machine, wrapper: _Wrapper, arguments: Call) -> Value:
    ids, site, mark = wrapper.ids, wrapper.site, len(m.trail)
    if containers.length(m, ids) != 1:  # With one GPU the wrapper moves the model itself.
        _note_replicated(m, wrapper, arguments.site)
    second = _gpu_at(m, ids, 1)
    # Outputs go to `device_ids[0]`. If the model is not there too, the call has failed, and that is the one mistake.
    home = devices.of_tensor(m, weights.placement(m, wrapper))
    for one in weights.of(m, wrapper):
        m.set(one, TENSOR, moves.relocate(m, m.read(one, TENSOR), second, site))
    m.set(m.process, process.CURRENT_GPU, m.map(second, devices.gpu_number))
    with process.holding(m, process.REPLICA, site):
        result = forward.call_any(m, wrappers.inner(m, wrapper), _scatter(m, arguments, second, site))
    output = wrapper.output
    if output is not None or containers.length(m, ids) == 1:
        home = _gpu_at(m, ids if output is None else m.seq([output]), 0)
    result = copies.deep(m, result, site, lambda seen: moves.relocate(m, seen, home, site))
    m.undo(mark)  # What a replica stores is lost with it.
    for one in weights.of(m, wrapper):
        weights.note_called(m, one, site)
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
            sent = tensors.wrap(moves.relocate(m, tensors.view(m, value), target, site), about(value).sure)
            sent.role = value.role
            return sent
        return moves.relocate(m, value, target, site) if isinstance(value, Tensor) else value

    sent = arguments.with_args(list(map(send, arguments.args)), {k: send(v) for k, v in arguments.keywords.items()})
    sent.spread = sent.spread_args = None
    return sent
