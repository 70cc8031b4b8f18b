"""Fixes that register what a module holds in a plain attribute, so that it moves with the module."""

from __future__ import annotations

from typing import NamedTuple

import libcst as cst

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes.contents import fits_a_container
from devlint.static.fixes.members import Members
from devlint.static.fixes.names import meaning, spelling
from devlint.static.fixes.structure import dotted, methods_called, walk, writes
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
    if found is None or _is_already_an_attribute(target, found) or _is_not_always_a_tensor(target, found):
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
    found, container = _assignment(target), spelling(target, f"torch.nn.{target.hint.text}")
    if found is None or container is None or not fits_a_container(target, found.owner, found.name):
        return None
    value, message, line = found.value, f"use `{container}`", target.line
    start, end = line.outer_span(value)
    if target.source.text[start:end] in ("[]", "{}", "list()", "dict()"):
        changes = [(start, end, f"{container}()")]
    else:
        opening, closing = ("([", "])") if isinstance(value, cst.Tuple) and not value.lpar else ("(", ")")
        changes = [(start, start, container + opening), (end, end, closing)]
    if isinstance(found.statement, cst.AnnAssign):
        changes.append((*line.outer_span(found.statement.annotation.annotation), container))
    return target.fix(message, *changes)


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
    if any(method == "__init__" for _, method in methods_called(target.later)):
        return None
    return _Assignment(statement, node.value.value, node.attr.value, statement.value)


def _is_already_an_attribute(target: Target, found: _Assignment) -> bool:
    """`register_buffer` refuses a name that is in use."""
    if found.name.startswith("__"):
        return True  # Python renames it, but would not rename the string.
    if f"{found.owner}.{found.name}" in writes(target.earlier):
        return True
    members, place = target.about_file(Members), target.method_of(found.owner)
    if place is None:  # Set from outside, on an object of any class.
        return len(members.stores[found.name]) > 1 or found.name in members.declared_anywhere
    owner, method = place
    lineage = members.lineage(owner)
    if any(found.name in members.declared(one) for one in lineage):
        return True
    # Before `__init__` gets here, only a base's `__init__` and the methods that it calls have run.
    ran = members.called_from(target.earlier, lineage) if method.name == "__init__" else None
    return any(
        store.method is not method and (ran is None or store.in_any(ran))
        for store in members.stores_by(found.name, lineage)
    )


def _is_not_always_a_tensor(target: Target, found: _Assignment) -> bool:
    """Only a tensor or None can be assigned to a buffer."""
    members, place = target.about_file(Members), target.method_of(found.owner)
    stores = members.stores_by(found.name, [*members.family(place[0]), None]) if place else members.stores[found.name]
    for store in stores:
        value = store.value
        if place and store.method is place[1] and not any(value is node for node in walk(target.later)):
            continue  # It is in another branch.
        if isinstance(value, ir.Display | ir.DictDisplay | ir.Comprehension | ir.FString | ir.Lambda):
            return True
        if isinstance(value, ir.Const) and value.value is not None:
            return True
        if isinstance(value, ir.Call) and (meaning(target, dotted(value.func) or "") or "").startswith("numpy."):
            return True
    return False
