"""Limits on what reaches libcst, whose native parser overflows the stack, and so kills the process, on deep trees."""

from __future__ import annotations

import re

from devlint.static.source.file import Source, Unreadable

MAX_FILE_BYTES = 10_000_000  # Of code: a notebook's outputs do not count.
MAX_BRACKETS = 200  # As in CPython.
MAX_INDENTS = 100  # As in CPython.
MAX_BRANCHES = 2_000  # `elif` and `case` clauses, counting those of the enclosing statements.
MAX_OPERATORS = 3_000  # Operators, calls, subscripts and attributes applied one upon another.

_HELP = "split it up, or leave the file out with `extend-exclude`"
# Each of these can add a level to the tree. A decimal point is counted too, which does no harm.
_LEVEL = re.compile(
    r"[(),;]|\$+|\*\*|//|<<|>>|[-+*/%@&|^~.<>]|[=!]=|\b(?:and|or|not|in|is|if|for|lambda|await|yield)\b"
)
_WIDE_INDENT = re.compile(rf"\n[ \t\f]{{{MAX_INDENTS},}}\S")  # Each level takes at least one more character.
_BRANCH = re.compile(r"(?:elif|case)\b")


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"the file has more than {MAX_FILE_BYTES // 10**6} MB of code", help=_HELP)


def check_depth(source: Source) -> None:
    code = source.scan.code
    for start, end in source.scan.lines:
        if end - start > MAX_BRACKETS and (end - start > MAX_OPERATORS or code.count("(", start, end) > MAX_BRACKETS):
            _check_expression(source, start, end)
    if code.count("elif") + code.count("case") > MAX_BRANCHES or _WIDE_INDENT.search(code):
        _check_blocks(source)


def _refuse(source: Source, offset: int, cause: str) -> Unreadable:
    return Unreadable(f"too deeply nested to parse: {cause}", source.place(offset, offset + 1), _HELP)


def _check_expression(source: Source, start: int, end: int) -> None:
    """Bound the height of a logical line's tree from above."""
    # Within one pair of brackets: the operators since the last comma, those that reach past commas, the tallest
    # bracket since the last comma, and the tallest item so far.
    chain = lasting = inner = tallest = 0
    outer: list[tuple[int, int, int, int]] = []
    for found in _LEVEL.finditer(source.scan.code, start, end):
        token = found[0]
        if token == "(":
            outer.append((chain + 1, lasting, inner, tallest))
            chain = lasting = inner = tallest = 0
            if len(outer) > MAX_BRACKETS:
                raise _refuse(source, found.start(), f"more than {MAX_BRACKETS} levels of brackets")
        elif token == ")" and outer:
            height = max(tallest, chain + inner) + lasting
            chain, lasting, inner, tallest = outer.pop()
            inner = max(inner, height)
        elif token in ",;":
            chain, inner, tallest = 0, 0, max(tallest, chain + inner)
        elif token in ("lambda", "for"):
            lasting += 1
        else:
            chain += 1
        if chain + lasting + inner > MAX_OPERATORS:
            raise _refuse(source, found.start(), f"more than {MAX_OPERATORS:,} operations in one chain")


def _check_blocks(source: Source) -> None:
    code = source.scan.code
    blocks = [(0, 0)]  # For each open block: its indentation, and the branches above it and so far within it.
    for start, _ in source.scan.lines:
        indent = len(code[code.rfind("\n", 0, start) + 1 : start].rpartition("\f")[2].expandtabs())
        while indent < blocks[-1][0]:
            blocks.pop()
        if indent > blocks[-1][0]:
            blocks.append((indent, blocks[-1][1]))
            if len(blocks) > MAX_INDENTS + 1:
                raise _refuse(source, start, f"more than {MAX_INDENTS} levels of indentation")
        if _BRANCH.match(code, start):
            blocks[-1] = (indent, blocks[-1][1] + 1)
            if blocks[-1][1] > MAX_BRANCHES:
                raise _refuse(source, start, f"more than {MAX_BRANCHES:,} branches in one statement")
        elif not code.startswith("else", start):
            blocks[-1] = (indent, blocks[-2][1] if len(blocks) > 1 else 0)
