"""Memory that grows with every step, and the statement that keeps it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from devlint.live import frames
from devlint.live.frames import Place
from devlint.live.holdings import Holding, Holdings
from devlint.live.usage import Growth
from devlint.simulator.core.tags import storage_of
from devlint.simulator.memory.accounts import LEASE, Account, Line
from devlint.simulator.memory.allocator import rounded

_RISES = 3  # In a row, before it counts.
_ADDERS = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_REMOVERS = ("pop", "popleft", "popitem", "clear", "remove")
_MAY_RUN_OUT = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn)


@dataclass(slots=True)
class _History:
    blocks: int
    requested: int
    rises: int = 0
    risen: int = 0  # In bytes, over those steps.
    has_fallen: bool = False


class Trend:
    """One GPU's, from step to step."""

    def __init__(self, account: Account) -> None:
        self.growths: list[Growth] = []
        self._account = account
        self._histories: dict[Line, _History] = {}
        self._keepers: dict[Line, Growth] = {}  # Without sizes. The search is slow, so it is made once.

    def step(self) -> None:
        with self._account.lock:
            self._account.settled()
            rising = [line for line in list(self._account.lines.values()) if self._is_rising(line)]
        if not self._keepers.keys() >= set(rising):
            self._keepers.update(_keepers(rising))
        found: dict[tuple[str, Place | None], Growth] = {}
        for line in sorted(rising, key=lambda line: -self._histories[line].risen):
            history, keeper = self._histories[line], self._keepers[line]
            growth = found.setdefault((keeper.name, keeper.kept_at), keeper)
            found[keeper.name, keeper.kept_at] = growth._replace(
                per_step=growth.per_step + rounded(history.risen // history.rises, 512),
                may_end=growth.may_end or history.has_fallen,
            )
        self.growths = sorted(found.values(), key=lambda growth: -growth.per_step)

    def _is_rising(self, line: Line) -> bool:
        history = self._histories.setdefault(line, _History(line.blocks, line.requested))
        change = line.requested - history.requested
        # Batches differ in size, so one block that is larger than the last counts only if its growth is steady.
        is_steady = change > 0 and change * history.rises == history.risen
        if line.blocks > history.blocks or (line.blocks == history.blocks and is_steady):
            history.rises, history.risen = history.rises + 1, history.risen + change
        else:
            history.has_fallen |= history.rises > 0 and change < 0
            history.rises = history.risen = 0
        history.blocks, history.requested = line.blocks, line.requested
        return history.rises >= _RISES and history.risen > 0


def _keepers(lines: Sequence[Line]) -> dict[Line, Growth]:
    stack = list(frames.stack())
    files = [stop.frame.f_code.co_filename for stop in stack if stop.author == "user"]
    trees = {
        name: frames.tree_of(name) for name in [*files, *(line.site[0].co_filename for line in lines if line.site)]
    }
    direct: dict[Line, Growth] = {}
    graphs: list[Growth] = []
    searched: dict[str, Growth | None] = {}
    for holding in Holdings.around(stack):
        lease = getattr(storage_of(holding.value), LEASE, None)
        line, has_graph = lease and lease.holder.line, holding.value.grad_fn is not None
        if line in lines or has_graph:
            name = holding.name.partition("[")[0]
            if name not in searched:
                searched[name] = _keeper(holding, trees)
            keeper = searched[name]
            if keeper and line and line in lines:
                direct.setdefault(line, keeper._replace(has_graph=has_graph))
            if keeper and has_graph:
                graphs.insert(0 if line in lines else len(graphs), keeper._replace(has_graph=True))
    # What no variable reaches is saved in the graph of something that is kept.
    unreached = graphs[0] if graphs else Growth(0, None)
    return {line: direct.get(line, unreached)._replace(made_at=line.place) for line in lines}


def _keeper(holding: Holding, trees: dict[str, ast.Module]) -> Growth | None:
    names = {holding.attribute, *re.findall(r"\.(\w+)", holding.name)[-1:]}
    for filename, tree in trees.items():
        additions = (node for node in ast.walk(tree) if _name(_added_to(node)) in names)
        if (addition := next(additions, None)) is not None:
            place = Place(filename, getattr(addition, "lineno", 0))
            name = _name(_added_to(addition))
            scopes = [_scope(tree, name, place.line)] if name == re.split(r"\W", holding.name)[0] else trees.values()
            may_end = _is_sparing(tree, addition) or any(_limits(scope, name) for scope in scopes)
            return Growth(0, None, holding.name.partition("[")[0], place, may_end=may_end)
    return None


def _scope(tree: ast.Module, name: str, line: int) -> ast.AST:
    """The function that a variable belongs to, or else its file."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and any(_starts(node, name))]
    return next((each for each in reversed(functions) if each.lineno <= line <= (each.end_lineno or 0)), tree)


def _name(node: ast.AST | None) -> str:
    """The last name in `self.history["loss"]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _added_to(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _ADDERS:
            return target
        case ast.AugAssign(target=target) | ast.Assign(targets=[ast.Subscript() as target]):
            return target
        case ast.Assign(targets=[target], value=value) if _name(target) in map(_name, ast.walk(value)):
            # As in `total = total + loss`, and not in `x = layer(x)`.
            joins = isinstance(value, ast.BinOp) or any(isinstance(n, ast.List | ast.Tuple) for n in ast.walk(value))
            return target if joins else None
    return None


def _is_sparing(tree: ast.Module, addition: ast.AST) -> bool:
    """Whether it may stop adding: it has a condition that can run out, drops the oldest, or uses a key again."""
    around = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and addition in ast.walk(node)]
    conditions = [part for node in around if isinstance(node, ast.If) for part in ast.walk(node.test)]
    if any(isinstance(part, _MAY_RUN_OUT) for part in conditions):
        return True
    match addition:
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target], value=value):
            cut = [it for it in ast.walk(value) if isinstance(it, ast.Subscript) and isinstance(it.slice, ast.Slice)]
            return any(_name(part) == _name(target) for each in cut for part in ast.walk(each))
        case ast.Assign(targets=[ast.Subscript(slice=key)]) | ast.Call(ast.Attribute(attr="setdefault"), [key, *_]):
            loops = [node.target for node in around if isinstance(node, ast.For)]
            counters = {_name(part) for target in loops for part in ast.walk(target)} - {""}
            is_new = bool(counters) and counters <= set(map(_name, ast.walk(key)))
            wraps = any(isinstance(part, ast.Mod) for part in ast.walk(key))
            return not isinstance(key, ast.Constant) and (wraps or not is_new)
    return False


def _limits(tree: ast.AST, name: str) -> bool:
    """Whether any code empties the variable, watches its length, or gives it a greatest one."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Attribute(value=target, attr=method)) if (
                method in _REMOVERS and _name(target) == name
            ):
                return True
            case ast.Delete(targets=targets) if name in map(_name, targets):
                return True
            case ast.Compare() if any(_is_length_of(part, name) for part in ast.walk(node)):
                return True
    starts = list(_starts(tree, name))
    in_loops = (
        each for loop in ast.walk(tree) if isinstance(loop, ast.For | ast.While) for each in _starts(loop, name)
    )
    has_most = any(isinstance(part, ast.keyword) and part.arg == "maxlen" for each in starts for part in ast.walk(each))
    return has_most or len(starts) > 1 or any(in_loops)


def _is_length_of(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and _name(node.func) == "len" and name in map(_name, node.args)


def _starts(tree: ast.AST, name: str) -> Iterator[ast.AST]:
    """The statements that give the variable a new value, rather than adding to it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and _added_to(node) is None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(_name(part) == name for target in targets for part in getattr(target, "elts", [target])):
                yield node
