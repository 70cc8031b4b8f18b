"""Judge the code that caught a device error: did it expect the error, do the work another way, or lose the work?"""

from __future__ import annotations

import ast
import builtins
import functools
import sys
from collections.abc import Iterable, Iterator
from traceback import walk_tb
from types import CodeType, FrameType, ModuleType
from typing import Any, Literal, NamedTuple

from devlint.live import frames

Outcome = Literal["caught", "excused", "tested"]

_RUNNERS = ("_pytest", "unittest")
_EXPECTERS = (*_RUNNERS, "pytest", "numpy.testing", "torch.testing")
_REPORTERS = ("logging", "warnings", "_warnings", "loguru")
_MOVES = frozenset(["cpu", "cuda", "to"])
# These tell how large a stand-in for the result must be, and do not compute the result.
_DESCRIBING = frozenset(["shape", "size", "device", "dtype", "len", "new_zeros", "new_ones", "new_full", "new_tensor"])
_LONGEST_PROBE = 4  # Statements.


class _Attempt(NamedTuple):
    statement: ast.Try
    handler: ast.ExceptHandler  # The one that caught the error.
    following: list[ast.stmt]
    frame: FrameType
    line: int  # Where it failed.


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
    enclosing = _enclosing(frames.Place(frame.f_code.co_filename, line))
    is_over_devices = any(_loops_over_devices(statement, frame) for statement, _ in enclosing)
    for statement, following in enclosing:
        if isinstance(statement, ast.With) and any(_expects(item.context_expr, frame) for item in statement.items):
            return "excused"
        if isinstance(statement, ast.Try) and (handler := _handler_for(error, statement, frame)):
            attempt = _Attempt(statement, handler, following, frame, line)
            if (lacks_gpu and _is_a_probe(attempt)) or _is_a_test(attempt) or _falls_back(attempt):
                return "excused"
            if is_over_devices and isinstance((statement.orelse or statement.body)[-1], ast.Break | ast.Return):
                return "excused"  # It tries one device after another, until one works.
            if not isinstance(handler.body[-1], ast.Raise):
                break
            if under_test:
                return "tested"
    return "tested" if under_test and authors[0] != "user" else "caught"


def would_fall_back(error: BaseException, stop: frames.Stop) -> bool:
    """For an error that is not raised: whether this frame would catch it, and do the work another way."""
    place = frames.Place.of(stop.site)
    for statement, following in _enclosing(place):
        if isinstance(statement, ast.Try) and (handler := _handler_for(error, statement, stop.frame)):
            return _falls_back(_Attempt(statement, handler, following, stop.frame, place.line))
    return False


def is_under_test() -> bool:
    return any(_is_in(stop.frame.f_globals.get("__name__"), _RUNNERS) for stop in frames.stack())


def _is_in(module: object, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@functools.lru_cache(maxsize=256)
def _enclosing(place: frames.Place) -> list[tuple[ast.stmt, list[ast.stmt]]]:
    """The statements of one function whose own body has this line, innermost first, each with those after it."""
    found: list[tuple[ast.stmt, list[ast.stmt]]] = []
    nodes = ast.walk(frames.tree_of(place.filename))
    blocks = [value for node in nodes for _, value in ast.iter_fields(node) if isinstance(value, list)]
    for block in blocks:
        for at, statement in enumerate(block):
            body = getattr(statement, "body", None) if isinstance(statement, ast.stmt) else None
            if not body or not body[0].lineno <= place.line <= body[-1].end_lineno:
                continue
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                found.clear()
            else:
                found.insert(0, (statement, block[at + 1 :]))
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


def _loops_over_devices(statement: ast.stmt, frame: FrameType) -> bool:
    return isinstance(statement, ast.For) and _is_device(_value(statement.target, frame))


def _is_device(value: object) -> bool:
    if isinstance(value, str):
        return value.partition(":")[0] in ("cpu", "cuda", "mps")
    return isinstance(value, sys.modules["torch"].device)


def _is_a_probe(attempt: _Attempt) -> bool:
    """It is short, and either chooses something else or has called none of the program's own code."""
    body, rescue = attempt.statement.body, attempt.handler.body
    does_work = any(_own_code(call, attempt.frame) for call in _calls(body))
    return len(body) <= _LONGEST_PROBE and not _skips(rescue) and (bool(_results(rescue)) or not does_work)


def _is_a_test(attempt: _Attempt) -> bool:
    """It fails if there is no error, or it asserts something about the error, at once or just afterwards."""
    statement, handler, following, frame, line = attempt
    next_up = [*(each for each in statement.body if each.lineno > line), *statement.orelse]
    next_up += following if isinstance(handler.body[-1], ast.Return) else []
    if any(isinstance(each, ast.Raise) or _is_assert_false(each) or _is_fail(each) for each in next_up[:1]):
        return True
    noted = set(_results(handler.body))
    is_checked_later = any(_asserts(each, frame) and _read([each]) & noted for each in following[:1])
    return is_checked_later or all(_asserts(each, frame) for each in handler.body)


def _asserts(statement: ast.stmt, frame: FrameType) -> bool:
    """`assert`, or one of unittest's methods."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        method = _value(statement.value.func, frame)
        return _is_in(getattr(method, "__module__", None), ["unittest"]) and method.__name__.startswith("assert")
    return isinstance(statement, ast.Assert)


def _is_assert_false(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Constant) and not statement.test.value


def _is_fail(statement: ast.stmt) -> bool:
    """`pytest.fail()` or `self.fail()`."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "fail"


def _skips(block: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Continue | ast.Break) for node in _nodes(block))


def _falls_back(attempt: _Attempt) -> bool:
    """Whether the handler works on what the attempt worked on: it moves it, gives the result, or calls again."""
    body, rescue, frame = attempt.statement.body, attempt.handler.body, attempt.frame
    deferred: list[ast.stmt] = []
    if not isinstance(rescue[-1], ast.Return | ast.Raise | ast.Continue):
        if isinstance(body[-1], ast.Return):
            rescue = [*rescue, *attempt.following]
        else:  # `out = None`, and then `if out is None:`.
            tests = [each for each in attempt.following[:1] if isinstance(each, ast.If)]
            deferred = [each for each in tests if _read([each.test]) & _results(rescue).keys()]
    inputs = {name for name in _read(body) - vars(builtins).keys() if _may_be_data(_value(ast.Name(name), frame))}
    results = _results(body)
    later = {target: value for target, value in _results(deferred).items() if target not in _read([value])}
    for target, value in [*_results(rescue).items(), *later.items()]:
        sources = _read([value]) & inputs
        if (target in inputs and _moves(value, sources)) or (
            target in results and _computes(value) and sources - {target} and not _skips(rescue)
        ):
            return True
    if _skips(rescue):
        return False
    failed = [call for call in _calls(body) if call.lineno <= attempt.line <= (call.end_lineno or 0)]
    is_repeated = any(_repeats(call, earlier, frame) for call in _calls(rescue) for earlier in failed)
    work = [each for each in rescue if not _only_reports(each, frame)]
    return is_repeated or any(_moves(call, inputs) for call in _calls(work))


def _may_be_data(value: object) -> bool:
    """A stand-in for the result needs the size, the dtype and the device too."""
    is_plain = isinstance(value, ModuleType | type | int | float | sys.modules["torch"].dtype)
    return not is_plain and not _is_device(value)


def _only_reports(statement: ast.stmt, frame: FrameType) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    function = _value(call.func, frame) if isinstance(call, ast.Call) else None
    return function is print or _is_in(getattr(function, "__module__", None), _REPORTERS)


def _calls(block: list[ast.stmt]) -> list[ast.Call]:
    return [node for node in _nodes(block) if isinstance(node, ast.Call)]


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


def _own_code(call: ast.Call, frame: FrameType) -> CodeType | None:
    """That of the function which is called, if it is the program's."""
    code = getattr(_value(call.func, frame), "__code__", None)
    return code if isinstance(code, CodeType) and frames.author(code.co_filename) == "user" else None


def _repeats(call: ast.Call, earlier: ast.Call, frame: FrameType) -> bool:
    """The same function, or another of the program's that works with tensors, gets the same arguments."""
    given, given_before = (_read([*each.args, *each.keywords]) for each in (call, earlier))
    code = _own_code(call, frame)
    if ast.dump(call.func) == ast.dump(earlier.func):
        return bool(code or (given_before and given_before <= given))
    if code is None or not given_before <= given:
        return False
    uses_torch = any(frame.f_globals.get(name) is sys.modules["torch"] for name in code.co_names)
    return not _MOVES.isdisjoint(code.co_names) or (uses_torch and "empty_cache" not in code.co_names)
