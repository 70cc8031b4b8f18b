"""The user's own words for a tensor, taken from the statements that are running."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence

from torch import Tensor

from devlint.live.frames import Place, Site, Stop, author, node_at, statements_at

_LONGEST = 48


def expression(site: Site, stack: Sequence[Stop]) -> str:
    """The source of what this instruction computed, if it is a finished part of a statement that is still running."""
    place = Place.of(site)
    running = [stop.site for stop in stack if stop.site[0] is site[0]]
    statement = [(each.lineno, each.col_offset) for each in statements_at(place)[-1:]]
    is_part = any(
        [(each.lineno, each.col_offset) for each in statements_at(Place.of(at))[-1:]] == statement for at in running
    )
    node = node_at(site) if is_part and site not in running else None
    text = ast.unparse(node) if isinstance(node, ast.expr) else ""
    return text if len(text) <= _LONGEST else ""


def tensor_at(sites: Sequence[Site], stack: Sequence[Stop], fits: Callable[[Tensor], bool]) -> str:
    """A variable that the user's innermost line among these can use: one that it reads, or else an argument."""
    site = next((site for site in sites if author(site[0].co_filename) == "user"), None)
    frame = next((stop.frame for stop in stack if site and stop.site[0] is site[0]), None)
    if site is None or frame is None:
        return ""
    nodes = [node for statement in statements_at(Place.of(site))[-1:] for node in _own_nodes(statement)]
    read = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    for name in (*read, *inspect.getargs(site[0]).args):
        value = frame.f_locals.get(name)
        if issubclass(type(value), Tensor) and fits(value):  # type: ignore[arg-type]
            return name
    return ""


def _own_nodes(statement: ast.stmt) -> list[ast.AST]:
    """Without those of its body."""
    parts = (part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt))
    return [node for part in parts for node in ast.walk(part)]
