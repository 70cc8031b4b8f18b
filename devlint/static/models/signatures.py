"""What a function's annotations and decorators say about its arguments."""

from __future__ import annotations

import re

from devlint.knowledge.torch_api import libraries
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import syntax
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import NUMBER, PLAIN, Frame, Function, Role, Seq, Source, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Api
from devlint.static.trace import roles
from devlint.static.trace.evidence import about

_WRAPPERS = frozenset(["Optional", "Union", "None", "typing", "t", "torch", "nn", "np", "numpy", "npt"])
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


def role_of(annotation: ir.Expr | None) -> Role | None:
    """What an annotation says that a value is, if it says one thing."""
    if annotation is None:
        return None
    if isinstance(annotation, ir.Name | ir.Attribute):
        return _ROLES.get(syntax.last_name(annotation))
    words = set()
    for node in syntax.walk(annotation):
        if isinstance(node, ir.Name | ir.Attribute):
            words.add(syntax.last_name(node))
        elif isinstance(node, ir.Const) and isinstance(node.value, str):
            words.update(re.findall(r"\w+", node.value))
    words -= _WRAPPERS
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
        unknown = Unknown(source, param.name, role_of(param.annotation))
        unknown.site = Site(path, param.id)
        default = param.default.value if isinstance(param.default, ir.Const) else MISSING
        unknown.optional = True if default is None else None
        if default is not ...:
            unknown.default = default
        if not unknown.role and isinstance(default, str | bool):
            unknown.role = PLAIN
        elif not unknown.role and param.annotation is None and isinstance(default, int | float):
            unknown.role = NUMBER
        elif not unknown.role and function.node.name == "forward" and not call.keywords and param.annotation is None:
            unknown.role = roles.SHAPED
        if function.node.name == "forward" and not call.keywords:
            about(unknown).batched = True
        call.keywords[param.name] = unknown
    return call


def open_ends(m: Machine, frame: Frame, function: Function) -> None:
    """An entry's `*args` and `**kwargs` may hold anything."""
    for param in function.node.params:
        if param.kind == "*":
            frame.cells[param.name] = Seq(m.guard, "tuple", ((TRUE, Unknown("input", param.name)),), False)
        elif param.kind == "**":
            frame.cells[param.name] = Unknown("setting", param.name)
