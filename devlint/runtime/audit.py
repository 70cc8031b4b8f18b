"""`devlint.audit`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.live.findings import Finding
from devlint.notebook.table import as_html
from devlint.runtime import hooks, objects, placement
from devlint.runtime.census import live_optimizers
from devlint.runtime.checks import ddp, state
from devlint.runtime.checks.models import check_buffers
from devlint.runtime.errors import Mismatch, mismatches_in
from devlint.runtime.guard import Guarded
from devlint.runtime.objects import Model
from devlint.runtime.scope import Policy, Scope
from devlint.runtime.session import Session
from devlint.text import harmless, table

_HEADER = ("object", "holds", "device", "tensors", "size")
_NOT_JUDGED = (
    "not judged: {} has state apart from its parameters, which its step, a hook or a wrapper may fetch. "
    "If none does, call devlint.move_optimizer(opt)"
)


class Row(NamedTuple):
    """One row of the table: the tensors of one kind that one object has on one device."""

    owner: str
    kind: str
    device: torch.device
    tensors: int
    bytes: int


class Audit(list[Mismatch]):
    """The mismatches that a guard would report, so it is empty and false if all is well. Prints as a table."""

    def __init__(self, holdings: list[Row], findings: list[Finding], notes: list[str]) -> None:
        self.mismatches = mismatches_in(findings)
        super().__init__(self.mismatches)
        self.holdings = holdings
        self._reports = [finding.report for finding in findings] or ["no mismatches"]
        self._reports += notes

    def __repr__(self) -> str:
        return "\n\n".join(["\n".join(table([_HEADER, *self._rows()])), *self._reports])

    def _repr_html_(self) -> str:
        return as_html(_HEADER, self._rows(), self._reports)

    def _rows(self) -> list[tuple[str, ...]]:
        return [(row.owner, row.kind, str(row.device), str(row.tensors), _size(row.bytes)) for row in self.holdings]


def audit(
    *objects: Guarded, device: torch.device | str | int | None = None, ignore: str | Iterable[str] | None = ()
) -> Audit:
    """Report what a guard with these arguments would find now, and what is where. Never raises for a finding."""
    return _audit(Scope("devlint.audit()", objects, device, "warn", ignore))


def _audit(scope: Scope) -> Audit:
    active = hooks.installed()
    session = active.session if active else Session()  # A running guard knows which lines moved and loaded things.
    policy = Policy([scope])
    models, optimizers = scope.models(), scope.optimizers()
    if scope.everything:
        roots = [root for root in session.census.roots() if objects.parameters([Model(root)])]
        models, optimizers = objects.labelled([("", root) for root in roots]), live_optimizers()
    findings = [*session.survey(policy, optimizers), *check_buffers(models)]
    for wrapper in ddp.wrappers_among(module for _, module in objects.named_modules(models)):
        findings += filter(None, [session.unhooked.get(wrapper) or ddp.check_past(wrapper)])

    holdings, notes = [], []
    for model in models:
        holdings += _tally(model.label or type(model.module).__name__, _model_tensors(model.module))
    for optimizer in objects.working_optimizers(*optimizers):
        holdings += _tally(type(optimizer).__name__, _state_tensors(optimizer))
        if state.is_left_to_the_step(session.subject(optimizer, policy)):
            notes.append(harmless(_NOT_JUDGED.format(type(optimizer).__name__)))
    return Audit(holdings, policy.kept(findings), notes)


def _model_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for module in objects.modules_in(model):
        for _, parameter in objects.own_parameters(module):
            yield "parameters", parameter
            if parameter.is_leaf and parameter.grad is not None:
                yield "gradients", parameter.grad
        yield from (("buffers", buffer) for _, buffer in objects.own_buffers(module))
        yield from (("plain attributes", tensor) for _, tensor in objects.plain_tensors(module))


def _state_tensors(optimizer: Optimizer) -> Iterator[tuple[str, Tensor]]:
    yield from (("parameters", parameter) for parameter in objects.held_by(optimizer))
    yield from ((str(slot.key), slot.tensor) for slot in placement.slots(optimizer))


def _tally(owner: str, tensors: Iterable[tuple[str, Tensor]]) -> list[Row]:
    sizes: dict[str, dict[torch.device, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
    for kind, tensor in tensors:
        size = 0 if nn.parameter.is_lazy(tensor) else tensor.numel() * tensor.element_size()
        sizes[kind][tensor.device][id(tensor)] = size
    return [
        Row(owner, kind, device, len(each), sum(each.values()))
        for kind, by_device in sizes.items()
        for device, each in by_device.items()
    ]


def _size(count: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
