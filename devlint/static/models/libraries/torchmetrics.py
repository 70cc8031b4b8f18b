"""Metrics that keep their state in tensors, on the CPU until they are moved."""

from __future__ import annotations

from devlint.knowledge.torch_api import libraries
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call, models
from devlint.static.interpreter.values import MISSING, Value
from devlint.static.models.pytorch import stand_ins


class _Metric(stand_ins.StandIn):
    inputs = 2
    runs_through = "update"


@models("torchmetrics.*")
def _metric(m: Machine, call: Call) -> Value:
    return _Metric(m, call) if call.name.rpartition(".")[2] in libraries.STATEFUL_METRICS else MISSING
