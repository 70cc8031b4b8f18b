"""Noticing that a tensor was moved by a statement that threw the result away."""

from __future__ import annotations

import ast

import torch

from devlint.live.frames import Place, statements_at
from devlint.live.origin import How
from devlint.simulator.core.tags import LAST_COPY, Tag, storage_of

_MOVES = {"to", "cuda", "cpu", "type", "type_as"}
_PURE = _MOVES | {"float", "half", "double", "bfloat16", "long", "int", "bool", "contiguous", "detach", "clone"}


def dropped_copy(tensor: torch.Tensor) -> Tag | None:
    """The tag of the last copy that a move made of this tensor, if nothing kept that copy."""
    copy: Tag | None = getattr(storage_of(tensor), LAST_COPY, None)
    if copy is None or copy.origin is None or copy.origin.how is not How.MOVED or not copy.origin.sites:
        return None
    statements = [each for each in statements_at(Place.of(copy.origin.sites[0])) if isinstance(each, ast.Expr)]
    return copy if any(_only_moves(statement.value) for statement in statements) else None


def _only_moves(expression: ast.expr) -> bool:
    if isinstance(expression, ast.Tuple):
        return all(map(_only_moves, expression.elts))
    methods = set()
    while isinstance(expression, ast.Call) and isinstance(expression.func, ast.Attribute):
        methods.add(expression.func.attr)
        expression = expression.func.value
    return methods <= _PURE and bool(methods & _MOVES)
