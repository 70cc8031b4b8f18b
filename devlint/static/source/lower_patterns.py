"""Lowering of the patterns in a `match` statement to tests and assignments."""

from __future__ import annotations

import functools

import libcst as cst

from devlint.static import ir
from devlint.static.source.lower_expressions import Context, expression

SUBJECT = "<match>"  # The variable that holds what is matched. No program can spell it.


def pattern_test(cx: Context, node: cst.CSTNode) -> ir.Expr | None:
    """The condition on which the subject matches, or None if it always does."""
    if type(node) is cst.MatchAs:
        return pattern_test(cx, node.pattern) if node.pattern else None
    subject = ir.Name(cx.mark(node), SUBJECT)
    if type(node) is cst.MatchValue:
        return ir.Compare(cx.mark(node), "==", subject, expression(cx, node.value))
    if type(node) is cst.MatchSingleton:
        return ir.Compare(cx.mark(node), "is", subject, expression(cx, node.value))
    if type(node) is cst.MatchOr:
        tests = [pattern_test(cx, option.pattern) or ir.Const(cx.mark(node), True) for option in node.patterns]
        return functools.reduce(lambda left, right: ir.BoolOp(cx.mark(node), "or", left, right), tests)
    unknown = ir.Opaque(cx.mark(node), ())
    if type(node) is cst.MatchClass:
        test = ir.Call(cx.mark(node), ir.Name(cx.mark(node), "isinstance"), (subject, expression(cx, node.cls)), ())
        return ir.BoolOp(cx.mark(node), "and", test, unknown) if node.patterns or node.kwds else test
    return unknown


def captures(cx: Context, node: cst.CSTNode, whole: bool = True) -> list[ir.Stmt]:
    """An assignment for each name that the pattern binds. Only a capture of the whole subject has a known value."""
    name = node.rest if type(node) is cst.MatchMapping else getattr(node, "name", None)
    found: list[ir.Stmt] = []
    if type(name) is cst.Name:
        known = whole and type(node) is cst.MatchAs
        value = ir.Name(cx.mark(name), SUBJECT) if known else ir.Opaque(cx.mark(name), ())
        found.append(ir.Assign(cx.mark(name), (ir.Name(cx.mark(name), cx.bind(name)),), value))
    for child in node.children:
        if type(child).__name__.startswith("Match"):
            found += captures(cx, child, whole and type(node) is cst.MatchAs)
    return found
