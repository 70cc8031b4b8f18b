"""Judge the code that caught a device error: did it expect the error, do the work another way, or lose the work?"""

from __future__ import annotations

import ast
import builtins
import functools
import sys
from collections.abc import Iterable, Iterator
from traceback import walk_tb
from types import FrameType, ModuleType
from typing import Any, Literal

from devlint.live import frames

Outcome = Literal["caught", "excused", "tested"]

_RUNNERS = ("_pytest", "unittest")
_EXPECTERS = (*_RUNNERS, "pytest", "numpy.testing", "torch.testing")
_MOVES = frozenset(["cpu", "cuda", "to"])
# These tell how large a stand-in for the result must be, and do not compute the result.
_DESCRIBING = frozenset(["shape", "size", "device", "dtype", "len", "new_zeros", "new_ones", "new_full", "new_tensor"])
_LONGEST_PROBE = 4  # Statements.


def judge(error: BaseException, under_test: bool, lacks_gpu: bool) -> Outcome:
    """For an error that is no longer being handled. Its traceback starts at the frame that caught it."""
    trail = list(walk_tb(error.__traceback__))
    if not trail:
        return "excused"  # unittest's assertRaises drops the traceback.
    frame, line = trail[0]
    authors = [frames.author(each.f_code.co_filename) for each, _ in trail]
    if _is_in(frame.f_globals.get("__name__"), _RUNNERS):
        return "tested"
    # torch raises a worker's error again in its parent. A library that tries one conversion and then another is
    # not the user's to mend.
    if authors[0] in ("devlint", "torch") or (authors[0] == "library" and "user" not in authors):
        return "excused"
    for statement, following in _enclosing(frames.Place(frame.f_code.co_filename, line)):
        if isinstance(statement, ast.With) and any(_expects(item.context_expr, frame) for item in statement.items):
            return "excused"
        if isinstance(statement, ast.Try) and (handler := _handler_for(error, statement, frame)):
            is_probe = lacks_gpu and len(statement.body) <= _LONGEST_PROBE and not _skips(handler.body)
            if is_probe or _is_a_test(statement, handler, line) or _falls_back(statement, handler, following, frame):
                return "excused"
            if not isinstance(handler.body[-1], ast.Raise):
                break
            if under_test:
                return "tested"
    return "tested" if under_test and authors[0] != "user" else "caught"


def is_under_test() -> bool:
    return any(_is_in(stop.frame.f_globals.get("__name__"), _RUNNERS) for stop in frames.stack())


def _is_in(module: object, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@functools.lru_cache(maxsize=256)
def _enclosing(place: frames.Place) -> list[tuple[ast.stmt, list[ast.stmt]]]:
    """The statements of one function whose own body has this line, innermost first, each with those after it."""
    found: list[tuple[ast.stmt, list[ast.stmt]]] = []
    siblings: list[ast.stmt] = []
    for statement in frames.statements_at(place):
        body = getattr(statement, "body", [])
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            found.clear()
        elif body and body[0].lineno <= place.line <= body[-1].end_lineno:
            found.insert(0, (statement, siblings[siblings.index(statement) + 1 :] if statement in siblings else []))
        siblings = body
    return found


def _value(node: ast.expr, frame: FrameType) -> Any:
    """What a dotted name stands for. None for anything else."""
    if isinstance(node, ast.Name):
        return {**vars(builtins), **frame.f_globals, **frame.f_locals}.get(node.id)
    owner = _value(node.value, frame) if isinstance(node, ast.Attribute) else None
    # An instance's property could do anything.
    return getattr(owner if isinstance(owner, ModuleType | type) else type(owner), getattr(node, "attr", ""), None)


def _expects(context: ast.expr, frame: FrameType) -> bool:
    manager = _value(context.func if isinstance(context, ast.Call) else context, frame)
    return _is_in(getattr(manager, "__module__", None), _EXPECTERS)


def _handler_for(error: BaseException, statement: ast.Try, frame: FrameType) -> ast.ExceptHandler | None:
    for handler in statement.handlers:
        names = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        kinds = [(name and _value(name, frame)) or BaseException for name in names]
        if any(not isinstance(kind, type | tuple) or isinstance(error, kind) for kind in kinds):
            return handler
    return None


def _is_a_test(statement: ast.Try, handler: ast.ExceptHandler, line: int) -> bool:
    """It fails if there is no error, or it asserts something about the error."""
    next_up = [*(each for each in statement.body if each.lineno > line), *statement.orelse][:1]
    insists = [each for each in next_up if isinstance(each, ast.Raise) or _is_assert_false(each) or _is_fail(each)]
    return bool(insists) or all(isinstance(each, ast.Assert) for each in handler.body)


def _is_assert_false(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Constant) and not statement.test.value


def _is_fail(statement: ast.stmt) -> bool:
    """`pytest.fail()` or `self.fail()`."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "fail"


def _skips(block: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Continue | ast.Break) for node in _nodes(block))


def _falls_back(statement: ast.Try, handler: ast.ExceptHandler, following: list[ast.stmt], frame: FrameType) -> bool:
    """Whether the handler works on what the attempt worked on: it moves it, gives the result, or calls again."""
    attempt, rescue = statement.body, handler.body
    if isinstance(attempt[-1], ast.Return) and not isinstance(rescue[-1], ast.Return | ast.Raise | ast.Continue):
        rescue = [*rescue, *following]
    inputs = {name for name in _read(attempt) if not isinstance(_value(ast.Name(name), frame), ModuleType | type)}
    inputs -= vars(builtins).keys()
    results = _results(attempt)
    for target, value in _results(rescue).items():
        sources = _read([value]) & inputs
        if (target in inputs and _moves(value, sources)) or (
            target in results and _computes(value) and sources - {target} and not _skips(rescue)
        ):
            return True
    if _skips(rescue):
        return False
    tried = [node for node in _nodes(attempt) if isinstance(node, ast.Call)]
    calls = [node for node in _nodes(rescue) if isinstance(node, ast.Call)]
    return any(_moves(call, inputs) or any(_repeats(call, earlier, frame) for earlier in tried) for call in calls)


def _nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for root in roots for node in ast.walk(root))


def _read(roots: Iterable[ast.AST]) -> set[str]:
    """The variables whose contents are used."""
    names: set[str] = set()
    for node in roots:
        callee = node.func if isinstance(node, ast.Call) else node
        spelt = getattr(callee, "attr", None) or getattr(callee, "id", "")
        is_description = callee is not node or isinstance(node, ast.Attribute)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif not (is_description and (spelt in _DESCRIBING or spelt.endswith("_like"))):
            names |= _read(ast.iter_child_nodes(node))
    return names


def _results(block: list[ast.stmt]) -> dict[str, ast.expr]:
    """What is assigned to each target, or returned."""
    results = {}
    for node in _nodes(block):
        if isinstance(node, ast.Assign):
            targets = [each for target in node.targets for each in getattr(target, "elts", [target])]
            results.update(dict.fromkeys(map(ast.unparse, targets), node.value))
        elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
            results[ast.unparse(node.target)] = node.value
        elif isinstance(node, ast.Return) and node.value:
            results["return"] = node.value
    return results


def _computes(value: ast.expr) -> bool:
    return any(isinstance(node, ast.Call | ast.BinOp) for node in ast.walk(value))


def _moves(value: ast.expr, names: set[str]) -> bool:
    methods = (node.func for node in ast.walk(value) if isinstance(node, ast.Call))
    return any(isinstance(each, ast.Attribute) and each.attr in _MOVES and _read([each]) & names for each in methods)


def _repeats(call: ast.Call, earlier: ast.Call, frame: FrameType) -> bool:
    """The same function, or another of the program's that works with tensors, gets the same arguments."""
    given, given_before = (_read([*each.args, *each.keywords]) for each in (call, earlier))
    code = getattr(_value(call.func, frame), "__code__", None)
    is_own = code is not None and frames.author(code.co_filename) == "user"
    if ast.dump(call.func) == ast.dump(earlier.func):
        return is_own or bool(given_before and given_before <= given)
    if code is None or not is_own or not given_before <= given:
        return False
    uses_torch = any(frame.f_globals.get(name) is sys.modules["torch"] for name in code.co_names)
    return not _MOVES.isdisjoint(code.co_names) or (uses_torch and "empty_cache" not in code.co_names)
