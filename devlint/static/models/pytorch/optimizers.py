"""Optimizers: whose parameters they hold, and where their state is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import layers
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import calls, facts, syntax, truth
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import PLAIN, REST, Frame, Handle, Instance, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, models, models_class
from devlint.static.interpreter.values import MISSING, Method, Value, alternatives, among
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import process, ranks, restoring, tensors, weights
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import LiveStateEdited, OptimizerUsed, StepCountersMoved
from devlint.static.trace.evidence import has_weights
from devlint.static.trace.values import SOME_TENSOR, TENSOR, Marker, Module, Origin, Parameter, Tensor, devices_of

OTHER = "torch.optim.Optimizer"
_MAX_WATCHED = 6  # Parameters followed for each optimizer, spread over the model.
_MAX_OPTIMIZERS = 12
_METHODS = frozenset(["step", "zero_grad", "state_dict", "load_state_dict", "add_param_group"])


class History(NamedTuple):
    """What has happened to an optimizer, on any path."""

    held: dict[Parameter, Condition]
    watched: tuple[Parameter, ...] = ()
    names: tuple[str, str] = ("", "")  # The model's and the optimizer's.
    copies: tuple[tuple[Parameter, Site], ...] = ()
    handed_on: bool = False
    confirmed: bool = True  # False while something unknown has only been given parameters.
    finished: bool = False  # It has stepped, or another optimizer has taken its parameters.


FOLLOWED = Slot["tuple[Optimizer, ...]"](())  # In the process.
_HISTORY = Slot(History({}))
_REPLACED = Slot[Value](None)
# Each with a watched parameter: where that was when the optimizer last saw it, and where its state is.
_BUILT, _STATE = Slot(None), Slot(None)


@models_class(*layers.OPTIMIZERS, "Optimizer", prefix="torch.optim.")
class Optimizer(Instance):
    stateful = False
    cpu_step = False
    frame: Frame | None = None  # Where it was built.
    leaves: frozenset[Site | None] = frozenset()  # Where the bare tensors that it holds were made.

    @property
    def kind(self) -> str:
        return self.base.rpartition(".")[2]

    @property
    def history(self) -> History:
        return _HISTORY.of(self)

    def note(self, m: Machine, **changes: Any) -> None:
        _HISTORY.set(m, self, self.history._replace(**changes))

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        if name == "state":
            return State(m, self, snapshot=False)
        return Method(self, name) if name in _METHODS else MISSING

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__init__":
            _initialise(m, self, call, confirmed=True)
            return None
        model, own_name = self.history.names
        confirmed = self.history.confirmed or name == "zero_grad" or (name == "step" and not call.args)
        self.note(m, confirmed=confirmed, names=(model, syntax.describe(call.receiver_node) or own_name))
        if name == "step":
            if call.args and confirmed:
                calls.invoke(m, call.args[0], Call(call.site, []))
            step(m, self, call.site)
        elif name == "load_state_dict":
            _load_state(m, self, call)
        elif name == "add_param_group":
            _add_group(m, self, call)
        elif name == "state_dict":
            table = Table(m.guard)
            table.cells = {"state": State(m, self, snapshot=True), REST: Unknown()}
            return table
        return Unknown()

    def escape(self, m: Machine, site: Site | None) -> bool:
        if not self.history.finished and site is not None:
            _use(m, self, site, steps=False)
        for one in self.history.watched:
            if _replace_state(m, self, one, SOME_TENSOR) and site is not None:
                why = "lost track of an optimizer's state: this call was not followed, and may have moved it"
                m.note_unfollowed(site, "call", why)
        return True

    def lasts(self) -> bool:
        return True


def is_one(value: Value) -> bool:
    return any(isinstance(one, Optimizer) for _, one in alternatives(value))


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
        tensors.note_leaf_use(m, value, "optimizer", site)
    return found


def _initialise(m: Machine, optimizer: Optimizer, call: Call, confirmed: bool) -> None:
    kind, given = optimizer.kind, call.get(0, "params")
    held = parameters_in(m, given, call.site)
    watched = tuple(held)[:: max(1, -(-len(held) // _MAX_WATCHED))]
    _HISTORY.set(m, optimizer, History(held, watched, (_model_name(call), ""), confirmed=confirmed))
    # SGD has state only with momentum, which `**kwargs` may or may not bring.
    optimizer.stateful = truth.of(m, call.get(2, "momentum", default=0)) != FALSE or kind != "SGD"
    on_gpu = call.open_keywords or any(call.keywords.get(flag, False) for flag in ("fused", "capturable"))
    optimizer.cpu_step, optimizer.frame = kind in layers.CPU_STEP and not on_gpu, m.frame
    if isinstance(given, Seq):
        optimizer.leaves = frozenset(one.origin.made for one in given.values() if isinstance(one, Tensor))
    if not held and not optimizer.leaves:
        m.note(call.site, "lost track of an optimizer: whose parameters it holds is not known")
    for earlier in _holding(m, held) if confirmed else ():
        if m.certain(earlier.birth) and m.logic.unless(earlier.birth, m.guard) == FALSE:
            earlier.note(m, finished=True)
    # Only the latest are followed, so that each move costs the same however long the file is.
    finish(m, but=_MAX_OPTIMIZERS - 1)
    FOLLOWED.set(m, m.process, (*FOLLOWED.of(m.process), optimizer))
    group = Table(m.guard)
    any_parameter = Unknown("input", "p", roles.TENSOR) if m.constructing and optimizer.cls is not None else Unknown()
    group.cells = {"params": m.seq(weights.grouped(m, list(held)) or [any_parameter], exact=False), REST: Unknown()}
    optimizer.cells["param_groups"] = m.seq([group], exact=False)
    for one in watched:
        weights.CALLED.set(m, one, None)
        seen = optimizer.cells[_BUILT, one] = m.read(one, TENSOR)
        optimizer.cells[_STATE, one] = _state_at(m, seen, "factory", call.site) if kind == "Adagrad" else None


def from_unread(m: Machine, call: Call) -> Optimizer | None:
    """Something unknown that is given parameters may be an optimizer. `zero_grad` or a bare `step` confirms it."""
    given = next((one for one in call.values() if isinstance(one, Seq) and parameters_in(m, one, None)), None)
    if given is None:
        return None
    optimizer = Optimizer(m.guard, call.site, OTHER)
    optimizer.incomplete = True
    _initialise(m, optimizer, call.with_args([given]), confirmed=False)
    return optimizer


def _model_name(call: Call) -> str:
    for node in syntax.walk(call.node.args[:1] + call.node.keywords) if call.node is not None else ():
        if isinstance(node, ir.Attribute) and node.attr in ("parameters", "named_parameters"):
            return syntax.describe(node.value)
    return ""


def _state_at(m: Machine, seen: Value, how: Literal["factory", "loaded", "chosen"], site: Site) -> Value:
    return tensors.change(m, seen, lambda tensor: Tensor(tensor.device, None, Origin(how, site)))


def _replace_state(m: Machine, optimizer: Optimizer, one: Parameter, new: Value) -> bool:
    """Replace a parameter's state where it has any. Says whether it had."""
    old = m.read(optimizer, (_STATE, one))
    m.write(optimizer, (_STATE, one), m.map(old, lambda tensor: tensor and new))
    return old is not None


def _load_state(m: Machine, optimizer: Optimizer, call: Call) -> None:
    given = call.get(0, "state_dict")
    state = given.cells.get("state") if isinstance(given, Table) else None
    is_own = isinstance(state, StateView) and state.optimizer is optimizer
    if not is_own:
        ranks.note(m, "restores", "optimizer's state", call.site, optimizer)
    for one in optimizer.history.watched:
        if not is_own or m.read(optimizer, (_STATE, one)) is not None:
            loaded = _state_at(m, m.read(one, TENSOR), "loaded", call.site) if optimizer.stateful else None
            m.write(optimizer, (_STATE, one), loaded)


def _add_group(m: Machine, optimizer: Optimizer, call: Call) -> None:
    m.write(optimizer, _REPLACED, None, None)
    held, watched = optimizer.history[:2]
    added = [one for one in parameters_in(m, call.get(0), call.site) if one not in held]
    optimizer.note(m, held=held | dict.fromkeys(added, m.guard), watched=(*watched, *added[:1]))
    for one in added[:1]:
        m.set(optimizer, (_BUILT, one), m.read(one, TENSOR))
        m.set(optimizer, (_STATE, one), None)


def step(m: Machine, optimizer: Value, site: Site) -> Value:
    if not isinstance(optimizer, Optimizer):
        return Unknown()
    _note_trained_copy(m, optimizer)
    _use(m, optimizer, site, steps=True)
    optimizer.note(m, finished=optimizer.history.confirmed)
    for one in optimizer.history.watched:
        seen, state = m.read(one, TENSOR), m.read(optimizer, (_STATE, one))
        if optimizer.cells[_BUILT, one] != seen:
            m.write(optimizer, (_BUILT, one), seen)
        if optimizer.stateful and (state is None or _where(state) != _where(seen)):
            m.write(optimizer, (_STATE, one), _state_at(m, seen, "chosen", site))
    return Unknown()


def _where(value: Value) -> set[tuple[int, object]]:
    return {(when, one.device if isinstance(one, Tensor) else None) for when, one in alternatives(value)}


def _use(m: Machine, optimizer: Optimizer, site: Site, steps: bool) -> None:
    history, replaced = optimizer.history, m.read(optimizer, _REPLACED, None)
    kind = optimizer.cls.node.name if optimizer.cls else optimizer.kind
    seen = set()
    # While a replica runs, the parameters stand for its copies, which no optimizer holds.
    for one in history.watched if history.confirmed and process.REPLICA.of(m.process) is None else ():
        built, now, state = m.read(optimizer, (_BUILT, one)), m.read(one, TENSOR), m.read(optimizer, (_STATE, one))
        moved = any(other is not None and _where(other) != _where(now) for other in (built, state))
        if (moved or replaced is not None) and (places := (built, now, state)) not in seen:
            seen.add(places)
            at = point(m, site)._replace(guard=m.logic.both(m.guard, history.held[one]))
            m.emit(OptimizerUsed(at, steps, history.handed_on, kind, optimizer.site, *places, replaced, history.names))


def finish(m: Machine, but: int = 0) -> None:
    """Follow only the latest `but`. One that was never seen to step is taken to be on its way to a training loop."""
    guard, followed = m.guard, FOLLOWED.of(m.process)
    count = max(len(followed) - but, 0)
    for optimizer in followed[:count]:
        if not optimizer.history.finished:
            m.guard = optimizer.birth
            _use(m, optimizer, optimizer.site, steps=False)
    m.guard = guard
    FOLLOWED.set(m, m.process, followed[count:])


def _holding(m: Machine, found: Iterable[Parameter]) -> list[Optimizer]:
    return [one for one in FOLLOWED.of(m.process) if not one.history.held.keys().isdisjoint(found)]


def note_handed_on(m: Machine, value: Value, depth: int = 0) -> None:
    for _, one in alternatives(value):
        if isinstance(one, Optimizer):
            one.note(m, handed_on=True)
        elif isinstance(one, (Seq, Table)) and depth < 2:
            for part in weights.members(one):
                note_handed_on(m, part, depth + 1)


def note_replaced(m: Machine, found: list[Parameter], how: Marker) -> None:
    for optimizer in _holding(m, found):
        m.write(optimizer, _REPLACED, how, None)


def note_lost(m: Machine, found: list[Parameter], site: Site | None) -> None:
    """These parameters are about to pass out of sight, where they may be trained."""
    for optimizer in _holding(m, found):
        if not optimizer.history.finished:
            _use(m, optimizer, site or optimizer.site, steps=False)
        for one in set(optimizer.history.watched).intersection(found):
            weights.note_called(m, one, optimizer.site)
            m.write(optimizer, (_BUILT, one), None)
            _replace_state(m, optimizer, one, SOME_TENSOR)


def note_rebinding(m: Machine, target: ir.Expr, call: ir.Call, value: Value) -> None:
    """Name an optimizer after its variable, and notice a model's variable taking a deep copy of the model."""
    if isinstance(value, Optimizer):
        history = value.history
        handed_on = history.handed_on or (bool(m.entry) and isinstance(target, ir.Attribute))
        confirmed = history.confirmed or guessed(m, guesses.OPTIMIZER, syntax.last_name(target))
        value.note(m, names=(history.names[0], syntax.describe(target)), handed_on=handed_on, confirmed=confirmed)
    elif isinstance(target, ir.Name) and devices_of(value):
        made = {one.origin.made for _, one in alternatives(value) if isinstance(one, Tensor) and one.unleafed}
        is_held = any(one.frame is m.frame and made & one.leaves for one in FOLLOWED.of(m.process))
        if is_held and isinstance(call.func, ir.Attribute) and syntax.dotted(call.func.value) == target.name:
            tensors.note_leaf_use(m, value, "rebound", m.site(target))
    elif isinstance(value, (Module, Unknown)) and has_weights(value):
        pairs = [(one, one.copy_of) for one in weights.of(m, value) if one.copy_of is not None]
        for optimizer in _holding(m, [original for _, (original, _) in pairs]):
            history = optimizer.history
            optimizer.note(m, copies=(*history.copies, *((copy, site) for copy, (_, site) in pairs)))
            if optimizer.frame is m.frame and not history.finished and history.names[0] == syntax.dotted(target):
                m.write(optimizer, _REPLACED, Marker("deepcopy", pairs[0][1][1]), None)


def _note_trained_copy(m: Machine, optimizer: Optimizer) -> None:
    """Only a copy of the model has run, so the parameters that the optimizer holds have no gradients."""
    history = optimizer.history
    ran = next((site for copy, site in history.copies if weights.CALLED.of(copy)), None)
    if ran is not None and not history.finished and not any(map(weights.CALLED.of, history.held)):
        m.write(optimizer, _REPLACED, Marker("deepcopy", ran), None)


@models("devlint.move_optimizer")
def _move_optimizer(m: Machine, call: Call) -> Value:
    if isinstance(optimizer := call.get(0, "optimizer"), Optimizer):
        for one in optimizer.history.watched:
            m.write(optimizer, (_BUILT, one), None)
        optimizer.escape(m, None)
    return None


class StateView(Handle):
    """A dict in an optimizer's state. A snapshot, from `state_dict()`, shares its inner dicts with the optimizer."""

    def __init__(self, m: Machine, optimizer: Optimizer | None, snapshot: bool) -> None:
        super().__init__(m.guard, Site(m.frame.unit.path, 0))
        self.optimizer, self.snapshot = optimizer, snapshot

    def key(self) -> Value:
        return Unknown()

    def note_own(self, m: Machine, key: Value, value: Value, site: Site) -> None:
        if self.optimizer is not None and m.frame.receiver is self.optimizer and not self.snapshot:
            restoring.note_optimizer_state(m, self.optimizer, key, value, site)

    def elements(self, m: Machine, site: Site) -> Elements:
        return ((TRUE, self.key()),), False

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name not in ("keys", "values", "items", "get"):
            self.escape(m, call.site)
            return Unknown()
        key = self.key()
        value = key if name == "keys" else self.item(m, key, call.site, None)
        if name == "get":
            return value
        return m.seq([m.seq([key, value], "tuple") if name == "items" else value], exact=False)

    def escape(self, m: Machine, site: Site | None) -> bool:
        return self.snapshot or self.optimizer is None or self.optimizer.escape(m, site)


class State(StateView):
    """`optimizer.state`, which maps each parameter to a dict of tensors."""

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return _Tensors(m, self.optimizer, self.snapshot)

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        self.note_own(m, None, value, site)
        if isinstance(value, Table) and REST in value.cells and not self.snapshot:
            inner = _Tensors(m, self.optimizer, snapshot=False)
            return inner.store_item(m, inner.key(), value.cells[REST], site, None)
        return self.escape(m, None)


class _Tensors(StateView):
    def key(self) -> Value:
        return Unknown("data", role=PLAIN)

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        if isinstance(key, str) or (m.frame.receiver is not None and m.frame.receiver is self.optimizer):
            return Unknown()
        tensor = Parameter(m.guard, SOME_TENSOR, "buffer")
        tensor.slots_of = self
        return tensor

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        self.note_own(m, key, value, site)
        optimizer, seen, guard = self.optimizer, tensors.view(m, value), m.guard
        moved = any(one.origin.how == "moved" for one in among(seen, Tensor))
        if self.snapshot and moved and key != "step":
            m.emit(LiveStateEdited(point(m, site), seen))
        if optimizer is None or key == "step" or (m.frame.receiver is optimizer and not moved):
            return True
        # A loop that picks tensors by something other than the key, such as their size, may spare `step`.
        moves_all = moved and guard in (self.birth, TRUE)
        if moves_all and optimizer.cpu_step and isinstance(key, Unknown) and not self.snapshot:
            m.guard = m.logic.both(guard, facts.equals(m, key, "step"))
            m.emit(StepCountersMoved(point(m, site), optimizer.site, optimizer.kind, seen))
        # The loop reaches every tensor, whatever tests it makes on the way.
        m.guard = self.birth
        origin = Origin("moved", site, fixed=self.snapshot)
        state = tensors.change(m, seen if moved else SOME_TENSOR, lambda tensor: Tensor(tensor.device, None, origin))
        for one in optimizer.history.watched:
            _replace_state(m, optimizer, one, state)
        m.guard = guard
        return True
