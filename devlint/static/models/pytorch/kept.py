"""What one method of the class under check leaves on its object, for a later call to find."""

from __future__ import annotations

from typing import NamedTuple

from devlint.static.diagnostic import Site
from devlint.static.interpreter import classes, syntax
from devlint.static.interpreter.heap import REST, Function, Instance, Seq, Slot, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Value, alternatives, among
from devlint.static.models import relevance
from devlint.static.models.pytorch import module_moves, tensors, weights
from devlint.static.trace.evidence import is_tensor, symbol_kind
from devlint.static.trace.values import CPU, SOME, Left, Module, Origin, Tensor

# On an unknown: whether it was used as a Seq or a Table, and what was put in.
LAST_ADDED = Slot[tuple[type, Value] | None](None)


class Kept(NamedTuple):
    value: Value  # An input, or a tensor that is with one or with the module.
    holder: type | None  # Seq or Table, if the attribute is a container of such values.
    method: Site
    stored: Site | None
    of_weights: bool  # It is worked out from the module's weights alone.


def collect(m: Machine, instance: Instance, call: Call) -> dict[str, Kept]:
    """The attributes that this run has filled."""
    written = {key if scope is instance else scope for scope, key, _ in m.trail}
    takes_tensors = any(isinstance(one, Unknown) and is_tensor(one) for one in call.values())
    found = {}
    for name, whole in instance.cells.items():
        holder, members = _contents(whole)
        if not isinstance(name, str) or not (name in written or (holder and whole in written)):
            continue
        if (value := next(filter(_follows_caller, members), None)) is not None:
            of_weights = isinstance(value, Tensor) and symbol_kind(value.device) == "module" and not takes_tensors
            found[name] = Kept(value, holder, call.site, instance.cells.get((module_moves.STORED, name)), of_weights)
    return found


def _contents(whole: Value) -> tuple[type | None, list[Value]]:
    if isinstance(whole, Unknown) and LAST_ADDED in whole.cells:
        holder, value = whole.cells[LAST_ADDED]
        return holder, [one for _, one in alternatives(value)]
    return type(whole) if isinstance(whole, (Seq, Table)) else None, weights.members(whole)


def _follows_caller(value: Value) -> bool:
    if isinstance(value, Unknown):
        return value.source == "input" and tensors.has_view(value)
    return isinstance(value, Tensor) and symbol_kind(value.device) in ("input", "module")


def worth_a_run(m: Machine, method: Function, instance: Instance, state: dict[str, Kept]) -> dict[str, Kept]:
    """The state that this method reads, as it may find it, if that can meet a tensor that is somewhere else."""
    summary = syntax.summarise(method.node.body)
    helpers = (classes.method_of(m, instance, name) for name in summary.calls)
    reads = summary.reads.union(*(syntax.summarise(one.function.node.body).reads for one in helpers if one))
    found = {}
    for name, one in state.items():
        if name in reads and (stale := _after_a_move(m, instance, name, one)) is not None:
            found[name] = one._replace(value=stale)
        elif name in reads and method.owner is not None and relevance.makes_bare_tensor(m, method.owner):
            found[name] = one
    return found


def _after_a_move(m: Machine, instance: Instance, name: str, kept: Kept) -> Tensor | None:
    """The value if it was stored on the CPU, and the module was then moved.

    Only for what is meant to last: a running value, which the constructor starts, or one that comes of the weights.
    """
    start = next((one for one in among(instance.cells.get(name), Tensor) if _is_started(one)), None)
    if not isinstance(value := kept.value, Tensor) or not (start or kept.of_weights):
        return None
    if value.origin.how == "moved" and not value.origin.weights:
        return None  # The method is there to place it.
    overrides = any(classes.method_of(m, instance, name) for name in ("to", "cuda", "_apply", "__setattr__"))
    if overrides or instance.incomplete or not isinstance(instance, Module):
        return None
    rank = SOME if value.rank is None and start is not None and start.rank else value.rank
    origin = Origin("moved", kept.method, left=Left("state", name, kept.stored, None))
    return Tensor(CPU, rank, origin, claim=value.claim)


def _is_started(tensor: Tensor) -> bool:
    return tensor.origin.left is not None and tensor.origin.size != "empty"


def restore(m: Machine, instance: Instance, state: dict[str, Kept]) -> None:
    for name, kept in state.items():
        if kept.holder is Table:
            table = Table()
            table.cells[REST] = kept.value
            m.set(instance, name, table)
        else:
            m.set(instance, name, m.seq([kept.value], exact=False) if kept.holder else kept.value)
