"""What the source shows of the call that placed a tensor. Without the source, each answer is no."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence
from types import CodeType

from devlint.knowledge.torch_api.operations import LEGACY_TYPES
from devlint.live.frames import Place, Site, node_at, statements_at

_MOVES = {"to", "cuda", "cpu", "type", "type_as"}
_PURE = _MOVES | {"float", "half", "double", "bfloat16", "long", "int", "bool", "contiguous", "detach", "clone"}
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


def drops_its_result(move: Site) -> bool:
    return any(isinstance(each, ast.Expr) and _only_moves(each.value) for each in statements_at(Place.of(move)))


def _only_moves(expression: ast.expr) -> bool:
    if isinstance(expression, ast.Tuple):
        return all(map(_only_moves, expression.elts))
    methods = set()
    while isinstance(expression, ast.Call) and isinstance(expression.func, ast.Attribute):
        methods.add(expression.func.attr)
        expression = expression.func.value
    return methods <= _PURE and bool(methods & _MOVES)


def function_of(sites: Sequence[Site]) -> CodeType | None:
    """The function that the innermost site is in. None for a script's own lines and for the body of a class."""
    code = next((code for code, _ in sites if code.co_name not in _COMPREHENSIONS), None)
    return code if code and code.co_flags & inspect.CO_OPTIMIZED else None


def spells_gpu(sites: Sequence[Site], index: int) -> bool:
    """Whether the GPU's number stands in the call itself, and so is no option."""
    devices = [each for site in sites[:1] for each in _devices_given(site)]
    return any(isinstance(each, ast.Constant) and each.value in (index, f"cuda:{index}") for each in devices)


def spells_cpu(site: Site) -> bool:
    """Whether the call itself names the CPU, and so does not follow an option or another tensor."""
    is_move = any(getattr(call.func, "attr", "") == "cpu" for call in _calls_at(site))
    return is_move or any(isinstance(each, ast.Constant) and each.value == "cpu" for each in _devices_given(site))


def takes_no_device(sites: Sequence[Site]) -> bool:
    """Whether the call is that of a legacy constructor, such as `torch.FloatTensor(...)`."""
    functions = [call.func for site in sites[:1] for call in _calls_at(site)[:1]]
    return any(getattr(each, "attr", getattr(each, "id", "")) in (*LEGACY_TYPES, "Tensor") for each in functions)


def defaults_its_device(sites: Sequence[Site]) -> bool:
    """Whether the call takes its function's `device` parameter, which the function's caller did not pass."""
    if len(sites) < 2:
        return False
    arguments = inspect.getargs(sites[0][0]).args
    uses_it = any(isinstance(each, ast.Name) and each.id == "device" for each in _devices_given(sites[0]))
    if "device" not in arguments or not uses_it or not (callers := _calls_at(sites[1])):
        return False
    before = max(arguments.index("device") - 1, 0) if _is_method(sites[0][0]) else arguments.index("device")
    keywords = {keyword.arg for call in callers for keyword in call.keywords}  # None stands for `**options`.
    starred = any(isinstance(argument, ast.Starred) for call in callers for argument in call.args)
    return keywords.isdisjoint({"device", None}) and not starred and all(len(call.args) <= before for call in callers)


def passes_device_on(site: Site) -> bool:
    """Whether the call's device is a parameter of the function around it, and so is for that one's caller to give."""
    arguments = inspect.getargs(site[0]).args
    return any(isinstance(each, ast.Name) and each.id in arguments for each in _devices_given(site))


def _is_method(code: CodeType) -> bool:
    around = statements_at(Place(code.co_filename, code.co_firstlineno))
    return any(isinstance(statement, ast.ClassDef) for statement in around)


def _devices_given(site: Site) -> list[ast.expr]:
    given = []
    for call in _calls_at(site):
        given += [keyword.value for keyword in call.keywords if keyword.arg == "device"]
        if isinstance(call.func, ast.Attribute) and call.func.attr in ("to", "cuda", "device"):
            given += call.args
    return given


def _calls_at(site: Site) -> list[ast.Call]:
    node = node_at(site)
    return [each for each in ast.walk(node) if isinstance(each, ast.Call)] if node else []
