"""Fixes within one expression."""

from __future__ import annotations

import re

import libcst as cst

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes.names import meaning
from devlint.static.fixes.structure import blocks, dotted, stored, walk, writes
from devlint.static.fixes.target import Replacement, Target

# These take no `device=`, or only their own.
_WITHOUT_DEVICE = re.compile(r"\w*Tensor|from_numpy|frombuffer|from_dlpack|r?sample")
# A CPU generator and pinned memory work only where the tensor is made on the CPU.
_MADE_ON_CPU = frozenset({"generator", "pin_memory"})
_MAP_LOCATION_AT = {"load": 1, "load_state_dict_from_url": 2, "load_url": 2}


def add_map_location(target: Target) -> Fix | None:
    call, value = target.node, target.quoted("cpu")
    if not isinstance(call, cst.Call) or (
        not target.hint.safe and (_is_round_trip(target, call) or _is_cached(target))
    ):
        return None
    change = _with_keyword(target, "map_location", value)
    positional = [arg.value for arg in call.args if arg.keyword is None and not arg.star]
    if len(positional) > 1:
        callee = target.text(call.func)
        at = _MAP_LOCATION_AT.get((meaning(target, callee) or callee).rpartition(".")[2])
        if at is None:
            return None
        if at < len(positional):
            change = _in_place_of_none(target, positional[at], value)
    return change and target.fix(f"add `map_location={value}`", change)


def add_device(target: Target) -> Fix | None:
    call, device = target.node, target.hint.text
    if not isinstance(call, cst.Call) or not device:
        return None
    callee = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    keywords = {arg.keyword.value for arg in call.args if arg.keyword is not None}
    if "out" in keywords:
        return None
    if any(f"{target.text(arg.value)}.device" == device for arg in call.args):
        return None  # What a tensor is made from, such as an array, cannot say where the tensor belongs.
    if keywords & _MADE_ON_CPU or (isinstance(callee, cst.Name) and _WITHOUT_DEVICE.fullmatch(callee.value)):
        if keywords & {"requires_grad", "device"}:
            return None  # The copy would be no leaf, or the author has chosen a device.
        return _with_suffix(target, f"add `.to({device})`", f".to({device})")
    if any(arg.star == "**" for arg in call.args):
        return None  # It may hold a device too, and Python refuses two.
    change = _with_keyword(target, "device", device)
    return change and target.fix(f"add `device={device}`", change)


def add_cpu(target: Target) -> Fix | None:
    """`x.numpy()` shares the tensor's memory. A write to the array of a copy no longer reaches the tensor."""
    fix, statement = _with_suffix(target, "add `.cpu()`", ".cpu()"), target.path[-1].statement if target.path else None
    if fix is None or not isinstance(statement, ir.Assign | ir.AugAssign):
        return fix
    written = tuple(part.value if isinstance(part, ir.Subscript) else part for part in _changed_in_place(statement))
    if any(getattr(node, "id", None) == target.hint.site.node for node in walk(written)):
        return None
    is_only_read = writes(statement).isdisjoint(target.about_file(_names_changed_in_place))
    return fix if is_only_read else fix._replace(safe=False)


def _is_round_trip(target: Target, load: cst.Call) -> bool:
    """Whether what is loaded then meets the object that was saved there, as in a test. They need one device."""
    path = target.text(load.args[0].value) if load.args else None
    if not target.path or path not in target.about_file(_paths_saved_to):
        return False
    saved = {_root(save.args[0]) for save in _saves(target.earlier) if dotted(save.args[1]) == path} - {None}
    loaded = writes(target.path[-1].statement)
    for node in walk(target.later) if saved else ():
        if isinstance(node, ir.Call | ir.BinOp | ir.Compare):
            operands = node.args if isinstance(node, ir.Call) else (node.left, node.right)
            names = {inner.name for inner in walk(operands) if isinstance(inner, ir.Name)}
            if names & loaded and names & (saved - loaded):
                return True
    return False


def _is_cached(target: Target) -> bool:
    """Whether another branch computes and saves what this one loads. The code below expects one device from both."""
    if len(target.path) < 2:
        return False
    outer, step = target.path[-2:]
    others = tuple(block for block in blocks(outer.statement) if block is not step.block)
    return any(dotted(save.args[0]) in writes(step.statement) for save in _saves(others))


def _saves(code: object) -> list[ir.Call]:
    calls = (node for node in walk(code) if isinstance(node, ir.Call) and len(node.args) > 1)
    return [call for call in calls if (dotted(call.func) or "").rpartition(".")[2] == "save"]


def _paths_saved_to(module: ir.Module) -> set[str]:
    return set(filter(None, (dotted(save.args[1]) for save in _saves(module))))


def _root(value: ir.Expr) -> str | None:
    return (dotted(value) or "").partition(".")[0] or None


def _changed_in_place(node: object) -> tuple[ir.Expr, ...]:
    if isinstance(node, ir.Assign):
        return tuple(part for part in stored(node.targets) if isinstance(part, ir.Subscript))
    return (node.target,) if isinstance(node, ir.AugAssign) else ()


def _names_changed_in_place(module: ir.Module) -> set[str | None]:
    return {dotted(part) for node in walk(module) for part in _changed_in_place(node)}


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
            return _in_place_of_none(target, arg.value, value)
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


def _in_place_of_none(target: Target, old: cst.BaseExpression, new: str) -> Replacement | None:
    return (*target.line.outer_span(old), new) if isinstance(old, cst.Name) and old.value == "None" else None
