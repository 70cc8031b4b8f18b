"""The fix that assigns the result of a tensor's move to the place that the tensor came from."""

from __future__ import annotations

import libcst as cst

from devlint.report.finding import Fix
from devlint.static import ir
from devlint.static.fixes.members import Members
from devlint.static.fixes.structure import dotted, overlap, reads, walk
from devlint.static.fixes.target import Target, is_plain_reference

# Methods that change only a tensor's type or place, so that their result can take the tensor's name.
_CONVERSIONS = frozenset(
    {"to", "cuda", "cpu", "type", "contiguous", "float", "double", "half", "bfloat16", "long", "int"}
)


def assign_result(target: Target) -> Fix | None:
    line = target.line
    statement, moves = line.parent(target.node), [target.node]
    if isinstance(statement, cst.Element) and isinstance(row := line.parent(statement), cst.Tuple):
        statement, moves = line.parent(row), [element.value for element in row.elements]  # `x.to(d), y.to(d)`
    if not isinstance(statement, cst.Expr):
        return None
    names = []
    for receiver in map(_receiver, moves):
        if receiver is None or not is_plain_reference(receiver) or not _can_assign(target, receiver):
            return None
        names.append(target.text(receiver))
    left = ", ".join(names) + "," * (len(names) == 1 and isinstance(statement.value, cst.Tuple))
    if "\n" in left:
        return None  # Its line ends may lie within brackets that the copy would not have.
    start = line.span(statement)[0]
    return target.fix(f"assign the result to `{left}`", (start, start, f"{left} = "))


def _receiver(move: cst.CSTNode) -> cst.BaseExpression | None:
    if not isinstance(move, cst.Call):
        return None
    receiver: cst.BaseExpression = move
    while isinstance(receiver, cst.Call) and isinstance(method := receiver.func, cst.Attribute):
        if method.attr.value not in _CONVERSIONS:
            return None
        receiver = method.value
    return receiver


def _can_assign(target: Target, place: cst.BaseExpression) -> bool:
    if isinstance(place, cst.Attribute):
        # A property, a named tuple's field and a tensor's `.T` can only be read.
        members, name = target.about_file(Members), place.attr.value
        is_own = target.method_of(target.text(place.value)) is not None
        return bool(members.stores[name]) or (is_own and name not in members.declared_anywhere)
    if isinstance(place, cst.Subscript):
        index = place.slice[0].slice
        assert isinstance(index, cst.Index)
        is_dict = isinstance(index.value, cst.SimpleString)
        return is_dict or _is_list_or_dict(target, target.text(place.value), target.text(index.value))
    return _can_rebind(target, target.text(place))


def _is_list_or_dict(target: Target, name: str, key: str) -> bool:
    """A tuple refuses the assignment, and a tensor copies the value back to its own device."""
    for step in target.path:
        if isinstance(loop := step.statement, ir.For) and key in reads(loop.target):
            source = loop.iterable
            if isinstance(source, ir.Call) and dotted(source.func) in (f"{name}.keys", f"{name}.items"):
                return True
            if dotted(source) == name:
                return True
    assignments = (node for node in walk(target.earlier) if isinstance(node, ir.Assign))
    values = [node.value for node in assignments if any(_is_named(part, name) for part in node.targets)]
    return bool(values) and all(
        isinstance(value, ir.DictDisplay)
        or (isinstance(value, ir.Display | ir.Comprehension) and value.kind in ("list", "dict"))
        or (isinstance(value, ir.Call) and dotted(value.func) in ("list", "dict"))
        for value in values
    )


def _is_named(node: ir.Expr, name: str) -> bool:
    return not isinstance(node, ir.Subscript) and dotted(node) == name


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
