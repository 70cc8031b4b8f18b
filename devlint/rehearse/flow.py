"""Which conditions a value reaches, once a line has read it from a tensor.

Python's numbers cannot carry a mark without becoming other objects, which a job would pickle or refuse. So the source
is followed instead, by name and in any order: within a function, through `self`, into the file's own functions, and
back to the callers that were on the stack.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devlint.live.frames import Place, author, tree_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Name = tuple[ast.AST | None, str]  # With its function or module. An attribute of `self` has none.
_INDIFFERENT = ("len", "isinstance", "hasattr")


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


def branches(stack: Sequence[Place], is_condition: bool) -> Iterator[Branch]:
    """For a read at the first of these lines. `is_condition`: it was read as true or false."""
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

    def carries(node: ast.AST, scope: ast.AST) -> bool:
        return any(_key(name, scope) in held for name in _names_read(node))

    before = -1
    while len(held) > before:
        before = len(held)
        for statement, scope in statements:
            if statement is origin or any(carries(part, scope) for part in _own_parts(statement)):
                held.update(_receivers(statement, scope, file, statement is origin))
                for call in (node for part in _own_parts(statement) for node in ast.walk(part)):
                    held.update(
                        name for value, name in _passed(call, file) if carries(value, scope) or _reads(value, place)
                    )
    is_returned = False
    for statement, scope in statements:
        for test in _tests(statement):
            if carries(test, scope) or (statement is origin and not is_condition and _reads(test, place)):
                is_own = test is getattr(statement, "test", None)
                yield Branch(Place(place.filename, test.lineno), _arms(statement) if is_own else range(0), callers)
        if isinstance(statement, ast.Return) and scope is home:
            is_returned |= statement is origin or carries(statement, scope)
    if is_returned and callers:
        yield from branches(callers, is_condition=False)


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
    """Of the variable, or attribute of `self`, that holds this."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self":
        return f"self.{node.attr}"
    if isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        return _name(node.value)
    return node.id if isinstance(node, ast.Name) and node.id != "self" else None


def _key(name: str, scope: ast.AST) -> _Name:
    return None if "." in name else scope, name


def _names_read(node: ast.AST) -> Iterator[str]:
    is_identity = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)
    if is_identity or (isinstance(node, ast.Call) and _name(node.func) in _INDIFFERENT):
        return
    if isinstance(getattr(node, "ctx", None), ast.Load) and (name := _name(node)):
        yield name
    for child in ast.iter_child_nodes(node):
        yield from _names_read(child)


def _receivers(statement: ast.stmt, scope: ast.AST, file: _File, is_origin: bool) -> Iterator[_Name]:
    nodes = [node for part in _own_parts(statement) for node in ast.walk(part)]
    targets: list[ast.AST] = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        # `meter.update(x)` keeps it, and `dist.all_gather_object(everyone, mine)` fills its first argument.
        targets += [call.func, *(call.args[:1] if is_origin and not isinstance(call.func, ast.Name) else ())]
    names = filter(None, map(_name, targets))
    return (_key(name, scope) for name in names if name not in file.imported)


def _passed(call: ast.AST, file: _File) -> Iterator[tuple[ast.expr, _Name]]:
    """The arguments of a call to one of the file's own functions, each with its parameter."""
    if isinstance(call, ast.Call):
        function = file.functions.get(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
        if function is not None:
            names = [each.arg for each in function.args.posonlyargs + function.args.args if each.arg != "self"]
            yield from ((value, (function, name)) for value, name in zip(call.args, names, strict=False))
            yield from ((each.value, (function, each.arg)) for each in call.keywords if each.arg)
