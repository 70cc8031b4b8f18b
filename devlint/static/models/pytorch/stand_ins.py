"""Modules whose code is not followed: a library's model, or a project's that is not worth building."""

from __future__ import annotations

from functools import partial

from devlint.knowledge.torch_api import layers, libraries
from devlint.static import ir
from devlint.static.interpreter import classes, escapes, syntax
from devlint.static.interpreter.heap import CONTENTS, Class, Function, Instance, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Method, Value, alternatives
from devlint.static.models.pytorch import (
    construction,
    copies,
    defaults,
    devices,
    forward,
    modules,
    tensors,
    weights,
    wrappers,
)
from devlint.static.trace import roles
from devlint.static.trace.events import Operand
from devlint.static.trace.evidence import about
from devlint.static.trace.values import SOME_TENSOR, Module, Parameter, devices_of

_WEIGHTED_NAMES = layers.WEIGHTED | {"Parameter"}


class StandIn(modules.TorchModule):
    """Its weights are where a new layer's would be."""

    incomplete = True
    checks_input = True  # It has weights, and does not move what it is given.
    takes_tensors = True
    named_inputs = libraries.MODEL_INPUTS
    runs_through = "forward"  # Another name under which it can be run.

    def __init__(self, m: Machine, call: Call) -> None:
        super().__init__(m.guard, call.site)
        about(self).weights = construction.new_weights(m, call)

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        value = Method(self, "forward") if name == self.runs_through else super().attribute(m, name, node)
        if value is MISSING and name not in self.derived and about(self).whole is None:
            part = self.derived[name] = Unknown(name=name)
            part.owner, about(part).held_by = self, self
        return value

    def method(self, m: Machine, name: str, call: Call) -> Value:
        # A part that is wrapped to run in parallel takes its input from anywhere.
        parts = (one for value in self.cells.values() for _, one in alternatives(value))
        if name == "forward" and self.checks_input and not any(map(wrappers.kind_of, parts)):
            self.compare_inputs(m, call)
        return super().method(m, name, call)

    def compare_inputs(self, m: Machine, call: Call) -> None:
        given = [(call.get(0), call.node_of(0))]
        given += [(v, call.node_of(None, key)) for key, v in call.keywords.items() if key in self.named_inputs]
        if isinstance(call.spread, Unknown) and call.spread.role is roles.BATCH and not call.spread.cells:
            spread = tensors.view(m, call.spread)
            given.append((tensors.change(m, spread, lambda tensor: tensor._replace(claim=None)), None))
        for value, node in given:
            if self.takes_tensors:
                tensors.learn_tensor(value, weak=True)
            self.meet(m, call, Operand(tensors.view(m, value), node, "scalar"))

    def meet(self, m: Machine, call: Call, other: Operand) -> None:
        own = Operand(weights.placement(m, self), call.node.func if call.node else None, role="weights")
        pair = (other, own) if other.role == "weights" else (own, other)
        tensors.meet(m, call.site, forward.describe("the model", call), *pair)


class LibraryModel(StandIn):
    """A model whose parts can be reached by name, and replaced."""

    def __init__(self, m: Machine, call: Call) -> None:
        super().__init__(m, call)
        about(self).whole = self

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        value = super().attribute(m, name, node)
        if value is MISSING and name not in self.derived and (part := weights.part_of(self, name)) is not None:
            self.derived[name], part.owner = part, self
        return value

    def compare_inputs(self, m: Machine, call: Call) -> None:
        node = call.node.func if call.node else None
        for key, part in self.cells.items():
            # A layer that replaces one of the model's own.
            if isinstance(part, Module) and "weight" not in part.cells and weights.of(m, part):
                path = ir.Attribute(node.id, node, key) if node and isinstance(key, str) else None
                self.meet(m, call, Operand(weights.placement(m, part), path, role="weights"))
        super().compare_inputs(m, call)


def builds_layers(m: Machine, cls: Class) -> bool:
    bodies = (ancestor.node.body for ancestor in classes.lineage(m, cls).order)
    return any(not _WEIGHTED_NAMES.isdisjoint(syntax.summarise(body).calls) for body in bodies)


def for_class(m: Machine, cls: Class, call: Call) -> StandIn:
    defaults.note_unbuilt(m, cls, call)
    places_itself = any(m.once((_moves, one), partial(_moves, m, one)) for one in classes.lineage(m, cls).order)
    module = StandIn(m, call)
    module.checks_input, module.takes_tensors = builds_layers(m, cls) and not places_itself, False
    module.cells.update(enumerate(value for value in call.values() if isinstance(value, Module)))
    if places_itself or any(devices_of(value) or devices.is_device(m, value) for value in call.values()):
        about(module).weights = Parameter(m.guard, SOME_TENSOR)
    for value in call.values():
        if isinstance(value, Unknown):
            value.made = None  # It may be kept, and move with the module.
        elif isinstance(value, Seq | Table) and any(map(devices_of, value.values())):
            escapes.escape(m, value, call.site)  # It may keep the container, and fill it later.
    return module


def _moves(m: Machine, cls: Class) -> bool:
    """Whether the class, or a helper that it calls, may move something."""
    body, known = cls.node.body, cls.frame.unit.cells
    helpers = (known.get(name) for owner, name in syntax.summarise(body).callees if not owner)
    return m.domain.may_move(body) or any(
        isinstance(one, Function) and m.domain.may_move(one.node.body) for one in helpers
    )


@models("torch.optim.swa_utils.AveragedModel")
def _averaged(m: Machine, call: Call) -> Value:
    if call.has(1, "device") or not isinstance(model := call.get(0, "model"), Instance):
        return Unknown(role=roles.MODULE)
    averaged = modules.TorchModule(m.guard, call.site, "torch.nn.Sequential")
    averaged.incomplete = True
    averaged.cells["module"] = copy = copies.deep(m, model, call.site)
    averaged.cells[CONTENTS] = m.seq([copy])
    return averaged
