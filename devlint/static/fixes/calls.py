"""Fixes within one expression."""

from __future__ import annotations

import re

import libcst as cst

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes.structure import dotted, overlap, reads, walk, writes
from devlint.static.fixes.target import Replacement, Target

# These take no `device=`, or only their own.
_WITHOUT_DEVICE = re.compile(r"\w*Tensor|from_numpy|frombuffer|from_dlpack|r?sample")
# Methods that change only a tensor's type or place, so that their result can take the tensor's name.
_CONVERSIONS = frozenset(
    {"to", "cuda", "cpu", "type", "contiguous", "float", "double", "half", "bfloat16", "long", "int"}
)
_MODEL_METHODS = frozenset({"__call__", "eval", "train", "parameters", "state_dict"})


def add_map_location(target: Target) -> Fix | None:
    value = target.quoted("cpu")
    change = _with_keyword(target, "map_location", value)
    return change and target.fix(f"add `map_location={value}`", change)


def add_device(target: Target) -> Fix | None:
    call, device = target.node, target.hint.text
    if not isinstance(call, cst.Call) or not device:
        return None
    callee = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    if isinstance(callee, cst.Name) and _WITHOUT_DEVICE.fullmatch(callee.value):
        return _with_suffix(target, f"add `.to({device})`", f".to({device})")
    if any(arg.star == "**" for arg in call.args):
        return None  # It may hold a device too, and Python refuses two.
    change = _with_keyword(target, "device", device)
    return change and target.fix(f"add `device={device}`", change)


def add_cpu(target: Target) -> Fix | None:
    return _with_suffix(target, "add `.cpu()`", ".cpu()")


def save_unwrapped(target: Target) -> Fix | None:
    node = target.node
    suffix, message = ".state_dict()", "save the unwrapped model's state dict"
    uses = target.about_file(_uses_of_loaded)
    if isinstance(target.line.parent(node), cst.Attribute):
        suffix = ""  # The code already takes something from the wrapper, such as its state dict.
    elif "module" in uses:
        return None  # This file loads a wrapper back, and unwraps it then.
    elif not uses.isdisjoint(_MODEL_METHODS):
        suffix, message = "", "save the unwrapped model"  # This file loads a whole model back, and would break.
    if target.hint.text == "always":
        return _with_suffix(target, message, ".module" + suffix)
    if not isinstance(node, cst.BaseExpression) or not _is_plain_reference(node):
        return None  # It would be evaluated twice.
    model = target.text(node)
    unwrapped = f"getattr({model}, {target.quoted('module')}, {model})"
    return target.fix(message, (*target.line.outer_span(node), unwrapped + suffix))


def assign_result(target: Target) -> Fix | None:
    statement, receiver = target.line.parent(target.node), target.node
    if not isinstance(statement, cst.Expr) or not isinstance(receiver, cst.Call):
        return None
    while isinstance(receiver, cst.Call) and isinstance(method := receiver.func, cst.Attribute):
        if method.attr.value not in _CONVERSIONS:
            return None
        receiver = method.value
    if not _is_plain_reference(receiver) or (
        isinstance(receiver, cst.Name) and not _can_rebind(target, receiver.value)
    ):
        return None
    name, start = target.text(receiver), target.line.span(statement)[0]
    return target.fix(f"assign the result to `{name}`", (start, start, f"{name} = "))


def _uses_of_loaded(module: ir.Module) -> set[str]:
    """The attributes that this file takes from what a `load(...)` gave, with "__call__" for a call."""

    def is_load(value: ir.Expr) -> bool:
        return isinstance(value, ir.Call) and (dotted(value.func) or "").rpartition(".")[2] == "load"

    uses: set[str] = set()
    for body in (module.body, *(node.body for node in walk(module) if isinstance(node, ir.FunctionDef))):
        nodes = list(walk(tuple(one for one in body if not isinstance(one, ir.FunctionDef | ir.ClassDef))))
        loads = tuple(node for node in nodes if isinstance(node, ir.Assign) and is_load(node.value))
        names = writes(loads)
        uses |= {"__call__" for node in nodes if isinstance(node, ir.Call) and dotted(node.func) in names}
        attributes = (node for node in nodes if isinstance(node, ir.Attribute))
        uses |= {node.attr for node in attributes if is_load(node.value) or dotted(node.value) in names}
    return uses


def _can_rebind(target: Target, name: str) -> bool:
    scope = target.scopes[-1] if target.scopes else None
    if isinstance(scope, ir.FunctionDef) and name not in scope.local_names | scope.global_names | scope.nonlocal_names:
        return False  # The assignment would make it local, and unbound where it is read.
    # A loop's variable or a parameter is another name for the caller's tensor, so rebinding helps only the code below.
    later: set[str] = set()
    for outer, step in zip(reversed(target.path[:-1]), reversed(target.path), strict=False):
        later |= reads(step.block[step.at + 1 :])
        holder = outer.statement
        if isinstance(holder, ir.For) and name in reads(holder.target):
            return overlap({name}, later)
        if isinstance(holder, ir.FunctionDef):
            return overlap({name}, later) or all(param.name != name for param in holder.params)
    return True


def _is_plain_reference(node: cst.BaseExpression) -> bool:
    """A name, an attribute or an item, which can be assigned to, and read twice without effect."""
    if isinstance(node, cst.Attribute):
        return _is_plain_reference(node.value)
    if isinstance(node, cst.Subscript) and len(node.slice) == 1 and isinstance(index := node.slice[0].slice, cst.Index):
        is_literal = isinstance(index.value, cst.SimpleString | cst.Integer)
        return (is_literal or _is_plain_reference(index.value)) and _is_plain_reference(node.value)
    return isinstance(node, cst.Name)


def _with_suffix(target: Target, message: str, suffix: str) -> Fix | None:
    node = target.node
    if not isinstance(node, cst.BaseExpression) or isinstance(node, cst.StarredElement):
        return None
    if isinstance(parent := target.line.parent(node), cst.Await):
        node = parent
    if isinstance(parent, cst.AssignTarget | cst.Del) or getattr(parent, "target", None) is node:
        return None
    start, end = target.line.outer_span(node)
    if node.lpar or isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript):
        return target.fix(message, (end, end, suffix))
    return target.fix(message, (start, start, "("), (end, end, ")" + suffix))


def _with_keyword(target: Target, keyword: str, value: str) -> Replacement | None:
    call, line, source = target.node, target.line, target.source
    if not isinstance(call, cst.Call):
        return None
    for arg in call.args:
        if arg.keyword is not None and arg.keyword.value == keyword:
            is_none = isinstance(arg.value, cst.Name) and arg.value.value == "None"
            return (*line.outer_span(arg.value), value) if is_none else None
    argument, closing = f"{keyword}={value}", line.span(call)[1] - 1
    if not call.args:
        return closing, closing, argument
    last = call.args[-1]
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        return None
    start, end = line.span(last)[0], line.outer_span(last.value)[1]
    indent = source.text[source.row_starts[source.row(start)] : start]
    closing_row = source.row_starts[source.row(closing)]
    if "," in source.scan.code[end:closing_row] and not indent.strip():  # One argument to a row.
        return closing_row, closing_row, f"{indent}{argument},\n"
    return end, end, f", {argument}"
