"""Reading and writing tensors through brackets."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.interpreter.heap import NUMBER, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Api, Choice, Value, alternatives, among
from devlint.static.models.pytorch import tensors
from devlint.static.trace import roles
from devlint.static.trace.events import Operand
from devlint.static.trace.values import SOME, Array, Parameter, Rank, Tensor


def applies(owner: Value, key: Value) -> bool:
    """Whether this subscript indexes a tensor. A tuple of indices shows that it does, or an array."""
    if isinstance(owner, Unknown):
        if isinstance(key, Seq) and key.kind == "tuple" and tensors.has_view(owner):
            tensors.learn_tensor(owner, weak=True)
        shown = owner.role is roles.TENSOR or (owner.role is roles.SHAPED and isinstance(key, (Seq, Tensor)))
        return shown and tensors.has_view(owner) and not isinstance(key, str)
    if isinstance(owner, Choice):
        return bool(among(owner, Tensor) or among(owner, Parameter)) and not among(owner, Seq)
    return isinstance(owner, (Tensor, Parameter))


def row(m: Machine, value: Value) -> Value:
    return tensors.reshape(m, tensors.view(m, value), lambda rank: rank - 1 if rank and rank != SOME else None)


def _parts(key: Value, node: ir.Expr) -> list[tuple[Value, ir.Expr | None]]:
    if not isinstance(key, Seq) or key.kind != "tuple":
        return [(key, node)]
    values = key.values()
    nodes = node.items if isinstance(node, ir.Display) and len(node.items) == len(values) else [None] * len(values)
    return list(zip(values, nodes, strict=True))


def load(m: Machine, owner: Value, key: Value, node: ir.Subscript) -> Value:
    seen = tensors.view(m, owner)
    parts = _parts(key, node.key)
    for value, index_node in parts:
        if isinstance(value, Unknown) and value.role is roles.BATCH:
            tensors.learn_tensor(value)  # Collating makes a tensor of numbers.
        if tensors.may_be_one(value):
            index = Operand(tensors.view(m, value), index_node, "any", "index")
            tensors.meet(m, m.site(node), "indexing", Operand(seen, node.value), index)
    return tensors.reshape(m, seen, lambda rank: rank_after(rank, [value for value, _ in parts]))


def _selects(index: Value) -> bool:
    """Whether it is a tensor that is not read as a single number."""
    return isinstance(index, Tensor) and bool(index.rank or index.dtype == "bool")


def rank_after(rank: Rank, indices: list[Value]) -> Rank:
    removed = added = 0
    exact = rank is not None and rank != SOME
    kept = False
    for index in indices:
        if index is None:
            added += 1
        elif isinstance(index, int) or (isinstance(index, Unknown) and index.role is NUMBER):
            removed += 1
        elif isinstance(index, Seq):
            kept, exact = True, exact and index.kind == "slice"
        elif not isinstance(index, Api):
            exact = False
            kept = kept or all(_selects(one) or (isinstance(one, Array) and one.rank) for _, one in alternatives(index))
    if exact and rank is not None and rank >= removed:
        return rank - removed + added
    return SOME if kept or added else None


def _is_single(value: Value) -> bool:
    """A value of one element is read as a number, wherever it is."""
    return isinstance(value, Tensor) and (value.rank == 0 or value.origin.size == "one")


def store(m: Machine, owner: Value, key: Value, value: Value, node: ir.Subscript | None) -> bool:
    """With slices and integers this is a copy, which may cross devices. With a tensor index it may not."""
    if node is None or not applies(owner, key):
        return False
    tensors.note_filled(m, owner, value, m.site(node))
    indices = [one for one, _ in _parts(key, node.key)]
    if any(all(_selects(one) for _, one in alternatives(index)) for index in indices):
        target = Operand(tensors.view(m, owner), node.value)
        source = Operand(m.map(tensors.view(m, value), lambda one: None if _is_single(one) else one), None, "scalar")
        tensors.meet(m, m.site(node), "assignment through a tensor index", target, source)
    return True
