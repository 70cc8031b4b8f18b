"""Traces and exports, which keep the device of each tensor that `forward` made while they were taken."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.interpreter.heap import Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import Method, Value
from devlint.static.models.pytorch import forward, modules, process
from devlint.static.trace.values import Module


class _Traced(modules.TorchModule):
    trace: process.Trace

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return Method(self, name) if name == "module" else super().attribute(m, name, node)

    def method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "module":  # Of an exported program.
            return self
        if name != "forward":
            return super().method(m, name, call)
        with process.holding(m, process.TRACE, self.trace):
            return forward.call_any(m, m.read(self, "original"), call)


@models(*libraries.TRACERS)
def _trace(m: Machine, call: Call) -> Value:
    position, keyword = libraries.TRACERS[call.name]
    inputs, module = call.get(position, keyword), call.get(0, "model", "func", "mod")
    trace = process.Trace(call.site, {}, is_taken=False)
    if not isinstance(inputs, Seq) or inputs.contents[1]:
        with process.holding(m, process.TRACE, trace):
            forward.call_any(m, module, Call(call.site, inputs.values() if isinstance(inputs, Seq) else [inputs]))
    if not trace.made or not isinstance(module, Module) or call.name not in libraries.RUNNABLE_TRACES:
        return Unknown()
    traced = _Traced(m.guard, call.site)
    traced.cells["original"], traced.trace, traced.incomplete = module, trace._replace(is_taken=True), True
    return traced
