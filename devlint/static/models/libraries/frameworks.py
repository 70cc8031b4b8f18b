"""What training frameworks have in common: they choose a device, put a model and batches there, and call hooks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import attributes, calls, classes, containers, escapes, syntax
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, Elements, models
from devlint.static.interpreter.values import MISSING, Choice, Value, alternatives
from devlint.static.models.pytorch import data, devices, module_moves, moves, tensors
from devlint.static.trace import roles
from devlint.static.trace.evidence import about
from devlint.static.trace.values import SOME, SOME_TENSOR, Device, DeviceValue, Module, Parameter, Tensor

_MAX_DEPTH = 3


class Driven(Instance):
    """An object whose methods a framework calls. Its class is checked in the framework's order, with its arguments."""

    hooks: frozenset[str] = frozenset()

    def drive(self, m: Machine, site: Site) -> None:
        raise NotImplementedError


def device_of(framework: str, supposed: bool = False) -> DeviceValue:
    """The device that a framework picks. It is `supposed` where no line in sight starts the framework."""
    symbol = Unknown("option", "device", roles.DEVICE)
    about(symbol).picked_by, about(symbol).of_module = framework, supposed
    return DeviceValue(Device("symbolic", symbol))


def place(m: Machine, model: Value, target: Value, site: Site) -> None:
    """Move a model as a framework does, which looks after its optimizers too."""
    for _, one in alternatives(model):
        escapes.escape(m, one, None)
    m.each(model, lambda one: _move(m, one, target, site) if isinstance(one, Module) else None)


def _move(m: Machine, module: Module, target: Value, site: Site) -> None:
    if (own := classes.method_of(m, module, "to")) is not None:
        calls.invoke(m, own, Call(site, [target]))
    module_moves.move(m, module, target, site, None)
    if module.open and module.cls is not None:
        escapes.escape_attributes(m, module)


def some_batch(m: Machine, target: Value, site: Site) -> Unknown:
    """A batch of unknown layout. Only use shows a part to be a tensor, since it may hold names and lists too."""
    batch = tensors.wrap(moves.relocate(m, SOME_TENSOR._replace(rank=SOME), target, site), sure=False)
    batch.role = roles.BATCH
    return batch


def sent(m: Machine, value: Value, target: Value, site: Site, depth: int = 0) -> Value:
    """A copy of a nest of lists and dicts, with its tensors on the target."""
    if isinstance(value, Choice):
        return m.map(value, lambda one: sent(m, one, target, site, depth))
    if isinstance(value, (Tensor, Parameter)):
        return moves.move_tensor(m, value, target, site, None)
    if isinstance(value, Seq) and depth < _MAX_DEPTH:
        entries, exact = value.contents
        moved = tuple((when, sent(m, one, target, site, depth + 1)) for when, one in entries)
        return Seq(m.guard, value.kind, moved, exact)
    if isinstance(value, Table) and depth < _MAX_DEPTH:
        table = Table(m.guard)
        table.cells = {key: sent(m, one, target, site, depth + 1) for key, one in value.cells.items()}
        return table
    if value is MISSING or value is None or isinstance(value, (str, int, float)):
        return value
    escapes.escape(m, value, None)  # Whatever has a `to` of its own is moved by it, perhaps in place.
    if not isinstance(value, Unknown):
        return Unknown()
    batch = some_batch(m, target, site)
    about(batch).sure = about(value).sure
    return batch


@models(
    "accelerate.utils.send_to_device",
    "accelerate.utils.operations.send_to_device",
    "lightning.*.move_data_to_device",
    "pytorch_lightning.*.move_data_to_device",
)
def _send(m: Machine, call: Call) -> Value:
    target = moves.settle(m, devices.parse(m, call.get(1, "device")), call.site, "the move")
    return Unknown() if target is None else sent(m, call.get(0, "tensor", "batch"), target, call.site)


def batch_from(m: Machine, loader: Value, target: Value, site: Site) -> Value:
    if not all(isinstance(one, data.Loader) for _, one in alternatives(loader)):
        return some_batch(m, target, site)
    return sent(m, m.one_of(containers.elements(m, loader, site)[0]), target, site)


class PlacingLoader(Instance):
    """A loader whose batches a framework moves. Its dataset stays where it is."""

    def __init__(self, m: Machine, site: Site, inner: Value, target: Value) -> None:
        super().__init__(m.guard, site)
        self.inner, self.target = inner, target

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return attributes.load(m, self.inner, name, node) if name == "dataset" else MISSING

    def elements(self, m: Machine, site: Site) -> Elements:
        return ((TRUE, batch_from(m, self.inner, self.target, self.site)),), False


class Hooks:
    """Calls an object's hooks one after another, so that each sees what the earlier ones have left."""

    def __init__(self, m: Machine, owner: Instance, site: Site, leading: Sequence[Value] = ()) -> None:
        self.m, self.owner, self.site, self.leading = m, owner, site, leading
        # The attributes whose values are known: lists that start empty, and whatever a hook has assigned.
        self.settled = {key for key, value in owner.cells.items() if isinstance(value, Seq) and not value.values()}

    def run(self, name: str, args: Iterable[Value] = ()) -> Value:
        """Gives MISSING if the class has no such hook."""
        m, owner = self.m, self.owner
        hook = classes.method_of(m, owner, name)
        if hook is None:
            return MISSING
        # A framework passes as many arguments as the hook takes.
        wanted = [param for param in hook.function.node.params if param.kind == "positional"][1:]
        given = [*self.leading, *args][: len(wanted)]
        given += [Unknown("data", param.name) for param in wanted[len(given) :]]
        hidden = {key: owner.cells[key] for key in self._set_elsewhere(name)}
        for key in hidden:
            attributes.forget(m, owner, key)
        before = dict(owner.cells)
        result = calls.invoke(m, hook, Call(self.site, given))
        self.settled.update(key for key, value in owner.cells.items() if before.get(key) is not value)
        for key in hidden.keys() - self.settled:
            m.set(owner, key, hidden[key])
        return result

    def _set_elsewhere(self, hook: str) -> list[str]:
        """What only the constructor has set so far, and another method may have set since.

        Hooks run many times, so a later one may have run already.
        """
        m, owner = self.m, self.owner
        assert owner.cls is not None
        methods = classes.methods(m, owner.cls)
        own = {hook}.union(*(syntax.summarise(one.node.body).calls for one in methods if one.node.name == hook))
        built = {"__init__"}.union(
            *(syntax.summarise(one.node.body).calls for one in methods if one.node.name == "__init__")
        )
        found: set[str] = set()
        for method in methods:
            for key in syntax.summarise(method.node.body).attributes if method.node.name != "__init__" else ():
                value = owner.cells.get(key, MISSING)
                has_run = method.node.name in own or method.node.name in built
                is_tensor = any(isinstance(one, Tensor) or one is None for _, one in alternatives(value))
                if value is not MISSING and not (has_run and is_tensor):
                    found.add(key)
        return sorted(found - self.settled)
