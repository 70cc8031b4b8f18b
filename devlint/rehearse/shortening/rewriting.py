"""Puts calls of `counters` and `loops` into a file's syntax tree.

    for step in range(n):               with Loop(...):
        seen += 1                           for step in over(range(n)):
        if step % every == 0: ...               seen += tally(..., seen)
        if step > warm: ...                     if counter(..., step) % period(..., every) == 0: ...
                                                if counter(..., step) > bound(..., warm): ...

Each expression is still evaluated once, in the user's frame, and keeps its position. No variable is added.
"""

from __future__ import annotations

import ast
import collections
import copy
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

HOOKS = "__devlint__"  # A built-in name.

# Each comparison's opposite, for a counter that stands on the right.
_MIRRORED = {"Lt": "Gt", "LtE": "GtE", "Gt": "Lt", "GtE": "LtE", "Eq": "Eq", "NotEq": "NotEq"}
_READ_AS_BYTECODE = {"numba"}


class _Due(NamedTuple):
    """`counter % divisor == residue`."""

    remainder: ast.BinOp
    residue: int  # -1 for the divisor less one.


def compiled(source: bytes, path: str) -> CodeType | None:
    """None if the file is to be compiled as usual, which will also report its errors."""
    try:
        tree = rewritten(ast.parse(source, path), path)
        return compile(tree, path, "exec", dont_inherit=True) if tree else None
    except (SyntaxError, ValueError, RecursionError):  # Python also limits how deeply blocks nest.
        return None


def rewritten(tree: ast.Module, path: str) -> ast.Module | None:
    nodes: list[ast.AST] = [tree]
    for node in nodes:
        nodes += _children(node)
    return _Rewriter(path, tree, nodes).visit(tree) if _READ_AS_BYTECODE.isdisjoint(_imported(nodes)) else None


def _imported(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from ((getattr(node, "module", None) or each.name).partition(".")[0] for each in node.names)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, path: str, tree: ast.Module, nodes: list[ast.AST]) -> None:
        self._path = path
        self._scope: ast.AST = tree
        self._sizes = _sizes(_own(tree))
        self._loops: list[str] = []  # The variable of each loop around this node, within its function.
        self._may_cut = True
        self._role = ""  # Of the test that is being visited: a "limit" only ends the loop, a "finale" does more.
        # A remainder that also picks among several things, as in `n % 4 < 2`, must keep its divisor everywhere.
        uses = collections.Counter(_cycle(node) for node in nodes if _is_remainder(node))
        uses.subtract(_cycle(due.remainder) for node in (nodes if uses else ()) for due in _dues(node))
        self._cycles = set(+uses)

    def _function(self, node: Any) -> ast.AST:
        outer = self._scope, self._sizes, self._loops, self._may_cut
        # The turns of a generator's loop take in whatever its consumer does.
        own = _own(node)
        suspends = not {ast.Yield, ast.YieldFrom, ast.AsyncFunctionDef}.isdisjoint(map(type, [node, *own]))
        self._scope, self._sizes, self._loops, self._may_cut = node, _sizes(own), [], not suspends
        self.generic_visit(node)
        self._scope, self._sizes, self._loops, self._may_cut = outer
        return node  # type: ignore[no-any-return]

    visit_FunctionDef = visit_AsyncFunctionDef = _function

    def _untouched(self, node: ast.AST) -> ast.AST:
        return node

    visit_Assert = visit_Lambda = visit_comprehension = visit_ListComp = visit_GeneratorExp = _untouched
    visit_Name = visit_Constant = visit_arguments = _untouched  # Only for speed.

    def visit_For(self, node: ast.For) -> ast.AST:
        traits = _traits(node)
        self._loops.append(ast.unparse(node.target))
        self.generic_visit(node)
        self._loops.pop()
        if not self._may_cut:
            return node
        node.iter = _hook("over", None, node.iter)
        return self._in_loop(node, traits)

    def visit_While(self, node: ast.While) -> ast.AST:
        self._loops.append("")
        self._branch(node, "limit")
        self._loops.pop()
        if not self._may_cut:
            return node
        node.test = ast.copy_location(ast.BoolOp(ast.And(), [node.test, _hook("again", None, at=node.test)]), node.test)
        return self._in_loop(node, ())

    def _in_loop(self, node: ast.For | ast.While, traits: tuple[str, ...]) -> ast.With:
        header = node.iter if isinstance(node, ast.For) else node.test
        loop = _hook("Loop", (self._path, node.lineno, traits), at=header)
        return ast.copy_location(ast.With([ast.withitem(loop)], [node]), node)

    def visit_If(self, node: ast.If) -> ast.AST:
        leaves = bool(self._loops) and isinstance(node.body[-1], ast.Break | ast.Return)
        options = node.test.values if isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.Or) else []
        is_periodic = any(_is_remainder(each) for option in options for each in ast.walk(option))
        is_idle = not node.orelse and isinstance(node.body[0], ast.Break | ast.Return) and not _calls(node.body[0])
        if leaves:
            return self._branch(node, "limit" if is_idle else "finale")
        return self._branch(node, "idle" if is_idle or is_periodic else "")

    def _branch(self, node: ast.If | ast.While, role: str) -> ast.AST:
        self._shrink(node)
        self._role = role
        test, node.test = self.visit(node.test), ast.Constant(None)
        self._role = ""
        self.generic_visit(node)
        node.test = test
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self._shrink(node)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if self._shrink(node):
            return node
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        counters = [self._counter(operand) for operand in operands]
        for at, operator in enumerate(type(each).__name__ for each in node.ops):
            for mine, other, relation in (at, at + 1, operator), (at + 1, at, _MIRRORED.get(operator)):
                if (found := counters[mine]) and relation not in (None, "Is", "IsNot") and _may_bound(operands[other]):
                    site = (*found, relation, self._role, self._path, node.lineno, node.col_offset, at)
                    operands[other] = _hook("bound", site, operands[other])
                    operands[mine] = _hook("counter", found, operands[mine])
        node.left, *node.comparators = operands
        return node

    def _shrink(self, node: ast.AST) -> bool:
        for remainder, residue in _dues(node):
            if _cycle(remainder) in self._cycles or not (found := self._counter(remainder.left)):
                continue
            name = ast.unparse(_split(remainder.left)[0])
            depth = self._loops[::-1].index(name) + 1 if name in self._loops and self._may_cut else 0
            site = (*found, residue, depth, self._path, remainder.lineno)
            remainder.left = _hook("counter", found, remainder.left)
            remainder.right = _hook("period", site, remainder.right)
            if residue < 0 and isinstance(node, ast.Compare):
                node.comparators = [_hook("residue", site, node.comparators[0])]
            return True
        return False

    def _counter(self, node: ast.expr) -> tuple[str, int] | None:
        """The name of what may be a counter, and the constant that is added to it here."""
        core, offset = _split(node)
        if not _is_variable(core) and not (isinstance(core, ast.BinOp) and isinstance(core.op, ast.Add)):
            return None
        if isinstance(core, ast.Name) and core.id in self._sizes:
            return None
        scope = (
            0 if isinstance(core, ast.Attribute) else getattr(self._scope, "lineno", 0)
        )  # Methods share `self.step`.
        return f"{self._path}:{scope}:{ast.unparse(core)}", offset

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.op, ast.Add) or _integer(node.value) != 1 or not _is_variable(node.target):
            return self.generic_visit(node)
        node.value = self._tally(node.target)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        core, offset = _split(node.value)
        if offset != 1 or not _is_variable(core) or ast.unparse(core) != ast.unparse(node.targets[0]):
            return self.generic_visit(node)
        node.value = ast.copy_location(ast.BinOp(core, ast.Add(), self._tally(core)), node.value)
        return node

    def _tally(self, variable: Any) -> ast.expr:
        read = copy.deepcopy(variable)
        read.ctx = ast.Load()
        return _hook("tally", f"+{self._path}:{variable.lineno}", read)


def _hook(name: str, site: Any, value: ast.expr | None = None, *, at: ast.expr | None = None) -> ast.expr:
    position = {field: getattr(at or value, field) for field in ast.expr._attributes}
    arguments = [*([] if site is None else [ast.Constant(site, **position)]), *([value] if value else [])]
    function = ast.Attribute(ast.Name(HOOKS, ast.Load(), **position), name, ast.Load(), **position)
    return ast.Call(function, arguments, [], **position)


def _children(node: ast.AST) -> Iterable[ast.AST]:
    return () if type(node) in (ast.Name, ast.Constant) else ast.iter_child_nodes(node)


def _own(scope: ast.AST) -> list[ast.AST]:
    """What is in a scope, and not in a function of its own."""
    nodes = list(_children(scope))
    for node in nodes:
        nodes += () if type(node) in (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda) else _children(node)
    return nodes


def _calls(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def _integer(node: ast.expr) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def _split(node: ast.expr) -> tuple[ast.expr, int]:
    """`step + 1` as the two parts."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        if (right := _integer(node.right)) is not None:
            return node.left, right if isinstance(node.op, ast.Add) else -right
        if (left := _integer(node.left)) is not None and isinstance(node.op, ast.Add):
            return node.right, left
    return node, 0


def _is_variable(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(getattr(node.slice, "value", None), str) and _is_variable(node.value)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_variable(node.value))


def _may_bound(node: ast.expr) -> bool:
    return not isinstance(node, ast.Constant) or type(node.value) in (int, float)


def _sizes(nodes: list[ast.AST]) -> set[str]:
    """Variables that are only ever given a size. One may grow by chance, and whether it divides evenly matters."""
    stores = collections.Counter(
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    sizes: collections.Counter[str] = collections.Counter()
    for node in nodes:
        if isinstance(node, ast.Assign) and {"shape", "size", "numel", "len"} & _words(node.value):
            sizes.update(each.id for target in node.targets for each in ast.walk(target) if isinstance(each, ast.Name))
    return {name for name, count in sizes.items() if count >= stores[name]}


def _words(node: ast.AST) -> set[str]:
    return {getattr(each, "attr", None) or getattr(each, "id", "") for each in ast.walk(node)}


def _is_remainder(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and not isinstance(node.left, ast.Constant)


def _cycle(remainder: Any) -> tuple[str, str]:
    return ast.unparse(_split(remainder.left)[0]), ast.unparse(remainder.right)


def _dues(node: Any) -> Iterator[_Due]:
    """The test that this node makes of whether something is due, if it does."""
    if isinstance(node, ast.If) and _is_remainder(node.test):
        yield _Due(node.test, 0)  # type: ignore[arg-type]
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not) and _is_remainder(node.operand):
        yield _Due(node.operand, 0)  # type: ignore[arg-type]
    elif isinstance(node, ast.Compare) and [type(each) for each in node.ops] in ([ast.Eq], [ast.NotEq]):
        remainder: Any = node.left
        if not _is_remainder(remainder):
            return
        residue, (core, offset) = _integer(node.comparators[0]), _split(node.comparators[0])
        if residue in (0, 1):
            yield _Due(remainder, residue or 0)
        elif (offset, ast.dump(core)) == (-1, ast.dump(remainder.right)) or (
            residue and residue + 1 == _integer(remainder.right)
        ):
            yield _Due(remainder, -1)


def _traits(loop: ast.For) -> tuple[str, ...]:
    """What the loop does, turn by turn, that later lines may count on.

    It "fills" a container with more than plain numbers, "places" the contents of one on a device, or "recalls" by its
    variable what it has appended.
    """
    variables = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    appended = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Attribute) and node.attr == "append"}
    traits = set()
    for node in nodes:
        if isinstance(node, ast.Subscript) and variables & _words(node.slice) and ast.unparse(node.value) in appended:
            traits.add("recalls")
        if isinstance(node, ast.Assign) and not {"item", "float"} & _words(node.value):
            parts = [each for each in node.targets if isinstance(each, ast.Subscript | ast.Attribute)]
            if any(variables & _words(part) for part in parts):
                traits.add("fills")
            is_indexed = any(isinstance(part, ast.Subscript) and variables & _words(part.slice) for part in parts)
            if is_indexed and {"to", "cuda"} & _words(node.value):
                traits.add("places")
    return tuple(sorted(traits))
