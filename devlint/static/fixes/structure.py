"""Questions about the statements around a fix, asked of the IR, which covers the whole file."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

from devlint.static import ir
from devlint.static.source.numbering import logical_line


class Step(NamedTuple):
    block: ir.Block
    at: int

    @property
    def statement(self) -> ir.Stmt:
        return self.block[self.at]


def path_to(block: ir.Block, node_id: int) -> list[Step]:
    """The statements that hold this node, outermost first. Empty for a node of a decorator at the top level."""
    line = logical_line(node_id)
    at = bisect.bisect_right(block, line, key=lambda statement: logical_line(statement.id)) - 1
    while at >= 0:
        statement = block[at]
        for inner in blocks(statement):
            if deeper := path_to(inner, node_id):
                return [Step(block, at), *deeper]
        if logical_line(statement.id) < line:
            break
        if any(getattr(node, "id", None) == node_id for node in walk(statement, into_blocks=False)):
            return [Step(block, at)]
        at -= 1
    return []


def blocks(statement: ir.Stmt) -> list[ir.Block]:
    found = [getattr(statement, field, ()) for field in ("body", "orelse", "finalbody")]
    return found + [handler.body for handler in getattr(statement, "handlers", ())]


def walk(root: Any, *, into_blocks: bool = True) -> Iterator[Any]:
    """Every IR node in a node or in a tuple of them."""
    skipped = [] if into_blocks else blocks(root)
    pending = [root]
    while pending:
        node = pending.pop()
        if type(node) is not tuple:
            yield node
        pending += [part for part in node if isinstance(part, tuple) and not any(part is block for block in skipped)]


def dotted(node: object) -> str | None:
    """A name with its attributes, such as `self.model`. An item stands for its container: `a.b[0].c` gives `a.b`."""
    if isinstance(node, ir.Name):
        return node.name
    if isinstance(node, ir.Subscript):
        return dotted(node.value)
    if isinstance(node, ir.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}" if isinstance(node.value, ir.Name | ir.Attribute) else owner
    return None


def reads(root: Any) -> set[str]:
    """The longest dotted names in it. A method call reads its receiver."""
    nodes = list(walk(root))
    methods = {node.func.id for node in nodes if isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute)}
    inner = {node.value.id for node in nodes if isinstance(node, ir.Attribute) and node.id not in methods}
    parts = methods | inner
    longest = (node for node in nodes if isinstance(node, ir.Name | ir.Attribute) and node.id not in parts)
    return set(filter(None, map(dotted, longest)))


def writes(root: Any) -> set[str]:
    """The dotted names that it binds, deletes or stores an item in."""
    found: list[str | None] = []
    for node in walk(root):
        if isinstance(node, ir.Assign | ir.Delete):
            found += map(dotted, stored(node.targets))
        elif isinstance(node, ir.AugAssign | ir.For) or (isinstance(node, ir.AnnAssign) and node.value is not None):
            found += map(dotted, stored((node.target,)))
        elif isinstance(node, ir.With):
            found += map(dotted, stored(tuple(target for _, target in node.items if target is not None)))
        elif isinstance(node, ir.Import | ir.ImportFrom):
            found += [alias or name.partition(".")[0] for name, alias in node.names]
        elif isinstance(node, ir.NamedExpr | ir.FunctionDef | ir.ClassDef | ir.Handler):
            found.append(node.name)
    return set(filter(None, found))


def overlap(names: set[str], others: set[str]) -> bool:
    """Whether one name is another, or a part of it."""
    return any(f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.") for a in names for b in others)


def methods_called(root: Any) -> Iterator[tuple[str | None, str]]:
    """The receiver, where it has a dotted name, and the method of each method call."""
    for node in walk(root):
        if isinstance(node, ir.Call) and isinstance(node.func, ir.Attribute):
            yield dotted(node.func.value), node.func.attr


def stored(targets: tuple[ir.Expr, ...]) -> Iterator[ir.Expr]:
    """The names, attributes and items among these targets, however they are nested."""
    for target in targets:
        if isinstance(target, ir.Display):
            yield from stored(target.items)
        elif isinstance(target, ir.Starred):
            yield from stored((target.value,))
        else:
            yield target
