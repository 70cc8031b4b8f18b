"""Metrics, which are modules. Their state is on the CPU until they are moved."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.interpreter import attributes, calls, classes
from devlint.static.interpreter.heap import Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models, models_class
from devlint.static.interpreter.values import MISSING, Method, Value
from devlint.static.models.pytorch import copies, forward, modules, stand_ins, tensors, weights
from devlint.static.trace.events import Operand
from devlint.static.trace.evidence import about
from devlint.static.trace.values import devices_of


@models_class("torchmetrics.Metric", "torchmetrics.metric.Metric")
class _Base(modules.ModuleWithDevice):
    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return Method(self, name) if name in ("add_state", "reset", "clone") else super().attribute(m, name, node)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "add_state":
            key, default = call.get(0, "name"), call.get(1, "default")
            if devices_of(default) or not isinstance(key, str):
                return super().method(m, "register_buffer", Call(call.site, [key, default, False]))
            m.write(self, key, Unknown(name=key))  # A list, whose tensors move with the metric.
            return None
        if name == "forward" and (update := classes.method_of(m, self, "update")) is not None:
            calls.invoke(m, update, call)
            return calls.invoke(m, attributes.load(m, self, "compute", None), Call(call.site, []))
        if name == "clone":
            return copies.deep(m, self, call.site)
        return None if name == "reset" else super().method(m, name, call)


class _Metric(stand_ins.StandIn, _Base):
    runs_through = "update"
    takes_cpu_input = True  # It adds single numbers to its state, which may come from the CPU.

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return Method(self, name) if name == "compute" else super().attribute(m, name, node)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "compute":
            return tensors.wrap(tensors.reshape(m, weights.placement(m, self), lambda rank: None), sure=True)
        return super().method(m, name, call)

    def compare_inputs(self, m: Machine, call: Call) -> None:
        given = [(call.get(at, key), call.node_of(at, key)) for at, key in enumerate(("preds", "target"))]
        seen = [Operand(tensors.view(m, value), node, "scalar") for value, node in given]
        tensors.meet(m, call.site, forward.describe("the metric", call), *seen)
        for (value, _), operand in zip(given, seen, strict=True):
            tensors.learn_tensor(value, weak=True)
            self.meet(m, call, operand._replace(accepts="any") if self.takes_cpu_input else operand)


@models("torchmetrics.*")
def _metric(m: Machine, call: Call) -> Value:
    name = call.name.rpartition(".")[2]
    for task in ("Binary", "Multiclass", "Multilabel"):
        name = name.removeprefix(task)
    if name not in libraries.SUMMING_METRICS and name not in libraries.STRICT_METRICS:
        return MISSING
    metric = _Metric(m, call)
    metric.takes_cpu_input = name in libraries.SUMMING_METRICS
    return metric


@models("torchmetrics.MetricCollection", "torchmetrics.collections.MetricCollection")
def _collection(m: Machine, call: Call) -> Value:
    members = [one for one in weights.members(call.get(0, "metrics")) if isinstance(one, _Metric)]
    if not members:
        return MISSING
    collection = _Metric(m, call)
    collection.cells.update(enumerate(members))
    about(collection).weights = about(members[0]).weights
    return collection
