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
    calls: frozenset[str]  # The last name of each thing it calls.
    # The same two, each beside the text of its owner. That is empty for a bare name and for a method's own receiver.
    stores: frozenset[tuple[str, str]]
    callees: frozenset[tuple[str, str]]
    reads: frozenset[str]  # Attributes, whether read or called, and the keywords of calls.


# Keyed by identity. Each value keeps its block alive, so that the key is not reused.
_summaries: dict[int, tuple[ir.Block, Summary]] = {}
_MAX_SUMMARIES = 20_000


def forget(block: ir.Block) -> None:
    """Drop the summaries of this block and of those within it."""
    _summaries.pop(id(block), None)
    for node in walk(block):
        for part in node:
            _summaries.pop(id(part), None)


def summarise(block: ir.Block) -> Summary:
    known = _summaries.get(id(block))
    if known is not None:
        return known[1]
    size = 0
    reads: set[str] = set()
    callees: set[tuple[str, str]] = set()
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
            reads.add(node.attr)
            stack.append(node.value)
        elif kind is ir.Call:
            callees.add(_owned(node.func))
            stack.append(node.func)
            stack += node.args
            for keyword, value in node.keywords:
                reads.add(keyword)
                stack.append(value)
        elif kind is ir.Assign:
            targets += node.targets
            stack.append(node.value)
        elif kind is ir.ImportFrom:
            callees.update((node.module or "?", name) for name, _ in node.names)  # It may be called under another name.
        elif kind is ir.FunctionDef:
            inner.append(summarise(node.body))
        elif kind is ir.ClassDef:
            inner += [_as_method(member) for member in node.body if isinstance(member, ir.FunctionDef)]
            stack += [member for member in node.body if not isinstance(member, ir.FunctionDef)]
        elif kind is ir.For:
            targets.append(node.target)
            inner.append(summarise(node.body))
            stack += (node.iterable, node.orelse)
        else:
            if kind is ir.AugAssign or kind is ir.AnnAssign:
                targets.append(node.target)
            for part in node:
                if isinstance(part, tuple):
                    stack.append(part)
    stored = list(leaves_of(targets))
    names = {target.name for target in stored if isinstance(target, ir.Name)}
    holders = (target.value if isinstance(target, ir.Subscript) else target for target in stored)
    stores = {_owned(holder) for holder in holders if isinstance(holder, ir.Attribute)}
    for part in inner:
        size += part.size
        names |= part.names
        stores |= part.stores
        callees |= part.callees
        reads |= part.reads
    if len(_summaries) > _MAX_SUMMARIES:
        _summaries.clear()
    attributes, calls = (frozenset(name for _, name in pairs) for pairs in (stores, callees))
    summary = Summary(
        size, frozenset(names), attributes, calls, frozenset(stores), frozenset(callees), frozenset(reads)
    )
    _summaries[id(block)] = (block, summary)
    return summary


def _owned(node: ir.Expr) -> tuple[str, str]:
    if isinstance(node, ir.Name):
        return "", node.name
    if isinstance(node, ir.Attribute) and isinstance(node.value, ir.Name):
        return node.value.name, node.attr
    return "?", last_name(node)


def _as_method(function: ir.FunctionDef) -> Summary:
    summary, receiver = summarise(function.body), [param.name for param in function.params[:1]]
    stores, callees = (
        frozenset(("" if owner in receiver else owner, name) for owner, name in pairs)
        for pairs in (summary.stores, summary.callees)
    )
    return summary._replace(stores=stores, callees=callees)


def mentions(block: ir.Block, wanted: frozenset[str]) -> bool:
    """Whether it calls, reads or passes by keyword something of one of these names."""
    summary = summarise(block)
    return not (wanted.isdisjoint(summary.calls) and wanted.isdisjoint(summary.reads))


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
    while isinstance(node, (ir.Call, ir.Subscript)):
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
