"""`torch.distributions`."""

from __future__ import annotations

import itertools

from devlint.knowledge.torch_api import operations
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.heap import Handle, Scope, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import Value
from devlint.static.models.pytorch import factories, tensors
from devlint.static.trace.events import Operand
from devlint.static.trace.values import SOME, SOME_TENSOR

_SAMPLE = Slot[Value](SOME_TENSOR)


class _Distribution(Handle):
    elementwise = True

    def store(self, m: Machine, name: str, value: Value, site: Site, node: ir.Attribute | None) -> bool:
        m.write(self, _SAMPLE, tensors.view(m, value) or SOME_TENSOR)
        return True

    def method(self, m: Machine, name: str, call: Call) -> Value:
        own = _SAMPLE.of(self)
        if name in ("sample", "rsample") and call.values():
            return tensors.reshape(m, own, lambda rank: SOME, "")
        if name in ("sample", "rsample"):
            return tensors.reshape(m, own, lambda rank: rank if rank == 0 or self.elementwise else None, "")
        operands = [Operand(own, call.receiver_node, "scalar")]
        if name == "log_prob":
            operands.append(Operand(tensors.view(m, call.get(0, "value")), call.node_of(0), "scalar"))
        elif name != "entropy":
            return Unknown()
        return tensors.reshape(m, tensors.combine(m, call.site, f"`{name}`", operands), lambda rank: None, "")


@models(*operations.DISTRIBUTIONS, prefix="torch.distributions.")
def _distribution(m: Machine, call: Call) -> Value:
    given = [value for key, value in [*enumerate(call.args), *call.keywords.items()] if key != "validate_args"]
    made = _Distribution(m.guard, call.site)
    made.elementwise = not call.name.endswith(".Categorical")
    seen = [tensors.view(m, value) for value in given]
    if all(one is None for one in seen) and not call.open_args and not call.open_keywords:
        made.cells[_SAMPLE] = factories.make(m, Call(call.site, []), 0)
    else:
        operands = [Operand(one, node, "scalar") for one, node in itertools.zip_longest(seen, call.nodes)]
        made.cells[_SAMPLE] = tensors.combine(m, call.site, f"`{call.name.rpartition('.')[2]}`", operands)
    return made


@models("torch.distributions.kl_divergence", "torch.distributions.kl.kl_divergence")
def _divergence(m: Machine, call: Call) -> Value:
    samples = [_SAMPLE.of(value) if isinstance(value, Scope) else SOME_TENSOR for value in call.args]
    operands = [Operand(sample, call.node_of(at), "scalar") for at, sample in enumerate(samples)]
    return tensors.reshape(m, tensors.combine(m, call.site, "`kl_divergence`", operands), lambda rank: None)
