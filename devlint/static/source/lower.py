"""Lowering of libcst's tree to the IR.

Every logical line must call `next_line` once, in source order, and take all its ids before the next line begins: that
is what lets `positions` find a node from its id.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable
from typing import Any

import libcst as cst

from devlint.static import ir
from devlint.static.source.file import TIMED
from devlint.static.source.lower_expressions import (
    Context,
    Scope,
    argument,
    expression,
    function,
    identifier,
    optional,
    parameters,
    symbol,
)
from devlint.static.source.lower_patterns import SUBJECT, captures, pattern_test
from devlint.static.source.numbering import LINE_STEP


def lower(tree: cst.Module, cell_lines: tuple[int, ...] = ()) -> ir.Module:
    """`cell_lines` has the first logical line of each cell of a notebook."""
    starts = tuple(line * LINE_STEP for line in cell_lines)
    cell = functools.partial(bisect.bisect, starts)
    body: list[ir.Stmt] = []
    for statement in _block(Context(0), tree):
        last = body[-1] if starts and body else None
        if type(last) is ir.ClassDef and last.name == TIMED and cell(last.id) == cell(statement.id):
            body[-1] = last._replace(body=(*last.body, statement))
        else:
            body.append(statement)
    return ir.Module(tuple(body), starts)


def nodes_by_id(tree: cst.Module, first_line: int = 0) -> dict[int, cst.CSTNode]:
    """For each id in the IR, the libcst node that gives it a position. The tree starts at this logical line."""
    cx = Context(first_line)
    _block(cx, tree)
    return cx.nodes


def _block(cx: Context, node: cst.Module | cst.BaseSuite | cst.SimpleStatementLine) -> ir.Block:
    out: list[ir.Stmt] = []
    for statement in node.body:
        if type(statement) is cst.SimpleStatementLine:
            cx.next_line()
            out += _block(cx, statement)
        elif type(statement) is cst.Match:
            out += _match(cx, statement)
        elif lowered := _LOWER[type(statement)](cx, statement):
            out.append(lowered)
    return tuple(out)


def _clause(cx: Context, node: cst.Else | cst.Finally | None) -> ir.Block:
    if node is None:
        return ()
    cx.next_line()
    return _block(cx, node.body)


def _target(cx: Context, node: cst.CSTNode) -> ir.Expr:
    target = expression(cx, node)
    _bind(cx, target)
    return target


def _bind(cx: Context, target: ir.Expr) -> None:
    if type(target) is ir.Name:
        cx.scope.bound.add(target.name)
    elif type(target) is ir.Starred:
        _bind(cx, target.value)
    elif type(target) is ir.Display:
        for item in target.items:
            _bind(cx, item)


def _expression(cx: Context, node: cst.Expr) -> ir.Stmt | None:
    return None if type(node.value) is cst.SimpleString else ir.ExprStmt(cx.mark(node), expression(cx, node.value))


def _assign(cx: Context, node: cst.Assign) -> ir.Stmt:
    targets = tuple([_target(cx, target.target) for target in node.targets])
    return ir.Assign(cx.mark(node), targets, expression(cx, node.value))


def _annotated(cx: Context, node: cst.AnnAssign) -> ir.Stmt:
    target, annotation = _target(cx, node.target), expression(cx, node.annotation.annotation)
    return ir.AnnAssign(cx.mark(node), target, annotation, optional(cx, node.value))


def _augmented(cx: Context, node: cst.AugAssign) -> ir.Stmt:
    op = symbol(type(node.operator)).removesuffix("=")
    return ir.AugAssign(cx.mark(node), op, _target(cx, node.target), expression(cx, node.value))


def _delete(cx: Context, node: cst.Del) -> ir.Stmt:
    target = _target(cx, node.target)
    return ir.Delete(cx.mark(node), target.items if type(target) is ir.Display else (target,))


def _dotted(node: cst.BaseExpression) -> str:
    if type(node) is cst.Attribute:
        return f"{_dotted(node.value)}.{identifier(node.attr)}"
    assert type(node) is cst.Name
    return identifier(node)


def _alias(cx: Context, node: cst.ImportAlias) -> tuple[str, str | None]:
    name, alias = _dotted(node.name), _dotted(node.asname.name) if node.asname else None
    cx.scope.bound.add(alias or name.partition(".")[0])
    return name, alias


def _import(cx: Context, node: cst.Import) -> ir.Stmt:
    return ir.Import(cx.mark(node), tuple([_alias(cx, alias) for alias in node.names]))


def _import_from(cx: Context, node: cst.ImportFrom) -> ir.Stmt:
    names = [("*", None)] if isinstance(node.names, cst.ImportStar) else [_alias(cx, alias) for alias in node.names]
    module = _dotted(node.module) if node.module else ""
    return ir.ImportFrom(cx.mark(node), module, len(node.relative), tuple(names))


def _global(cx: Context, node: cst.Global) -> None:
    cx.scope.global_names.update(identifier(item.name) for item in node.names)


def _nonlocal(cx: Context, node: cst.Nonlocal) -> None:
    cx.scope.nonlocal_names.update(identifier(item.name) for item in node.names)


def _if(cx: Context, node: cst.If) -> ir.Stmt:
    cx.next_line()
    node_id, test, body = cx.mark(node), expression(cx, node.test), _block(cx, node.body)
    orelse = (_if(cx, node.orelse),) if isinstance(node.orelse, cst.If) else _clause(cx, node.orelse)
    return ir.If(node_id, test, body, orelse)


def _while(cx: Context, node: cst.While) -> ir.Stmt:
    cx.next_line()
    return ir.While(cx.mark(node), expression(cx, node.test), _block(cx, node.body), _clause(cx, node.orelse))


def _for(cx: Context, node: cst.For) -> ir.Stmt:
    cx.next_line()
    node_id, target, iterable = cx.mark(node), _target(cx, node.target), expression(cx, node.iter)
    return ir.For(node_id, target, iterable, _block(cx, node.body), _clause(cx, node.orelse))


def _with(cx: Context, node: cst.With) -> ir.Stmt:
    cx.next_line()
    items = [(expression(cx, item.item), _target(cx, item.asname.name) if item.asname else None) for item in node.items]
    return ir.With(cx.mark(node), tuple(items), _block(cx, node.body))


def _handler(cx: Context, node: cst.ExceptHandler | cst.ExceptStarHandler) -> ir.Handler:
    cx.next_line()
    name = cx.bind(cst.ensure_type(node.name.name, cst.Name)) if node.name else None
    return ir.Handler(optional(cx, node.type), name, _block(cx, node.body))


def _try(cx: Context, node: cst.Try | cst.TryStar) -> ir.Stmt:
    cx.next_line()
    node_id, body = cx.mark(node), _block(cx, node.body)
    handlers = tuple([_handler(cx, handler) for handler in node.handlers])
    return ir.Try(node_id, body, handlers, _clause(cx, node.orelse), _clause(cx, node.finalbody))


def _match(cx: Context, node: cst.Match) -> ir.Block:
    cx.next_line()
    cx.scope.bound.add(SUBJECT)
    subject = ir.Assign(cx.mark(node), (ir.Name(cx.mark(node.subject), SUBJECT),), expression(cx, node.subject))
    return (subject, *_cases(cx, node, 0))


def _cases(cx: Context, node: cst.Match, index: int) -> ir.Block:
    if index == len(node.cases):
        return ()
    cx.next_line()
    case = node.cases[index]
    node_id, test, bindings = cx.mark(case), pattern_test(cx, case.pattern), captures(cx, case.pattern)
    if case.guard is not None:
        guard = expression(cx, case.guard)
        test = guard if test is None else ir.BoolOp(cx.mark(case.guard), "and", test, guard)
    body, rest = _block(cx, case.body), _cases(cx, node, index + 1)
    if test is None:
        return (*bindings, *body)
    if case.guard is not None:  # The guard may read what the pattern binds.
        return (*bindings, ir.If(node_id, test, body, rest))
    return (ir.If(node_id, test, (*bindings, *body), rest),)


def _decorators(cx: Context, node: cst.FunctionDef | cst.ClassDef) -> tuple[ir.Expr, ...]:
    """Lower the decorators' lines, and begin the line of the definition."""
    found = []
    for decorator in node.decorators:
        cx.next_line()
        found.append(expression(cx, decorator.decorator))
    cx.next_line()
    return tuple(found)


def _function(cx: Context, node: cst.FunctionDef) -> ir.Stmt:
    decorators = _decorators(cx, node)
    node_id, params = cx.mark(node.name), parameters(cx, node.params)
    returns = optional(cx, node.returns and node.returns.annotation)
    return function(cx, node_id, cx.bind(node.name), params, returns, decorators, lambda: _block(cx, node.body))


def _class(cx: Context, node: cst.ClassDef) -> ir.Stmt:
    decorators = _decorators(cx, node)
    node_id, bases = cx.mark(node.name), tuple([argument(cx, base) for base in node.bases if base.star != "**"])
    outer, cx.scope = cx.scope, Scope()
    body = _block(cx, node.body)
    cx.scope = outer
    return ir.ClassDef(node_id, cx.bind(node.name), bases, body, decorators)


_LOWER: dict[type, Callable[[Context, Any], ir.Stmt | None]] = {
    cst.Expr: _expression,
    cst.Assign: _assign,
    cst.AnnAssign: _annotated,
    cst.AugAssign: _augmented,
    cst.Return: lambda cx, node: ir.Return(cx.mark(node), optional(cx, node.value)),
    cst.Raise: lambda cx, node: ir.Raise(cx.mark(node), optional(cx, node.exc)),
    cst.Assert: lambda cx, node: ir.Assert(cx.mark(node), expression(cx, node.test)),
    cst.Break: lambda cx, node: ir.Break(cx.mark(node)),
    cst.Continue: lambda cx, node: ir.Continue(cx.mark(node)),
    cst.Pass: lambda cx, node: None,
    cst.TypeAlias: lambda cx, node: None,
    cst.Del: _delete,
    cst.Import: _import,
    cst.LazyImport: _import,
    cst.ImportFrom: _import_from,
    cst.LazyImportFrom: _import_from,
    cst.Global: _global,
    cst.Nonlocal: _nonlocal,
    cst.If: _if,
    cst.While: _while,
    cst.For: _for,
    cst.With: _with,
    cst.Try: _try,
    cst.TryStar: _try,
    cst.FunctionDef: _function,
    cst.ClassDef: _class,
}
