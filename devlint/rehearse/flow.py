"""Which conditions a value reaches, once a line has read it from a tensor.

Python's numbers cannot carry a mark without becoming other objects, which a job would pickle or refuse. So the source
is followed instead, by name and in any order: within a function, through `self`, into the file's own functions, and
back to the callers that were on the stack.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from devlint.live.frames import Place, author, tree_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Name = tuple[ast.AST | None, str]  # With its function or module. An attribute of `self` has none.
_INDIFFERENT = ("len", "isinstance", "hasattr")
_VALUE, _NOTHING = ast.Constant(...), ast.Constant(None)


class Branch(NamedTuple):
    place: Place
    decides: range  # The lines of its arms.
    callers: Sequence[Place]


class _File:
    def __init__(self, filename: str) -> None:
        tree = tree_of(filename)
        self.statements = list(_statements(tree, tree))
        self.functions = {node.name: node for node, _ in self.statements if isinstance(node, _Function)}
        imports = (node for node, _ in self.statements if isinstance(node, ast.Import | ast.ImportFrom))
        self.imported = {(alias.asname or alias.name).partition(".")[0] for node in imports for alias in node.names}


_file = functools.lru_cache(maxsize=64)(_File)


def branches(stack: Sequence[Place], is_condition: bool, returned: ast.expr | None = None) -> Iterator[Branch]:
    """For a read at the first of these lines. `is_condition`: it was read as true or false.

    `returned` is for a line that has the value from a call: the callee's result, with `_VALUE` where it is.
    """
    place, callers = stack[0], stack[1:]
    file = _file(place.filename)
    here = [pair for pair in file.statements if pair[0].lineno <= place.line <= (pair[0].end_lineno or 0)]
    if is_condition:
        yield Branch(place, _arms(here[-1][0]) if here else range(0), callers)
    if not here:
        return
    origin, home = here[-1]
    # A library's trainer keeps everything in `self`, where the value would seem to reach every line.
    statements = [pair for pair in file.statements if pair[1] is home or author(place.filename) == "user"]
    held: set[_Name] = set()

    def carries(node: ast.expr, scope: ast.AST) -> bool:
        is_read = scope is home and _reads(node, place)
        return _VALUE in ast.walk(node) or is_read or any(_key(name, scope) in held for name in _names_read(node))

    def outline(node: ast.expr, scope: ast.AST) -> ast.expr:
        if isinstance(node, ast.Tuple):
            return ast.Tuple([outline(each, scope) for each in node.elts])
        if isinstance(node, ast.Dict):
            return ast.Dict(node.keys, [outline(each, scope) for each in node.values])
        has_part = any(owner is scope and name.startswith(f"{_name(node)}[") for owner, name in held)
        return _VALUE if has_part or carries(node, scope) else _NOTHING

    before = -1
    while len(held) > before:
        before = len(held)
        for statement, scope in statements:
            for target, value in _assignments(statement, returned if statement is origin else None):
                name = _name(target)
                for suffix, part in _entries(value):
                    if name and name.partition(".")[0] not in file.imported and carries(part, scope):
                        held.add(_key(name + suffix, scope))
            for call in (node for part in _own_parts(statement) for node in ast.walk(part)):
                for value, (function, name) in _passed(call, file):
                    held.update((function, name + suffix) for suffix, part in _entries(value) if carries(part, scope))
    for statement, scope in statements:
        for test in _tests(statement):
            if carries(test, scope):
                is_own = test is getattr(statement, "test", None)
                yield Branch(Place(place.filename, test.lineno), _arms(statement) if is_own else range(0), callers)
        if isinstance(statement, ast.Return) and statement.value and scope is home and callers:
            result = outline(statement.value, scope)
            if _VALUE in ast.walk(result):
                yield from branches(callers, False, result)


def _statements(node: ast.AST, scope: ast.AST) -> Iterator[tuple[ast.stmt, ast.AST]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child, scope
        if not isinstance(child, ast.expr):
            yield from _statements(child, child if isinstance(child, _Function) else scope)


def _own_parts(statement: ast.stmt) -> list[ast.expr]:
    return [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr)]


def _arms(statement: ast.stmt) -> range:
    if isinstance(statement, ast.If | ast.While):
        return range(statement.body[0].lineno, (statement.end_lineno or 0) + 1)
    return range(0)


def _tests(statement: ast.stmt) -> Iterator[ast.expr]:
    if isinstance(statement, ast.If | ast.While | ast.Assert):
        yield statement.test
    for node in (node for part in _own_parts(statement) for node in ast.walk(part)):
        yield from [node.test] if isinstance(node, ast.IfExp) else getattr(node, "ifs", ())


def _reads(node: ast.expr, place: Place) -> bool:
    """Whether the read may be in this expression. It takes a call."""
    return any(isinstance(it, ast.Call) and it.lineno <= place.line <= (it.end_lineno or 0) for it in ast.walk(node))


def _name(node: ast.AST) -> str | None:
    """Such as `self.state["best"]`. An index that is computed stands for all."""
    if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        owner = _name(node.value)
        part = f".{node.attr}" if isinstance(node, ast.Attribute) else _suffix(getattr(node, "slice", None))
        return owner and owner + part
    return node.id if isinstance(node, ast.Name) else None


def _suffix(key: ast.expr | None) -> str:
    return f"[{key.value!r}]" if isinstance(key, ast.Constant) and isinstance(key.value, str) else ""


def _key(name: str, scope: ast.AST) -> _Name:
    return None if name.startswith("self.") else scope, name


def _names_read(node: ast.AST) -> Iterator[str]:
    is_identity = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)
    if is_identity or (isinstance(node, ast.Call) and _name(node.func) in _INDIFFERENT):
        return
    if isinstance(getattr(node, "ctx", None), ast.Load) and (name := _name(node)) and name != "self":
        yield name
    for child in ast.iter_child_nodes(node):
        yield from _names_read(child)


def _assignments(statement: ast.stmt, result: ast.expr | None) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target with what it gets. `result` is that of a call in the statement."""
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        # `meter.update(x)` keeps it, and `dist.all_gather_object(everyone, mine)` fills its first argument.
        yield getattr(call.func, "value", call.func), call
        if isinstance(call.func, ast.Attribute) and not any(isinstance(it, ast.Call) for it in call.args):
            yield from ((first, ast.copy_location(ast.Call(_NOTHING, [], []), call)) for first in call.args[:1])
    value: Any = getattr(statement, "value", None) or getattr(statement, "iter", None)
    targets = [part for part in _own_parts(statement) if isinstance(getattr(part, "ctx", None), ast.Store)]
    for target in targets if value else ():
        yield from _paired(target, result if result and isinstance(value, ast.Call) else value)


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    parts = value.elts if isinstance(value, ast.Tuple) else []
    for place, each in enumerate(target.elts):
        yield from _paired(each, parts[place] if len(parts) == len(target.elts) else value)


def _entries(value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    """A dict's are kept apart: a checkpoint holds the best loss beside the step."""
    if isinstance(value, ast.Dict):
        yield from zip(map(_suffix, value.keys), value.values, strict=True)
    elif isinstance(value, ast.Call) and _name(value.func) == "dict" and not value.args:
        yield from ((_suffix(ast.Constant(each.arg)), each.value) for each in value.keywords)
    else:
        yield "", value


def _passed(call: ast.AST, file: _File) -> Iterator[tuple[ast.expr, _Name]]:
    """The arguments of a call to one of the file's own functions, each with its parameter."""
    if isinstance(call, ast.Call):
        function = file.functions.get(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
        if function is not None:
            names = [each.arg for each in function.args.posonlyargs + function.args.args if each.arg != "self"]
            yield from ((value, (function, name)) for value, name in zip(call.args, names, strict=False))
            yield from ((each.value, (function, each.arg)) for each in call.keywords if each.arg)
