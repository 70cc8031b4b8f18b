"""The fix that moves a model's `.to(...)` above an earlier statement, such as the one that builds its optimizer."""

from __future__ import annotations

import re

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes.structure import dotted, methods_called, overlap, path_to, reads, walk, writes
from devlint.static.fixes.target import Replacement, Target
from devlint.static.source.file import Source
from devlint.static.source.numbering import logical_line
from devlint.static.source.positions import indentation

_MOVES = frozenset({"to", "cuda", "cpu", "xpu", "to_empty"})
_CHAINABLE = _MOVES | {"eval", "train", "float", "half", "bfloat16", "double"}
_CHANGES = _MOVES | {"add_module", "append", "extend", "insert", "register_buffer", "register_parameter"}
_WRAPPERS = frozenset({"DataParallel", "DistributedDataParallel", "DDP", "compile"})
# A move must stay below a call that chooses the GPU, and below training that was done where the model was.
_BARRIERS = frozenset({"set_device", "set_device_index", "backward"})
# Nor may it pass the test that stops a program which has no GPU.
_EXITS = ("exit", "quit", "sys.exit")
_GPU_QUERIES = ("is_available", "device_count")
_SCOPE = re.compile(r"\b(?:global|nonlocal)\b")
_NEXT_CLAUSE = re.compile(r"(?:elif|else)\b")


def move_before(target: Target) -> Fix | None:
    anchor = target.hint.anchor
    if anchor is None or anchor.path != target.hint.site.path:
        return None
    anchor_path = path_to(target.module.body, anchor.node)
    pairs = enumerate(zip(anchor_path, target.path, strict=False))
    depth = next((depth for depth, (one, other) in pairs if one.statement is not other.statement), None)
    if depth is None:
        return None
    (block, first), (move_block, last) = anchor_path[depth], target.path[depth]
    if block is not move_block or first > last or isinstance(block[first], ir.FunctionDef | ir.ClassDef):
        return None
    models = _moved(block[last])
    moving = models and _with_prerequisites(block[last], models, block[first:last])
    if not moving or block[first] is moving[0] or _declares_a_scope(target.source, block[first], block[last]):
        return None
    changes = _relocation(target.source, block[max(first - 1, 0) : last + 2], block[first], moving)
    return (
        target.fix(f"move {' and '.join(f'`{model}`' for model in sorted(models))} first", *changes)
        if changes
        else None
    )


def _moved(statement: ir.Stmt) -> set[str]:
    """What it moves, if it does nothing else: `m.to(d)`, `m = m.to(d).eval()`, or an `if` around such."""
    if isinstance(statement, ir.If):
        each = [_moved(inner) for inner in (*statement.body, *statement.orelse)]
        return set().union(*each) if all(each) else set()
    if not isinstance(statement, ir.ExprStmt | ir.Assign):
        return set()
    receiver = statement.value
    while isinstance(receiver, ir.Call) and isinstance(callee := receiver.func, ir.Attribute):
        receiver, method = callee.value, callee.attr
        if method in _MOVES and (name := dotted(receiver)):
            return {name}
        if method not in _CHAINABLE:
            break
    return set()


def _with_prerequisites(move: ir.Stmt, moved: set[str], above: ir.Block) -> list[ir.Stmt] | None:
    """The move, after the statements such as `device = ...` that must go up with it. None if it cannot go up."""
    # `m = m.cuda()` binds a model to itself. Among several names, some may be tensors, which are replaced.
    optimized = {receiver for receiver, method in methods_called(above) if method.endswith("parameters")}
    models = moved if len(moved) == 1 else {name for name in moved if name in optimized}
    moving = [move]
    needed, bound = reads(move), writes(move) - models
    for statement in reversed(above):
        if any(_is_barrier(statement, name) for name in moved):
            return None
        written = writes(statement) - {model for model in models if _only_wraps(statement, model)}
        if overlap(written, needed):
            if not _only_names_a_device(statement) or overlap(written, moved):
                return None
            moving.insert(0, statement)
            needed, bound = needed | reads(statement), bound | written
        elif overlap(bound, reads(statement) | written):
            return None
    return moving


def _declares_a_scope(source: Source, first: ir.Stmt, last: ir.Stmt) -> bool:
    """A name cannot be used above its `global`, which the IR does not keep as a statement."""
    lines = source.scan.lines
    start, end = lines[logical_line(first.id)][0], lines[logical_line(last.id)][0]
    return _SCOPE.search(source.scan.code, start, end) is not None


def _is_barrier(statement: ir.Stmt, model: str) -> bool:
    for node in walk(statement):
        if isinstance(node, ir.Return | ir.Raise | ir.Break | ir.Continue):
            return True
        if isinstance(node, ir.Call) and dotted(node.func) in (model, f"{model}.forward", *_EXITS):
            return True
        if isinstance(node, ir.Assert) and any(method in _GPU_QUERIES for _, method in methods_called(node)):
            return True
        if isinstance(node, ir.Const) and node.value == "CUDA_VISIBLE_DEVICES":
            return True
    return any(
        method in _BARRIERS or (method in _CHANGES and receiver is not None and overlap({receiver}, {model}))
        for receiver, method in methods_called(statement)
    )


def _only_wraps(statement: ir.Stmt, model: str) -> bool:
    """`model = DDP(model)`: moving the wrapper and moving what it wraps are the same."""
    if not isinstance(statement, ir.Assign) or not isinstance(call := statement.value, ir.Call) or not call.args:
        return False
    return (dotted(call.func) or "").rpartition(".")[2] in _WRAPPERS and dotted(call.args[0]) == model


def _only_names_a_device(statement: ir.Stmt) -> bool:
    """An assignment that calls nothing but `torch.device` and `is_available`, and so can run at any time."""
    calls = [dotted(node.func) or "" for node in walk(statement) if isinstance(node, ir.Call)]
    return isinstance(statement, ir.Assign) and all(call.endswith((".device", ".is_available")) for call in calls)


def _relocation(source: Source, nearby: ir.Block, first: ir.Stmt, moving: list[ir.Stmt]) -> list[Replacement] | None:
    """Whole rows are moved, each statement's comments with it, so none may share its line with another."""
    numbers = [logical_line(statement.id) for statement in nearby]
    lines = [logical_line(statement.id) for statement in (first, *moving)]
    if any(numbers.count(line) > 1 or indentation(source, line) != indentation(source, lines[0]) for line in lines):
        return None
    moved = [_rows(source, line) for line in lines[1:]]
    if any(source.is_masked(row) for rows in moved for row in rows):
        return None
    starts = source.row_starts
    at = starts[_rows(source, lines[0]).start]
    text = "".join(source.written_lines[row] + "\n" for rows in moved for row in rows)
    runs = moved[:1]
    for rows in moved[1:]:
        runs[-1:] = [range(runs[-1].start, rows.stop)] if runs[-1].stop == rows.start else [runs[-1], rows]
    return [(at, at, text), *(_removal(source, rows) for rows in runs)]


def _rows(source: Source, line: int) -> range:
    """The rows of the statement that starts at this logical line, with the comments just above it."""
    lines, width = source.scan.lines, len(indentation(source, line))
    last = line
    while last + 1 < len(lines):
        next_width = len(indentation(source, last + 1))
        if next_width < width or (next_width == width and not _NEXT_CLAUSE.match(source.text, lines[last + 1][0])):
            break
        last += 1
    first_row = source.row(lines[line][0])
    # The first two rows may be a shebang and a coding line.
    highest = max(source.row(lines[line - 1][1]) + 1 if line else 2, source.cell(lines[line][0]).first_row)
    while first_row > highest and source.written_lines[first_row - 1].lstrip().startswith("#"):
        first_row -= 1
    return range(first_row, source.row(lines[last][1]) + 1)


def _removal(source: Source, rows: range) -> Replacement:
    """No edit may reach into another cell, so rows at the end of one go with the line end before them."""
    starts, lines = source.row_starts, source.written_lines
    cell = source.cell(starts[rows.start])
    cell_rows = [row for row in (rows.start - 1, rows.stop, rows.stop + 1) if 0 <= row < len(lines)]
    neighbours = {row for row in cell_rows if row >= cell.first_row and source.cell(starts[row]) == cell}
    if rows.stop not in neighbours:
        return starts[rows.start] - (rows.start - 1 in neighbours), starts[rows.stop] - 1, ""
    between_blanks = len(neighbours) == 3 and not (lines[rows.start - 1].strip() or lines[rows.stop].strip())
    return starts[rows.start], starts[rows.stop + between_blanks], ""
