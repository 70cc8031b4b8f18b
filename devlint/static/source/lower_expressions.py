"""Lowering of expressions. Fields are read directly: an empty libcst visitor alone costs more than parsing does."""

from __future__ import annotations

import ast
import functools
import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, Literal

import libcst as cst

from devlint.static import ir
from devlint.static.source.numbering import LINE_STEP

# A NamedTuple's own constructor is a Python function, which doubles the cost of the commonest nodes.
_new = tuple.__new__

# Python warns of a backslash that starts no escape it knows. Doubled, it means the same.
_ESCAPE = re.compile(r"""(\\(?![4-7][0-7]{2})[\n\\'"abfnrtvxNuU0-7])|\\""")
_KEYWORD_CONSTANTS = {"None": None, "True": True, "False": False}


class Scope:
    """What the body of one function, class or module binds."""

    def __init__(self) -> None:
        self.bound: set[str] = set()
        self.global_names: set[str] = set()
        self.nonlocal_names: set[str] = set()
        self.yields = False


class Context:
    """The state of one module's lowering."""

    def __init__(self, first_line: int) -> None:
        self.nodes: dict[int, cst.CSTNode] = {}
        self.scope = Scope()
        self.line = first_line - 1
        self.last_id = 0

    def next_line(self) -> None:
        self.line += 1
        self.last_id = self.line * LINE_STEP

    def mark(self, node: cst.CSTNode) -> int:
        """A new id, which has this node's position."""
        self.last_id = new = self.last_id + 1
        self.nodes[new] = node
        return new

    def bind(self, node: cst.Name) -> str:
        name = identifier(node)
        self.scope.bound.add(name)
        return name


def identifier(node: cst.Name) -> str:
    name = node.value
    return sys.intern(name if name.isascii() else unicodedata.normalize("NFKC", name))


@functools.cache
def symbol(operator: type[cst.CSTNode]) -> str:
    """How an operator is written, as in "//" or "not in"."""
    return cst.Module(()).code_for_node(operator()).strip()


def expression(cx: Context, node: cst.CSTNode) -> ir.Expr:
    return _LOWER[type(node)](cx, node)


def optional(cx: Context, node: cst.CSTNode | None) -> ir.Expr | None:
    return None if node is None else _LOWER[type(node)](cx, node)


def parameters(cx: Context, node: cst.Parameters) -> tuple[ir.Param, ...]:
    lowered = [_parameter(cx, param, "positional") for param in (*node.posonly_params, *node.params)]
    if type(node.star_arg) is cst.Param:
        lowered.append(_parameter(cx, node.star_arg, "*"))
    lowered += [_parameter(cx, param, "keyword") for param in node.kwonly_params]
    if node.star_kwarg is not None:
        lowered.append(_parameter(cx, node.star_kwarg, "**"))
    return tuple(lowered)


def function(
    cx: Context,
    node_id: int,
    name: str,
    params: tuple[ir.Param, ...],
    returns: ir.Expr | None,
    decorators: tuple[ir.Expr, ...],
    lower_body: Callable[[], ir.Block],
) -> ir.FunctionDef:
    """Lower a function's body in a scope of its own."""
    outer, scope = cx.scope, Scope()
    cx.scope = scope
    body = lower_body()
    cx.scope = outer
    scope.bound.update([param.name for param in params])
    global_names, nonlocal_names = frozenset(scope.global_names), frozenset(scope.nonlocal_names)
    local_names = frozenset(scope.bound - global_names - nonlocal_names)
    return ir.FunctionDef(
        node_id, name, params, returns, body, decorators, local_names, global_names, nonlocal_names, scope.yields
    )


def argument(cx: Context, node: cst.Arg | cst.Index) -> ir.Expr:
    value = _LOWER[type(node.value)](cx, node.value)
    return ir.Starred(cx.mark(node), value) if node.star else value


def _parameter(cx: Context, node: cst.Param, kind: Literal["positional", "keyword", "*", "**"]) -> ir.Param:
    annotation = optional(cx, node.annotation and node.annotation.annotation)
    return ir.Param(cx.mark(node.name), identifier(node.name), kind, annotation, optional(cx, node.default))


def _name(cx: Context, node: cst.Name) -> ir.Expr:
    name = node.value
    if name in _KEYWORD_CONSTANTS:
        return _new(ir.Const, (cx.mark(node), _KEYWORD_CONSTANTS[name]))
    return _new(ir.Name, (cx.mark(node), sys.intern(name) if name.isascii() else identifier(node)))


def _attribute(cx: Context, node: cst.Attribute) -> ir.Expr:
    return _new(ir.Attribute, (cx.mark(node), _LOWER[type(node.value)](cx, node.value), identifier(node.attr)))


def _call(cx: Context, node: cst.Call) -> ir.Expr:
    node_id = cx.mark(node)
    func = _LOWER[type(node.func)](cx, node.func)
    args: list[ir.Expr] = []
    keywords: list[tuple[str | None, ir.Expr]] = []
    for arg in node.args:
        if arg.keyword is not None:
            keywords.append((identifier(arg.keyword), expression(cx, arg.value)))
        elif arg.star == "**":
            keywords.append((None, expression(cx, arg.value)))
        else:
            args.append(argument(cx, arg))
    return _new(ir.Call, (node_id, func, tuple(args), tuple(keywords)))


def _integer(cx: Context, node: cst.Integer) -> ir.Expr:
    try:
        value = int(node.value, 0)
    except ValueError:  # More digits than Python converts.
        return _opaque(cx, node)
    return _new(ir.Const, (cx.mark(node), value))


def _opaque(cx: Context, node: cst.CSTNode) -> ir.Expr:
    return ir.Opaque(cx.mark(node), ())


def _unescape(literal: str) -> str | None:
    try:
        return str(ast.literal_eval(_ESCAPE.sub(lambda found: found[1] or "\\\\", literal)))
    except (SyntaxError, ValueError):
        return None


def _string(cx: Context, node: cst.SimpleString) -> ir.Expr:
    prefix = node.prefix
    text = _unescape(node.value) if "\\" in node.value and prefix in ("", "u") else node.raw_value
    return _opaque(cx, node) if text is None or "b" in prefix else _new(ir.Const, (cx.mark(node), text))


def _concatenation(cx: Context, node: cst.ConcatenatedString) -> ir.Expr:
    node_id, left, right = cx.mark(node), expression(cx, node.left), expression(cx, node.right)
    if type(left) is ir.Const and type(right) is ir.Const:
        return ir.Const(node_id, f"{left.value}{right.value}")
    if ir.Opaque in (type(left), type(right)):
        return ir.Opaque(node_id, (left, right))
    parts = [part for piece in (left, right) for part in (piece.parts if type(piece) is ir.FString else (piece,))]
    return ir.FString(node_id, tuple(parts))


def _fields(cx: Context, parts: Sequence[Any]) -> tuple[ir.Expr, ...]:
    """The expressions in a template string or a format spec."""
    found: list[ir.Expr] = []
    for part in parts:
        if hasattr(part, "expression"):
            found += (expression(cx, part.expression), *_fields(cx, part.format_spec or ()))
    return tuple(found)


def _formatted(cx: Context, node: cst.FormattedString) -> ir.Expr:
    node_id = cx.mark(node)
    parts: list[ir.Expr] = []
    for part in node.parts:
        if type(part) is cst.FormattedStringText:
            text: str | None = part.value.replace("{{", "{").replace("}}", "}")
            if "\\" in part.value and "r" not in node.start.lower():
                text = _unescape(f"{node.end}{text} {node.end}")  # The space keeps a last quote from the closing ones.
                text = text and text[:-1]
            parts.append(_opaque(cx, node) if text is None else ir.Const(cx.mark(node), text))
        elif type(part) is cst.FormattedStringExpression:
            if part.format_spec or part.equal or part.conversion in ("r", "a"):
                parts.append(ir.Opaque(cx.mark(node), _fields(cx, [part])))
            else:
                parts.append(expression(cx, part.expression))
    return ir.FString(node_id, tuple(parts))


def _index(cx: Context, node: cst.BaseSlice) -> ir.Expr:
    if type(node) is cst.Slice:
        return ir.Slice(cx.mark(node), optional(cx, node.lower), optional(cx, node.upper), optional(cx, node.step))
    return argument(cx, cst.ensure_type(node, cst.Index))


def _subscript(cx: Context, node: cst.Subscript) -> ir.Expr:
    node_id = cx.mark(node)
    value = expression(cx, node.value)
    keys = [_index(cx, element.slice) for element in node.slice]
    if len(keys) == 1 and type(node.slice[0].comma) is not cst.Comma and type(keys[0]) is not ir.Starred:
        return ir.Subscript(node_id, value, keys[0])
    return ir.Subscript(node_id, value, ir.Display(cx.mark(node), "tuple", tuple(keys)))


def _binary(cx: Context, node: cst.BinaryOperation | cst.BooleanOperation) -> ir.Expr:
    kind = ir.BinOp if type(node) is cst.BinaryOperation else ir.BoolOp
    return kind(cx.mark(node), symbol(type(node.operator)), expression(cx, node.left), expression(cx, node.right))


def _unary(cx: Context, node: cst.UnaryOperation) -> ir.Expr:
    node_id, op, operand = cx.mark(node), symbol(type(node.operator)), expression(cx, node.expression)
    if op == "-" and type(operand) is ir.Const and isinstance(operand.value, int | float):
        return ir.Const(node_id, -operand.value)
    return ir.UnaryOp(node_id, op, operand)


def _comparison(cx: Context, node: cst.Comparison) -> ir.Expr:
    left = expression(cx, node.left)
    chain: ir.Expr | None = None
    for target in node.comparisons:
        if chain is not None:
            # A middle operand is evaluated once, so it is repeated only where that cannot be told.
            repeatable = type(left) in (ir.Name, ir.Const)
            left = left._replace(id=cx.mark(cx.nodes[left.id])) if repeatable else _opaque(cx, cx.nodes[left.id])
        right = expression(cx, target.comparator)
        link = ir.Compare(cx.mark(node), symbol(type(target.operator)), left, right)
        chain = link if chain is None else ir.BoolOp(cx.mark(node), "and", chain, link)
        left = right
    assert chain is not None
    return chain


def _conditional(cx: Context, node: cst.IfExp) -> ir.Expr:
    return ir.IfExp(cx.mark(node), expression(cx, node.test), expression(cx, node.body), expression(cx, node.orelse))


def _display(kind: Literal["list", "tuple", "set"]) -> Callable[[Context, cst.List], ir.Expr]:
    return lambda cx, node: ir.Display(cx.mark(node), kind, tuple([expression(cx, item) for item in node.elements]))


def _dict(cx: Context, node: cst.Dict) -> ir.Expr:
    items = [
        (expression(cx, item.key) if type(item) is cst.DictElement else None, expression(cx, item.value))
        for item in node.elements
    ]
    return ir.DictDisplay(cx.mark(node), tuple(items))


def _clauses(cx: Context, node: cst.CompFor | None) -> tuple[ir.Clause, ...]:
    clauses = []
    while node is not None:
        target, iterable = expression(cx, node.target), expression(cx, node.iter)
        clauses.append(ir.Clause(target, iterable, tuple([expression(cx, test.test) for test in node.ifs])))
        node = node.inner_for_in
    return tuple(clauses)


def _comprehension(kind: Literal["list", "set", "generator"]) -> Callable[[Context, cst.ListComp], ir.Expr]:
    return lambda cx, node: ir.Comprehension(
        cx.mark(node), kind, None, expression(cx, node.elt), _clauses(cx, node.for_in)
    )


def _dict_comprehension(cx: Context, node: cst.DictComp) -> ir.Expr:
    key, value = expression(cx, node.key), expression(cx, node.value)
    return ir.Comprehension(cx.mark(node), "dict", key, value, _clauses(cx, node.for_in))


def _unpacking_dict_comprehension(cx: Context, node: cst.StarredDictComp) -> ir.Expr:
    value = ir.Opaque(cx.mark(node), (expression(cx, node.value),))
    return ir.Comprehension(cx.mark(node), "dict", _opaque(cx, node), value, _clauses(cx, node.for_in))


def _walrus(cx: Context, node: cst.NamedExpr) -> ir.Expr:
    assert type(node.target) is cst.Name
    return ir.NamedExpr(cx.mark(node), cx.bind(node.target), expression(cx, node.value))


def _yield(cx: Context, node: cst.Yield) -> ir.Expr:
    cx.scope.yields = True
    if type(node.value) is cst.From:
        return ir.Yield(cx.mark(node), expression(cx, node.value.item), True)
    return ir.Yield(cx.mark(node), optional(cx, node.value), False)


def _lambda(cx: Context, node: cst.Lambda) -> ir.Expr:
    def body() -> ir.Block:
        return (ir.Return(cx.mark(node.body), expression(cx, node.body)),)

    return ir.Lambda(
        cx.mark(node), function(cx, cx.mark(node), "<lambda>", parameters(cx, node.params), None, (), body)
    )


_LOWER: dict[type, Callable[[Context, Any], ir.Expr]] = {
    cst.Name: _name,
    cst.Attribute: _attribute,
    cst.Call: _call,
    cst.Integer: _integer,
    cst.Float: lambda cx, node: ir.Const(cx.mark(node), float(node.value)),
    cst.Imaginary: _opaque,
    cst.Ellipsis: lambda cx, node: ir.Const(cx.mark(node), ...),
    cst.SimpleString: _string,
    cst.ConcatenatedString: _concatenation,
    cst.FormattedString: _formatted,
    cst.TemplatedString: lambda cx, node: ir.Opaque(cx.mark(node), _fields(cx, node.parts)),
    cst.Subscript: _subscript,
    cst.BinaryOperation: _binary,
    cst.BooleanOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.List: _display("list"),
    cst.Tuple: _display("tuple"),
    cst.Set: _display("set"),
    cst.Element: lambda cx, node: _LOWER[type(node.value)](cx, node.value),
    cst.StarredElement: lambda cx, node: ir.Starred(cx.mark(node), expression(cx, node.value)),
    cst.Dict: _dict,
    cst.ListComp: _comprehension("list"),
    cst.SetComp: _comprehension("set"),
    cst.GeneratorExp: _comprehension("generator"),
    cst.DictComp: _dict_comprehension,
    cst.StarredDictComp: _unpacking_dict_comprehension,
    cst.NamedExpr: _walrus,
    cst.Yield: _yield,
    cst.Await: lambda cx, node: expression(cx, node.expression),
    cst.Lambda: _lambda,
}
