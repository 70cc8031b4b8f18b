"""The lines of a file that make or move a tensor. `simulator.placements` tells which of them run."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Container, Iterator
from typing import NamedTuple

from devlint.knowledge.torch_api import operations
from devlint.notebook import cells
from devlint.reporting.sources import source_of

_MOVES = frozenset(["to", "cuda", "cpu", "type_as"])
_FROM_DATA = ("tensor", "as_tensor", "asarray", "from_numpy", "Tensor")
_FACTORIES = {*operations.SIZED_FACTORIES, *operations.FACTORIES, *operations.LEGACY_TYPES, *_FROM_DATA}


class Placing(NamedTuple):
    line: int
    rows: range  # Of its whole call, any of which Python may give as the running line.

    def ran(self, lines: Container[int]) -> bool:
        return any(row in lines for row in self.rows)


def placing_lines(path: str) -> list[Placing]:
    """Those that choose a device, or leave it to the default. `zeros_like` and its kin only follow their argument."""
    source = source_of(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Bad escapes are Python's to report.
            tree = ast.parse(source.text if source else "")
    except (SyntaxError, ValueError, RecursionError):
        return []
    imports = dict(_imports(tree))
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and _places(node, imports))
    by_line = {call.func.end_lineno or call.lineno: call for call in calls}
    return [Placing(line, range(call.lineno, (call.end_lineno or line) + 1)) for line, call in sorted(by_line.items())]


def placing_lines_by_file(path: str) -> Iterator[tuple[str, Placing]]:
    """With the names and rows that running code has: in a notebook, those of its cell."""
    if (source := source_of(path)) is None:
        return
    for line, rows in placing_lines(path):
        if not any(line - 1 in part.rows for part in source.parts):
            number, above = source.cell(source.row_starts[line - 1])
            yield cells.filename_of(path, number), Placing(line - above, range(rows.start - above, rows.stop - above))


def _imports(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)


def _qualified(node: ast.expr, imports: dict[str, str]) -> str:
    if isinstance(node, ast.Attribute):
        return (owner := _qualified(node.value, imports)) and f"{owner}.{node.attr}"
    return imports.get(node.id, "") if isinstance(node, ast.Name) else ""


def _places(call: ast.Call, imports: dict[str, str]) -> bool:
    module, _, name = _qualified(call.func, imports).rpartition(".")
    if module in ("torch", "torch.cuda"):
        return name in _FACTORIES
    if not isinstance(call.func, ast.Attribute) or call.func.attr not in _MOVES:
        return False
    given = [*call.args[:1], *(each.value for each in call.keywords if each.arg not in ("dtype", "memory_format"))]
    return call.func.attr != "to" or not all(_is_dtype(each, imports) for each in given)


def _is_dtype(node: ast.expr, imports: dict[str, str]) -> bool:
    return _qualified(node, imports).startswith("torch.") or getattr(node, "attr", "") == "dtype"
