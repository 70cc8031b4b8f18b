"""Fixes that register what a module holds in a plain attribute, so that it moves with the module."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes.structure import blocks, methods_called, writes
from devlint.static.fixes.target import Target
from devlint.static.source.numbering import logical_line
from devlint.static.source.positions import indentation


class _Assignment(NamedTuple):
    statement: cst.Assign | cst.AnnAssign
    owner: str
    name: str
    value: cst.BaseExpression


def register_buffer(target: Target) -> Fix | None:
    found = _assignment(target)
    if found is None or _is_already_an_attribute(target, found):
        return None
    if isinstance(found.value, cst.Tuple | cst.Yield) and not found.value.lpar:
        return None
    line = target.line
    start, (value_start, value_end) = line.span(found.statement)[0], line.outer_span(found.value)
    # Non-persistent, so that the state dict keeps its keys and old checkpoints still load.
    opening = f"{found.owner}.register_buffer({target.quoted(found.name)}, "
    if isinstance(found.statement, cst.AnnAssign):
        if start != line.start:
            return None
        start = line.outer_span(found.statement.annotation.annotation)[1]
        opening = f"\n{indentation(target.source, logical_line(target.hint.site.node))}{opening}"
    message = f"register `{found.name}` as a buffer"
    return target.fix(message, (start, value_start, opening), (value_end, value_end, ", persistent=False)"))


def use_container(target: Target) -> Fix | None:
    found, container = _assignment(target), _spelling(target, f"torch.nn.{target.hint.text}")
    if found is None or container is None or not _can_hold(found.value):
        return None
    value, message = found.value, f"use `{container}`"
    start, end = target.line.outer_span(value)
    if target.source.text[start:end] in ("[]", "{}", "list()", "dict()"):
        return target.fix(message, (start, end, f"{container}()"))
    opening, closing = ("([", "])") if isinstance(value, cst.Tuple) and not value.lpar else ("(", ")")
    return target.fix(message, (start, start, container + opening), (end, end, closing))


def _assignment(target: Target) -> _Assignment | None:
    """The statement, if it is a plain `self.name = value` and the module is ready to register things."""
    node = target.node
    if not isinstance(node, cst.Attribute) or not isinstance(node.value, cst.Name) or not target.path:
        return None
    statement = target.line.parent(node)
    if isinstance(statement, cst.AssignTarget):
        statement = target.line.parent(statement)
    if not isinstance(statement, cst.Assign | cst.AnnAssign) or statement.value is None:
        return None
    if isinstance(statement, cst.Assign) and len(statement.targets) > 1:
        return None
    later = tuple(step.block[step.at + 1 :] for step in target.path[_function_depth(target) :])
    if any(method == "__init__" for _, method in methods_called(later)):
        return None
    return _Assignment(statement, node.value.value, node.attr.value, statement.value)


def _function_depth(target: Target) -> int:
    """How many steps of the path lie outside the innermost function's body."""
    depths = (depth for depth, step in enumerate(target.path, 1) if isinstance(step.statement, ir.FunctionDef))
    return max(depths, default=0)


def _is_already_an_attribute(target: Target, found: _Assignment) -> bool:
    """`register_buffer` refuses a name that is in use."""
    if found.name.startswith("__"):
        return True  # Python renames it, but would not rename the string.
    depth, attribute = _function_depth(target), f"{found.owner}.{found.name}"
    if attribute in writes(tuple(step.block[: step.at] for step in target.path[depth:])):
        return True
    if depth < 2 or not isinstance(target.path[depth - 2].statement, ir.ClassDef):
        return False
    members, method = target.path[depth - 1].block, target.path[depth - 1].statement
    assert isinstance(method, ir.FunctionDef)
    functions = tuple(member for member in members if isinstance(member, ir.FunctionDef) and member is not method)
    fields = tuple(member for member in members if not isinstance(member, ir.FunctionDef))
    if found.name in writes(fields) | {function.name for function in functions}:
        return True
    return method.name != "__init__" and attribute in writes(functions)


def _can_hold(value: cst.BaseExpression) -> bool:
    """A container holds only modules, and a ModuleDict's keys are strings without a dot."""
    for element in value.elements if isinstance(value, cst.List | cst.Tuple | cst.Dict) else ():
        if isinstance(
            element.value, cst.Lambda | cst.BaseNumber | cst.BaseString | cst.List | cst.Tuple | cst.BaseDict
        ):
            return False
        key = getattr(element, "key", None)
        if isinstance(key, cst.BaseNumber | cst.Tuple) or (isinstance(key, cst.SimpleString) and "." in key.value):
            return False
    return not isinstance(value, cst.BaseSet | cst.Yield)


def _spelling(target: Target, qualified: str) -> str | None:
    """The shortest way to write this name at the target, by the imports that are in scope."""
    meanings = target.about_file(_global_imports)
    for scope in target.scopes:
        if isinstance(scope, ir.FunctionDef):
            meanings = meanings | dict.fromkeys(scope.local_names, "") | dict(_imports(scope.body))
    spellings = [
        name + qualified.removeprefix(meaning)
        for name, meaning in meanings.items()
        if f"{qualified}.".startswith(f"{meaning}.")
    ]
    return min(spellings, key=len, default=None)


def _global_imports(module: ir.Module) -> dict[str, str]:
    return {name: meaning for name, meaning in dict(_imports(module.body)).items() if meaning}


def _imports(block: ir.Block) -> Iterator[tuple[str, str]]:
    """Each name that a scope binds, in order, with what it imports: nothing, if it is bound in another way."""
    for statement in block:
        if isinstance(statement, ir.Import):
            for name, alias in statement.names:
                yield (alias, name) if alias else (name.partition(".")[0], name.partition(".")[0])
        elif isinstance(statement, ir.ImportFrom):
            package = "." * statement.level + statement.module
            yield from ((alias or name, f"{package}.{name}") for name, alias in statement.names)
        elif isinstance(statement, ir.FunctionDef | ir.ClassDef):
            yield statement.name, ""
        elif isinstance(statement, ir.Assign):
            yield from ((name, "") for name in writes(statement))
        elif not (isinstance(statement, ir.If) and "TYPE_CHECKING" in repr(statement.test)):
            for inner in blocks(statement):
                yield from _imports(inner)
