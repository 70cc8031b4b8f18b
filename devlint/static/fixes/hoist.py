"""The fix that moves a model's `.to(...)` above an earlier statement, such as the one that builds its optimizer."""

from __future__ import annotations

import re
from typing import Any

from devlint.knowledge.torch_api import layers, words
from devlint.knowledge.torch_api.cuda import LOADERS
from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes import kinds
from devlint.static.fixes.nodes import arguments, is_copying_load, method_call, method_name, walk
from devlint.static.fixes.placing import destination, modules_go_only_to
from devlint.static.fixes.proof import Proof, call_of, class_of_self, sources
from devlint.static.fixes.target import Replacement, Target
from devlint.static.interpreter.syntax import dotted
from devlint.static.source.file import Source
from devlint.static.source.numbering import logical_line
from devlint.static.source.positions import indentation

# Calls that can be made at any time, with the same result.
_QUERIES = words("torch.device torch.cuda.is_available torch.cuda.device_count")
# Calls that work alike wherever the model is, and leave the choice of GPU alone.
_INDIFFERENT = _QUERIES | {*LOADERS} | {f"builtins.{name}" for name in words("print len int float str dict list")}
_INDIFFERENT_PACKAGES = ("os.path.", "torch.amp.", "torch.cuda.amp.", "torch.optim.lr_scheduler.", "logging.")
_INDIFFERENT_METHODS = words("parameters exists is_file format get")
_PLAIN_LAYERS = layers.KNOWN - layers.STACKS - layers.LISTS - layers.DICTS - {*layers.WRAPPERS}
_SHOW_THE_DEVICE = kinds.VIEWS | layers.WEIGHT_ATTRIBUTES | words("device is_cuda grad state")
_OVERRIDES = kinds.MOVES | kinds.LOAD_HOOKS | {"_apply", "parameters"}
_INERT = (ir.If, ir.Assign, ir.ExprStmt, ir.Name, ir.Const, ir.FString, ir.Opaque, ir.BoolOp, ir.IfExp, ir.DictDisplay)

_SCOPE = re.compile(r"\b(?:global|nonlocal)\b")
_NEXT_CLAUSE = re.compile(r"(?:elif|else)\b")
# How a notebook that is saved as a script writes its cells and magics.
_NOTEBOOK_COMMENT = re.compile(r"\s*# ?(?:[%!]|MAGIC|COMMAND|DBTITLE|In\[)")


def move_before(target: Target) -> Fix | None:
    outline, proof, anchor = target.outline, target.proof, target.hint.anchor
    if anchor is None or anchor.path != target.hint.site.path or not isinstance(target.node, ir.Call):
        return None
    if anchor.node not in outline.by_id or not _OVERRIDES.isdisjoint(outline.spelt):
        return None
    last = outline.statement(target.node)
    while not outline.holds(outline.parent(last), outline.by_id[anchor.node]):
        last = outline.statement(outline.parent(last))
    block = outline.block(last)
    first = next((at for at, one in enumerate(block) if outline.holds(one, outline.by_id[anchor.node])), len(block))
    end = next(at for at, one in enumerate(block) if one is last)
    models = _moved(proof, last)
    if not models or first >= end or outline.loops(last):
        return None
    moving = _with_prerequisites(proof, last, models, block[first:end])
    if not moving or block[first] is moving[0] or _is_fenced(target.source, block[first], last):
        return None
    # The optimizer's state now starts on the device. Code that looks for it on the CPU, or goes back there, would fail.
    if outline.attributes["state"] or not modules_go_only_to(proof, destination(target.node) or target.node, last):
        return None
    changes = _relocation(target.source, block[max(first - 1, 0) : end + 2], block[first], moving)
    message = f"move {' and '.join(f'`{model}`' for model in sorted(models))} first"
    return target.fix(message, *changes) if changes else None


def _moved(proof: Proof, statement: ir.Stmt) -> set[str]:
    """What it moves, if it does nothing else: `m.to(d)`, `m = m.to(d)`, or an `if` around such."""
    if isinstance(statement, ir.If):
        each = [_moved(proof, inner) for inner in (*statement.body, *statement.orelse)]
        return set().union(*each) if all(each) and _is_timeless(proof, statement.test) else set()
    if not isinstance(statement, ir.ExprStmt | ir.Assign) or not isinstance(move := statement.value, ir.Call):
        return set()
    called = method_call(move)
    if called is None or called[1] not in kinds.MOVES or len(arguments(move)) > 1:
        return set()
    model = dotted(called[0])
    keeps_its_name = all(dotted(one) == model for one in getattr(statement, "targets", ()))
    is_timeless = all(_is_timeless(proof, one) for one in arguments(move))
    return {model} if model and keeps_its_name and is_timeless else set()


def _with_prerequisites(proof: Proof, move: ir.Stmt, models: set[str], above: ir.Block) -> list[ir.Stmt] | None:
    """The move, after the statements such as `device = ...` that must go up with it. None if it cannot go up."""
    # `m = m.cuda()` binds a model to itself. Among several names, some may be tensors, which are replaced.
    receivers = {dotted(called[0]) for node in walk(*above) if (called := method_call(node))}
    optimized = models if len(models) == 1 else receivers
    moving, needed, bound = [move], _names(proof, move), _names(proof, move, stored=True) - optimized
    for statement in reversed(above):
        written = _names(proof, statement, stored=True)
        if _overlap(written, needed):
            is_setting = isinstance(statement, ir.Assign) and _is_timeless(proof, statement.value)
            if not is_setting or _overlap(written, models):
                return None
            moving.insert(0, statement)
            needed, bound = needed | _names(proof, statement), bound | written
        elif _overlap(bound, _names(proof, statement)) or not all(_is_indifferent(proof, n) for n in walk(statement)):
            return None
    return moving


def _names(proof: Proof, statement: ir.Stmt, *, stored: bool = False) -> set[str]:
    """The longest dotted names in it, or those that it assigns to. A method call names its receiver."""
    outline, found = proof.outline, set()
    for node in walk(statement):
        user = outline.user(node)
        is_whole = not isinstance(user, ir.Attribute) or call_of(proof, user) is not None
        if is_whole and dotted(node) and (outline.is_store(node) or not stored):
            found.add(dotted(node))
    return found


def _overlap(names: set[str], others: set[str]) -> bool:
    """Whether one name is another, or a part of it."""
    return any(f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.") for a in names for b in others)


def _is_timeless(proof: Proof, value: ir.Expr) -> bool:
    """Whether only an assignment to one of its names can change it."""
    acts = (node for node in walk(value) if isinstance(node, ir.Call | ir.NamedExpr))
    return all(isinstance(node, ir.Call) and proof.outline.meaning(node.func) in _QUERIES for node in acts)


def _is_indifferent(proof: Proof, node: Any) -> bool:
    """Whether this part of a statement does the same before and after the model's move, and leaves the model whole."""
    outline = proof.outline
    if isinstance(node, ir.Call):
        return _is_indifferent_call(proof, node)
    if isinstance(node, ir.Attribute):
        if outline.is_store(node):
            return _holds_settings(proof, node.value)
        return node.attr not in _SHOW_THE_DEVICE or outline.is_library(node) or _holds_settings(proof, node.value)
    if isinstance(node, ir.Subscript):
        return not outline.is_store(node) and isinstance(node.key, ir.Const) and isinstance(node.key.value, str)
    if isinstance(node, ir.BinOp):
        is_setting = any(kinds.torch_name(proof, one).startswith("optim.") for one in outline.around(node))
        sides = (node.left, node.right)
        return is_setting or all(isinstance(one, ir.Subscript) or kinds.is_number(proof, one) for one in sides)
    if isinstance(node, ir.Compare | ir.UnaryOp):
        return isinstance(outline.statement(node), ir.If) or kinds.is_number(proof, node)
    return isinstance(node, (*_INERT, ir.Display))


def _is_indifferent_call(proof: Proof, call: ir.Call) -> bool:
    qualified, called = proof.outline.meaning(call.func), method_call(call)
    if qualified:
        is_optimizer = kinds.torch_name(proof, call, "torch.optim") in layers.OPTIMIZERS
        is_layer = kinds.torch_name(proof, call, "torch.nn") in _PLAIN_LAYERS
        is_layer = is_layer and all(kinds.is_number(proof, one) for one in arguments(call))
        return is_optimizer or is_layer or qualified in _INDIFFERENT or qualified.startswith(_INDIFFERENT_PACKAGES)
    if called and called[1] in ("train", "eval"):
        return kinds.is_module(proof, called[0])  # A trainer's would run the model.
    return is_copying_load(call) or method_name(call) in _INDIFFERENT_METHODS


def _holds_settings(proof: Proof, node: ir.Expr) -> bool:
    """Parsed options, or a trainer's `self`. Any other object may be the model under another name."""
    if owner := class_of_self(proof, node):
        return not owner.bases
    return {method_name(one) for one in sources(proof, node)} == {"parse_args"}


def _is_fenced(source: Source, first: ir.Stmt, last: ir.Stmt) -> bool:
    """Whether a cell's end, a magic, a shell line or a `global` lies on the way. The IR has none of them."""
    lines = source.scan.lines
    start, end = lines[logical_line(first.id)][0], lines[logical_line(last.id)][0]
    rows = range(source.row(start), _rows(source, logical_line(last.id)).stop)
    if any(source.is_masked(row) or _NOTEBOOK_COMMENT.match(source.written_lines[row]) for row in rows):
        return True
    return source.cell(start) != source.cell(end) or _SCOPE.search(source.scan.code, start, end) is not None


def _relocation(source: Source, nearby: ir.Block, first: ir.Stmt, moving: list[ir.Stmt]) -> list[Replacement] | None:
    """Whole rows are moved, each statement's comments with it, so none may share its line with another."""
    numbers = [logical_line(statement.id) for statement in nearby]
    lines = [logical_line(statement.id) for statement in (first, *moving)]
    if any(numbers.count(line) > 1 or indentation(source, line) != indentation(source, lines[0]) for line in lines):
        return None
    moved = [_rows(source, line) for line in lines[1:]]
    starts, written = source.row_starts, source.written_lines
    at = starts[_rows(source, lines[0]).start]
    changes = [(at, at, "".join(written[row] + "\n" for rows in moved for row in rows))]
    # Rows go with the line end before them, as the one after may end the cell. Of two blank rows around them, one goes.
    blank_follows = moved[-1].stop < len(written) and not written[moved[-1].stop].strip()
    for rows in moved:
        top = rows.start - 1 if blank_follows and not written[rows.start - 1].strip() else rows.start
        changes.append((starts[top] - 1, starts[rows.stop] - 1, ""))
    return changes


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
    while first_row > highest and _is_remark(source.written_lines[first_row - 1]):
        first_row -= 1
    return range(first_row, source.row(lines[last][1]) + 1)


def _is_remark(row: str) -> bool:
    return row.lstrip().startswith("#") and not _NOTEBOOK_COMMENT.match(row)
