"""Whether a model's load is the first half of a resume, whose second half replaces or moves the optimizer's state.

The two loads count as one, and a load never raises about state that it replaces. Up to the model's load a resume and
a bug do the same things, so only the statements that follow can tell them apart.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from devlint.runtime.places import author, stack, syntax_tree

_SECOND_HALVES = ("load_state_dict", "move_optimizer")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# What follows one of these may be there to handle the error.
_BLOCKS = (ast.With, ast.AsyncWith, ast.Try)


def is_under_way() -> bool:
    """Looks from the running call, through its callers, to the end of the innermost `with` or `try` block."""
    for frame in stack():
        tree = syntax_tree(frame.f_code.co_filename) if author(frame.f_code.co_filename) == "user" else None
        if tree is None:
            continue
        around = (node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS + _BLOCKS))
        *_, block = tree, *(node for node in around if _spans(node, frame.f_lineno))
        if any(callee.endswith(_SECOND_HALVES) for callee in _called_after(block, frame.f_lineno)):
            return True
        if isinstance(block, _BLOCKS):
            break
    return False


def _called_after(block: ast.AST, line: int) -> set[str]:
    nodes = list(_run_by(block))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    later = [ast.unparse(call.func) for call in calls if (call.end_lineno or 0) >= line]
    running = next((ast.unparse(call.func) for call in calls if _spans(call, line) and _is_load(call)), None)
    # Another load into the same model repairs nothing, but in a loop one name may stand for each part in turn.
    looping = any(isinstance(node, ast.For) and _spans(node, line) for node in nodes)
    return {callee for callee in later if looping or callee != running}


def _is_load(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and call.func.attr == "load_state_dict"


def _run_by(block: ast.AST) -> Iterator[ast.AST]:
    """Its nodes in the order of the source, apart from error handlers and the functions that it only defines."""
    for node in ast.iter_child_nodes(block):
        if not isinstance(node, (*_FUNCTIONS, ast.ExceptHandler)):
            yield node
            yield from _run_by(node)


def _spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)
