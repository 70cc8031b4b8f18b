"""What a node of the IR says by itself, whatever stands around it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from devlint.static import ir


def children(node: Any) -> Iterator[Any]:
    for part in node:
        if type(part) is tuple:
            yield from children(part)
        elif isinstance(part, tuple):
            yield part


def walk(*roots: Any) -> Iterator[Any]:
    """These nodes and all within them, in the order of the file."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(list(children(node)))


def method_call(node: object) -> tuple[ir.Expr, str] | None:
    """The receiver and the method."""
    if isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute):
        return node.func.value, node.func.attr
    return None


def method_name(node: object) -> str:
    """Empty if this calls no method."""
    return node.func.attr if isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute) else ""


def arguments(call: ir.Call) -> list[ir.Expr]:
    return [*call.args, *(value for _, value in call.keywords)]


def keyword(call: ir.Call, name: str) -> ir.Expr | None:
    return dict(call.keywords).get(name)


def is_first_argument(call: object, node: ir.Expr) -> bool:
    return isinstance(call, ir.Call) and bool(call.args) and call.args[0] is node


def is_spelt_out(call: ir.Call) -> bool:
    """It has no `*` and no `**`."""
    return all(name for name, _ in call.keywords) and not any(isinstance(arg, ir.Starred) for arg in call.args)


def is_copying_load(call: ir.Call) -> bool:
    """A `load_state_dict` that cannot have `assign=True`, with which a module would keep the tensors it is given."""
    is_plain = is_spelt_out(call) and len(call.args) <= 2 and all(name == "strict" for name, _ in call.keywords)
    return is_plain and method_name(call) == "load_state_dict"


def parameter_for(function: ir.FunctionDef, call: ir.Call, argument: ir.Expr, skip: int = 0) -> ir.Param | None:
    """The parameter that takes this argument. `skip` is 1 where `self` is passed unseen."""
    positional = [param for param in function.params if param.kind == "positional"][skip:]
    named = {param.name: param for param in function.params if param.kind in ("positional", "keyword")}
    pairs: list[tuple[ir.Param | None, ir.Expr]] = [*zip(positional, call.args, strict=False)]
    pairs += [(named.get(name or ""), value) for name, value in call.keywords]
    return next((param for param, value in pairs if value is argument), None) if is_spelt_out(call) else None
