"""Facts that are read off the IR without running it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from devlint.static import ir

_LEAVES = (ir.Const, ir.Name, ir.Import, ir.ImportFrom)


def walk(root: tuple[Any, ...]) -> Iterator[Any]:
    """Every node in a node or block, in no particular order."""
    stack = [root]
    while stack:
        node = stack.pop()
        kind = type(node)
        if kind is not tuple:
            yield node
            if kind in _LEAVES:
                continue
        for part in node:
            if isinstance(part, tuple):
                stack.append(part)


class Summary(NamedTuple):
    size: int
    names: frozenset[str]  # Bound or rebound.
    attributes: frozenset[str]  # Stored to, directly or by item.
    foreign_attributes: frozenset[str]  # Those of them that are not `self`'s.
    calls: frozenset[str]  # The last name of each thing it calls.
    own_calls: frozenset[str]  # Those that it calls by a bare name or on `self`.
    reads_shape: bool


# Keyed by identity. Each value keeps its block alive, so that the key is not reused.
_summaries: dict[int, tuple[ir.Block, Summary]] = {}
_MAX_SUMMARIES = 20_000


def summarise(block: ir.Block) -> Summary:
    known = _summaries.get(id(block))
    if known is not None:
        return known[1]
    size, reads_shape = 0, False
    calls: set[str] = set()
    own_calls: set[str] = set()
    targets: list[ir.Expr] = []
    inner: list[Summary] = []
    # This runs on most of the code, so it is `walk` written out, and reuses what it knows of nested bodies.
    stack: list[Any] = list(block)
    while stack:
        node = stack.pop()
        kind = type(node)
        size += 1
        if kind is ir.Name or kind is ir.Const:
            continue
        if kind is ir.Attribute:
            reads_shape = reads_shape or node.attr == "shape"
            stack.append(node.value)
        elif kind is ir.Call:
            func = node.func
            calls.add(name := last_name(func))
            if type(func) is ir.Name or (type(func) is ir.Attribute and dotted(func.value) == "self"):
                own_calls.add(name)
            stack.append(node.func)
            stack += node.args
            stack += [value for _, value in node.keywords]
        elif kind is ir.Assign:
            targets += node.targets
            stack.append(node.value)
        elif kind is ir.ImportFrom:
            calls.update(name for name, _ in node.names)  # It may be called under another name.
        elif kind is ir.FunctionDef:
            inner.append(summarise(node.body))
        elif kind is ir.For:
            targets.append(node.target)
            inner.append(summarise(node.body))
            stack += (node.iterable, node.orelse)
        else:
            if kind is ir.AugAssign or kind is ir.AnnAssign:
                targets.append(node.target)
            stack += [part for part in node if isinstance(part, tuple)]
    stored = list(leaves_of(targets))
    names = frozenset(target.name for target in stored if isinstance(target, ir.Name))
    holders = (target.value if isinstance(target, ir.Subscript) else target for target in stored)
    owned = [holder for holder in holders if isinstance(holder, ir.Attribute)]
    attributes = frozenset(holder.attr for holder in owned)
    foreign = frozenset(holder.attr for holder in owned if dotted(holder.value) != "self")
    for part in inner:
        size += part.size
        names, attributes, foreign = names | part.names, attributes | part.attributes, foreign | part.foreign_attributes
        calls |= part.calls
        reads_shape = reads_shape or part.reads_shape
        own_calls |= part.own_calls
    if len(_summaries) > _MAX_SUMMARIES:
        _summaries.clear()
    summary = Summary(size, names, attributes, foreign, frozenset(calls), frozenset(own_calls), reads_shape)
    _summaries[id(block)] = (block, summary)
    return summary


def leaves_of(targets: list[ir.Expr] | tuple[ir.Expr, ...]) -> Iterator[ir.Expr]:
    """The names, attributes and items that an assignment to these targets stores to."""
    for target in targets:
        if isinstance(target, ir.Display):
            yield from leaves_of(target.items)
        elif isinstance(target, ir.Starred):
            yield from leaves_of((target.value,))
        else:
            yield target


def dotted(node: ir.Expr | None) -> str:
    """The text of a name or a chain of attributes, or nothing."""
    if isinstance(node, ir.Name):
        return node.name
    if isinstance(node, ir.Attribute) and (base := dotted(node.value)):
        return f"{base}.{node.attr}"
    return ""


def last_name(node: ir.Expr | None) -> str:
    """The final identifier of `a.b.c`, `a.b.c(...)` or `a.b.c[...]`."""
    while isinstance(node, ir.Call | ir.Subscript):
        node = node.func if isinstance(node, ir.Call) else node.value
    return node.name if isinstance(node, ir.Name) else node.attr if isinstance(node, ir.Attribute) else ""


def describe(node: ir.Expr | None) -> str:
    """A short form of an expression for a message, or nothing if it has none."""
    if isinstance(node, ir.Name):
        return node.name
    if isinstance(node, ir.Attribute) and (base := describe(node.value)):
        return f"{base}.{node.attr}"
    if isinstance(node, ir.Call) and (base := describe(node.func)):
        return f"{base}(...)" if node.args or node.keywords else f"{base}()"
    if isinstance(node, ir.Subscript) and (base := describe(node.value)):
        key = repr(node.key.value) if isinstance(node.key, ir.Const) else dotted(node.key)
        return f"{base}[{key if 0 < len(key) < 20 else '...'}]"
    return ""
