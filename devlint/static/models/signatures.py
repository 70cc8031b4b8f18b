"""What a function's annotations and decorators say about its arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import classes, names
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import NUMBER, PLAIN, Frame, Function, Role, Seq, Source, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Api
from devlint.static.trace import roles
from devlint.static.trace.evidence import about

_UNIONS = frozenset(["Optional", "Union"])
_COLLECTIONS = frozenset(["List", "list", "Tuple", "tuple", "Sequence", "Dict", "dict", "Iterable", "Mapping"])
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("Tensor", "FloatTensor", "LongTensor", "BoolTensor", "IntTensor", "Variable"), roles.TENSOR),
    **dict.fromkeys(("int", "float"), NUMBER),
    **dict.fromkeys(("str", "bool", "dtype", "Path", "bytes"), PLAIN),
    **dict.fromkeys(("ndarray", "NDArray"), roles.HOST),
    "Module": roles.MODULE,
    "device": roles.DEVICE,
}


def is_command(function: Function) -> bool:
    """Whether a decorator fills its parameters from the command line or a configuration."""
    return any(
        isinstance(decorator, Api) and decorator.name.startswith(libraries.COMMAND_DECORATORS)
        for decorator in function.decorators
    )


def role_of(m: Machine, function: Function, annotation: ir.Expr | None) -> Role | None:
    """What an annotation says that a value is, if it says one thing."""
    if annotation is None:
        return None
    key = (role_of, function.closure.unit.path, annotation.id)
    return m.once(key, lambda: _role(set(_types(m, function.closure, annotation))))


def _types(m: Machine, frame: Frame, node: ir.Expr) -> Iterator[str]:
    """The types that an annotation names, as their libraries call them."""
    if isinstance(node, ir.Const):
        for text in re.findall(r"[\w.]+", node.value) if isinstance(node.value, str) else ():
            first, *rest = text.split(".")
            path: ir.Expr = ir.Name(node.id, first)
            for attribute in rest:
                path = ir.Attribute(node.id, path, attribute)
            yield from (name for name in _types(m, frame, path) if name not in _UNIONS and first not in ("None", ""))
    elif isinstance(node, ir.Subscript):
        yield from (name for name in _types(m, frame, node.value) if name not in _UNIONS)
        yield from _types(m, frame, node.key)
    elif isinstance(node, (ir.Display, ir.BinOp)):
        for part in node.items if isinstance(node, ir.Display) else (node.left, node.right):
            yield from _types(m, frame, part)
    else:
        yield names.library_name(names.referent(m, node, frame)) or "another"


def _role(words: set[str]) -> Role | None:
    if "device" in words:
        return roles.DEVICE
    found = {_ROLES.get(word) for word in words - _COLLECTIONS}
    if words & _COLLECTIONS and found - {PLAIN} == {roles.TENSOR}:
        return roles.TENSORS
    if len(found) == 1 and not words & _COLLECTIONS:
        return found.pop()
    return PLAIN if found and found <= {NUMBER, PLAIN} else None


def symbolic(m: Machine, function: Function, source: Source, skip_first: bool) -> Call:
    """Arguments that may be anything the signature allows."""
    path = function.closure.unit.path
    call = Call(Site(path, function.node.id), [])
    for param in function.node.params[skip_first:]:
        if param.kind in ("*", "**"):
            continue
        unknown = Unknown(source, param.name, role_of(m, function, param.annotation))
        unknown.site = Site(path, param.id)
        default = param.default.value if isinstance(param.default, ir.Const) else MISSING
        unknown.optional = True if default is None else None
        if default is not ...:
            unknown.default = default
        if not unknown.role and isinstance(default, (str, bool)):
            unknown.role = PLAIN
        elif not unknown.role and param.annotation is None and isinstance(default, (int, float)):
            unknown.role = NUMBER
        elif not unknown.role and function.node.name == "forward" and not call.keywords and param.annotation is None:
            unknown.role = roles.SHAPED
        elif not unknown.role and call.keywords and _is_backward(m, function):
            unknown.role = roles.TENSOR
        if function.node.name == "forward" and not call.keywords:
            about(unknown).batched = True
        call.keywords[param.name] = unknown
    return call


def _is_backward(m: Machine, function: Function) -> bool:
    """Whether autograd calls it, with a context and then gradients."""
    owner = function.owner if function.node.name == "backward" else None
    return owner is not None and "torch.autograd.Function" in classes.lineage(m, owner).libraries


def open_ends(m: Machine, frame: Frame, function: Function) -> None:
    """An entry's `*args` and `**kwargs` may hold anything."""
    for param in function.node.params:
        if param.kind == "*":
            frame.cells[param.name] = Seq(m.guard, "tuple", ((TRUE, Unknown("input", param.name)),), False)
        elif param.kind == "**":
            frame.cells[param.name] = Unknown("setting", param.name)
