"""Optimizers: whose parameters they hold, and where their state is."""

from __future__ import annotations

from devlint.knowledge.torch_api import layers
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, facts, syntax, truth
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import REST, TENSOR, Frame, Instance, Parameter, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, SOME_TENSOR, Marker, Method, Origin, Tensor, Value
from devlint.static.models.pytorch import tensor_methods, tensors, weights
from devlint.static.trace.events import LiveStateEdited, OptimizerUsed, StepCountersMoved

OTHER = "torch.optim.Optimizer"
_MAX_WATCHED = 6  # Parameters followed for each optimizer, spread over the model.
_MAX_OPTIMIZERS = 12
_REPLACED = "#replaced"
_METHODS = frozenset(["step", "zero_grad", "state_dict", "load_state_dict", "add_param_group"])


class Record:
    """What is fixed about an optimizer, and what has been seen of it on any path."""

    def __init__(
        self, held: dict[Parameter, Condition], stateful: bool, cpu_step: bool, model: str, frame: Frame
    ) -> None:
        self.held = held
        self.watched = list(held)[:: max(1, -(-len(held) // _MAX_WATCHED))]
        self.stateful = stateful
        self.cpu_step = cpu_step
        self.frame = frame
        self.names = (model, "")
        self.copies: list[tuple[Parameter, Site]] = []
        self.leaves: set[Site | None] = set()  # Where the bare tensors that it holds were made.
        self.handed_on = False
        self.confirmed = True  # False while something unknown has only been given parameters.
        self.finished = False  # It has stepped, or another optimizer has taken its parameters.


def _record(optimizer: Instance) -> Record | None:
    record: Record | None = optimizer.derived.get("#record")
    return record


def is_one(value: Value) -> bool:
    return any(isinstance(one, Instance) and one.api.startswith("torch.optim.") for _, one in alternatives(value))


def parameters_in(m: Machine, value: Value, site: Site | None, depth: int = 0) -> dict[Parameter, Condition]:
    """The parameters in an optimizer's argument, each with the condition under which it is there."""
    found: dict[Parameter, Condition] = {}
    for when, one in alternatives(value):
        parts: list[tuple[Condition, dict[Parameter, Condition]]] = []
        if isinstance(one, Parameter):
            parts = [(TRUE, dict.fromkeys(one.members or (one,), TRUE))]
        elif isinstance(one, Seq) and depth < 4:
            parts = [(also, parameters_in(m, item, site, depth + 1)) for also, item in one.contents[0]]
        elif isinstance(one, Table) and depth < 4:
            parts = [(TRUE, parameters_in(m, one.cells.get("params"), site, depth + 1))]
        for also, inside in parts:
            for parameter, inner in inside.items():
                present = m.logic.both(m.logic.both(when, also), inner)
                found[parameter] = m.logic.either(found.get(parameter, FALSE), present)
    if site is not None:
        tensor_methods.note_leaf_use(m, value, "optimizer", site)
    return found


def initialise(m: Machine, optimizer: Instance, call: Call) -> None:
    kind = optimizer.api.rpartition(".")[2]
    held = parameters_in(m, call.get(0, "params"), call.site)
    # SGD has state only with momentum, which `**kwargs` may or may not bring.
    momentum = truth.of(m, call.get(2, "momentum", default=0))
    on_gpu = call.open_keywords or any(call.keywords.get(flag, False) for flag in ("fused", "capturable"))
    record = Record(
        held, kind != "SGD" or momentum != FALSE, kind in layers.CPU_STEP and not on_gpu, _model_name(call), m.frame
    )
    optimizer.derived["#record"] = record
    if isinstance(given := call.get(0, "params"), Seq):
        record.leaves = {one.origin.made for _, one in given.contents[0] if isinstance(one, Tensor)}
    if not held and not record.leaves:
        m.note(call.site, "lost track of an optimizer: whose parameters it holds is not known")
    for other in m.optimizers:
        if (
            (earlier := _record(other)) is not None
            and m.certain(other.birth)
            and m.logic.unless(other.birth, m.guard) == FALSE
        ):
            earlier.finished = earlier.finished or not set(held).isdisjoint(earlier.held)
    _watch(m, optimizer)
    group = Table(m.guard)
    any_parameter = Unknown("input", "p", "tensor") if m.constructing and optimizer.cls is not None else Unknown()
    group.cells = {"params": m.seq(weights.grouped(m, list(held)) or [any_parameter], exact=False), REST: Unknown()}
    optimizer.cells["param_groups"] = m.seq([group], exact=False)
    for one in record.watched:
        one.called = False
        seen = m.read(one, TENSOR)
        optimizer.cells["built", one] = seen
        optimizer.cells["state", one] = _state_at(m, seen, "factory", call.site) if kind == "Adagrad" else None


def _watch(m: Machine, optimizer: Instance) -> None:
    """Follow the latest optimizers only, so that each move costs the same however long the file is."""
    if len(m.optimizers) >= _MAX_OPTIMIZERS:
        finish(m, m.optimizers[:1])
    m.optimizers = [*m.optimizers[1 - _MAX_OPTIMIZERS :], optimizer]


def from_unread(m: Machine, call: Call) -> Instance | None:
    """Something unknown that is given parameters may be an optimizer. `zero_grad` or a bare `step` confirms it."""
    given = next((one for one in call.values() if isinstance(one, Seq) and parameters_in(m, one, None)), None)
    if given is None:
        return None
    call = call.with_args([given])
    optimizer = Instance(m.guard, None, OTHER, call.site)
    optimizer.open = True
    known = list(m.optimizers)
    m.optimizers = []
    initialise(m, optimizer, call)
    m.optimizers = known
    _watch(m, optimizer)
    optimizer.derived["#record"].confirmed = False
    return optimizer


def _model_name(call: Call) -> str:
    for node in syntax.walk(call.node.args[:1] + call.node.keywords) if call.node is not None else ():
        if isinstance(node, ir.Attribute) and node.attr in ("parameters", "named_parameters"):
            return syntax.describe(node.value)
    return ""


def _state_at(m: Machine, seen: Value, how: str, site: Site) -> Value:
    origin = Origin("factory" if how == "factory" else "loaded" if how == "loaded" else "chosen", site)
    return tensors.change(m, seen, lambda tensor: Tensor(tensor.device, None, origin))


def attribute(m: Machine, optimizer: Instance, name: str) -> Value:
    if name == "state":
        return _state_view(m, optimizer, snapshot=False)
    return Method(optimizer, name) if name in _METHODS else MISSING


def _state_view(m: Machine, optimizer: Instance | None, snapshot: bool, api: str = "#state") -> Instance:
    view = Instance(m.guard, None, api, Site(m.frame.unit.path, 0))
    view.derived.update({"#optimizer": optimizer, "#snapshot": snapshot})
    return view


def state_of_unknown(m: Machine, state_dict: Unknown) -> Instance:
    """Only an optimizer's state dict has a "state" entry."""
    return _state_view(m, None, snapshot=True)


def method(m: Machine, instance: Instance, name: str, call: Call) -> Value:
    if instance.api.startswith("#"):
        if name in ("values", "items", "get"):
            key = key_of(instance)
            value = item(m, instance, key)
            return (
                value
                if name == "get"
                else m.seq([value if name == "values" else m.seq([key, value], "tuple")], exact=False)
            )
        if name != "keys":
            escape(m, instance, call.site)
        return m.seq([key_of(instance)], exact=False) if name == "keys" else Unknown()
    record = _record(instance)
    if record is None:
        return Unknown()
    record.confirmed = record.confirmed or name == "zero_grad" or (name == "step" and not call.args)
    record.names = (record.names[0], syntax.describe(call.receiver_node) or record.names[1])
    if name == "step":
        if call.args and record.confirmed:
            calls.invoke(m, call.args[0], Call(call.site, []))
        return step(m, instance, call.site)
    if name == "load_state_dict":
        given = call.get(0, "state_dict")
        own = (
            isinstance(given, Table) and getattr(given.cells.get("state"), "derived", {}).get("#optimizer") is instance
        )
        for one in record.watched:
            if own and m.read(instance, ("state", one)) is None:
                continue
            m.write(
                instance,
                ("state", one),
                _state_at(m, m.read(one, TENSOR), "loaded", call.site) if record.stateful else None,
            )
    elif name == "add_param_group":
        m.write(instance, _REPLACED, None, None)
        added = [one for one in parameters_in(m, call.get(0), call.site) if one not in record.held]
        record.held, record.watched = record.held | dict.fromkeys(added, m.guard), record.watched + added[:1]
        for one in added[:1]:
            instance.cells.update({("built", one): m.read(one, TENSOR), ("state", one): None})
    elif name == "state_dict":
        table = Table(m.guard)
        table.cells = {"state": _state_view(m, instance, snapshot=True), REST: Unknown()}
        return table
    return Unknown()


def step(m: Machine, optimizer: Value, site: Site) -> Value:
    if not isinstance(optimizer, Instance) or (record := _record(optimizer)) is None:
        return Unknown()
    _note_trained_copy(m, optimizer, record)
    _use(m, optimizer, site, steps=True)
    record.finished = record.confirmed
    for one in record.watched:
        seen, state = m.read(one, TENSOR), m.read(optimizer, ("state", one))
        if optimizer.cells["built", one] != seen:
            m.write(optimizer, ("built", one), seen)
        if record.stateful and (state is None or _where(state) != _where(seen)):
            m.write(optimizer, ("state", one), _state_at(m, seen, "stepped", site))
    return Unknown()


def _where(value: Value) -> set[tuple[int, object]]:
    return {(when, one.device if isinstance(one, Tensor) else None) for when, one in alternatives(value)}


def _use(m: Machine, optimizer: Instance, site: Site, steps: bool) -> None:
    record = _record(optimizer)
    if record is None or not record.confirmed:
        return
    replaced = m.read(optimizer, _REPLACED, None)
    seen = set()
    for one in record.watched:
        built, now, state = m.read(optimizer, ("built", one)), m.read(one, TENSOR), m.read(optimizer, ("state", one))
        moved = any(other is not None and _where(other) != _where(now) for other in (built, state))
        if (moved or replaced is not None) and (key := (built, now, state)) not in seen:
            seen.add(key)
            kind = optimizer.cls.node.name if optimizer.cls else optimizer.api.rpartition(".")[2]
            point = m.point(site)._replace(guard=m.logic.both(m.guard, record.held[one]))
            m.emit(
                OptimizerUsed(
                    point,
                    steps,
                    record.handed_on,
                    kind,
                    optimizer.site,
                    built,
                    now,
                    state,
                    replaced,
                    record.names,
                )
            )


def finish(m: Machine, optimizers: list[Instance]) -> None:
    """The run is over. An optimizer that was never seen to step is taken to be on its way to a training loop."""
    guard = m.guard
    for optimizer in optimizers:
        if (record := _record(optimizer)) is not None and not record.finished:
            m.guard = optimizer.birth
            _use(m, optimizer, optimizer.site, steps=False)
    m.guard = guard


def _holding(m: Machine, found: list[Parameter]) -> list[tuple[Instance, Record]]:
    wanted = set(found) if m.optimizers else set()
    records = ((optimizer, _record(optimizer)) for optimizer in m.optimizers)
    return [(optimizer, record) for optimizer, record in records if record and not wanted.isdisjoint(record.held)]


def note_handed_on(value: Value, depth: int = 0) -> None:
    for _, one in alternatives(value):
        if isinstance(one, Instance) and (record := _record(one)) is not None:
            record.handed_on = True
        elif isinstance(one, Seq | Table) and depth < 2:
            for part in [entry for _, entry in one.contents[0]] if isinstance(one, Seq) else one.cells.values():
                note_handed_on(part, depth + 1)


def note_replaced(m: Machine, found: list[Parameter], how: Marker) -> None:
    for optimizer, _ in _holding(m, found):
        m.write(optimizer, _REPLACED, how, None)


def note_lost(m: Machine, found: list[Parameter], site: Site | None) -> None:
    """These parameters are about to pass out of sight, where they may be trained."""
    for optimizer, record in _holding(m, found):
        if not record.finished:
            _use(m, optimizer, site or optimizer.site, steps=False)
        for one in set(record.watched).intersection(found):
            one.called = True
            m.write(optimizer, ("built", one), None)
            m.write(
                optimizer, ("state", one), m.map(m.read(optimizer, ("state", one)), lambda old: old and SOME_TENSOR)
            )


def note_rebinding(m: Machine, target: ir.Expr, call: ir.Call, value: Value) -> None:
    """Name an optimizer after its variable, and notice a model's variable taking a deep copy of the model."""
    if isinstance(value, Instance) and (record := _record(value)) is not None:
        record.names = (record.names[0], syntax.describe(target))
        record.handed_on = record.handed_on or (bool(m.entry.number) and isinstance(target, ir.Attribute))
        record.confirmed = record.confirmed or "opt" in syntax.last_name(target).lower()
    elif isinstance(target, ir.Name) and tensors.devices_of(value):
        made = {one.origin.made for _, one in alternatives(value) if isinstance(one, Tensor) and one.unleafed}
        records = (_record(optimizer) for optimizer in m.optimizers)
        if syntax.dotted(getattr(call.func, "value", None)) == target.name and any(
            r and r.frame is m.frame and made & r.leaves for r in records
        ):
            tensor_methods.note_leaf_use(m, value, "rebound", m.site(target))
    elif isinstance(value, Instance | Unknown) and (value.weights or (isinstance(value, Instance) and value.is_module)):
        pairs = [(one, one.copy_of) for one in weights.of(m, value) if one.copy_of is not None]
        for optimizer, record in _holding(m, [original for _, (original, _) in pairs]):
            record.copies += [(copy, site) for copy, (_, site) in pairs]
            if record.frame is m.frame and not record.finished and record.names[0] == syntax.dotted(target):
                m.write(optimizer, _REPLACED, Marker("deepcopy", pairs[0][1][1]), None)


def _note_trained_copy(m: Machine, optimizer: Instance, record: Record) -> None:
    """Only a copy of the model has run, so the parameters that the optimizer holds have no gradients."""
    ran = next((site for copy, site in record.copies if copy.called), None)
    if ran is not None and not record.finished and not any(one.called for one in record.held):
        m.write(optimizer, _REPLACED, Marker("deepcopy", ran), None)


@models("devlint.move_optimizer")
def _move_optimizer(m: Machine, call: Call) -> Value:
    if isinstance(optimizer := call.get(0, "optimizer"), Instance) and (record := _record(optimizer)) is not None:
        for one in record.watched:
            m.write(optimizer, ("built", one), None)
        escape(m, optimizer, None)
    return None


def escape(m: Machine, instance: Instance, site: Site | None) -> None:
    optimizer = instance.derived.get("#optimizer", instance)
    if instance.derived.get("#snapshot") or optimizer is None or (record := _record(optimizer)) is None:
        return
    if not record.finished and site is not None:
        _use(m, optimizer, site, steps=False)
    for one in record.watched:
        if (state := m.read(optimizer, ("state", one))) is not None:
            m.write(optimizer, ("state", one), m.map(state, lambda old: old and SOME_TENSOR))
            if site is not None:
                m.note(site, "lost track of an optimizer's state: this call was not followed, and may have moved it")


# `optimizer.state` ("#state") maps each parameter to a dict ("#slots") of tensors.


def key_of(view: Instance) -> Value:
    return Unknown("data", role="plain") if view.api == "#slots" else Unknown()


def item(m: Machine, view: Instance, key: Value) -> Value:
    if view.api == "#state":
        return _state_view(m, view.derived["#optimizer"], view.derived["#snapshot"], "#slots")
    if isinstance(key, str) or (m.frame.receiver is not None and m.frame.receiver is view.derived["#optimizer"]):
        return Unknown()
    tensor = Parameter(m.guard, SOME_TENSOR, "buffer")
    tensor.slots_of = view
    return tensor


def store_item(m: Machine, view: Instance, key: Value, value: Value, site: Site) -> None:
    optimizer, seen = view.derived["#optimizer"], tensors.view(m, value)
    moved = any(isinstance(one, Tensor) and one.origin.how == "moved" for _, one in alternatives(seen))
    if view.api == "#state":
        if isinstance(value, Table) and REST in value.cells and not view.derived["#snapshot"]:
            slots = _state_view(m, optimizer, False, "#slots")
            store_item(m, slots, key_of(slots), value.cells[REST], site)
        elif not view.derived["#snapshot"]:
            escape(m, view, None)
        return
    if view.derived["#snapshot"] and moved and key != "step":
        m.emit(LiveStateEdited(m.point(site), seen))
    record = None if optimizer is None else _record(optimizer)
    if record is None or key == "step" or (m.frame.receiver is optimizer and not moved):
        return
    guard = m.guard
    if moved and record.cpu_step and isinstance(key, Unknown) and not view.derived["#snapshot"]:
        m.guard = m.logic.both(guard, facts.equals(m, key, "step"))
        if m.guard != FALSE and not _tests_each_tensor(m, view, guard):
            m.emit(StepCountersMoved(m.point(site), optimizer.site, optimizer.api.rpartition(".")[2], seen))
    # The loop reaches every tensor, whatever tests it makes on the way.
    m.guard = view.birth
    origin = Origin("moved", site, fixed=view.derived["#snapshot"])
    state = tensors.change(m, seen if moved else SOME_TENSOR, lambda tensor: Tensor(tensor.device, None, origin))
    for one in record.watched:
        m.write(optimizer, ("state", one), m.map(m.read(optimizer, ("state", one)), lambda old: old and state))
    m.guard = guard


def _tests_each_tensor(m: Machine, view: Instance, guard: int) -> bool:
    """Whether the loop picks tensors by something other than the key, such as their size, which may spare `step`."""
    return guard != view.birth and guard != TRUE
