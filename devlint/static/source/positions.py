"""From an IR node's id to its libcst node and its position, by parsing only the logical line that holds it."""

from __future__ import annotations

import functools
import itertools
import re

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from devlint.static.source import numbering
from devlint.static.source.file import Source
from devlint.static.source.lower import nodes_by_id
from devlint.static.source.scan import Span

_FIRST_WORD = re.compile(r"@|\w*")
# What must stand around a clause for it to parse alone. No opening takes more than one logical line.
_BEFORE = {"elif": "if _: pass\n", "else": "if _: pass\n", "except": "try: pass\n", "finally": "try: pass\n"}
_AFTER = {"@": "\ndef _(): pass", "try": "\nfinally: pass"}
_COMPOUND = (cst.If, cst.While, cst.For, cst.With, cst.Try, cst.TryStar, cst.MatchCase)


class Line:
    """One logical line of a file, parsed on its own. Offsets are those of the whole file."""

    def __init__(self, source: Source, number: int) -> None:
        self.start, self.end = source.scan.lines[number]
        before, after = _surroundings(source, number)
        text = before + source.text[self.start : self.end] + after + "\n"
        self.tree = cst.parse_module(text)
        self._nodes = nodes_by_id(self.tree, number - 1 if before else number)
        self._ranges = MetadataWrapper(self.tree, unsafe_skip_copy=True).resolve(PositionProvider)
        lengths = (len(row) + 1 for row in text.split("\n"))
        self._row_starts = list(itertools.accumulate(lengths, initial=self.start - len(before)))
        self._text = source.text

    def node(self, node_id: int) -> cst.CSTNode:
        return self._nodes[node_id]

    def span(self, node: cst.CSTNode) -> Span:
        """Without the node's own parentheses. Of a compound statement, only the header."""
        found = self._ranges[node]
        start = self._row_starts[found.start.line - 1] + found.start.column
        end = min(self._row_starts[found.end.line - 1] + found.end.column, self.end)
        if isinstance(node, _COMPOUND):
            end = start + len(self._text[start : min(self.span(node.body.body[0])[0], end)].rstrip())
        return start, end

    def outer_span(self, node: cst.BaseExpression) -> Span:
        """With the node's parentheses."""
        return (self.span(node.lpar[0])[0], self.span(node.rpar[-1])[1]) if node.lpar else self.span(node)

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._parents[node]

    @functools.cached_property
    def _parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        return {child: node for node in self._ranges for child in node.children}


class Locator:
    """Finds the nodes of one file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._line = functools.cache(functools.partial(Line, source))

    def line(self, node_id: int) -> Line:
        return self._line(numbering.logical_line(node_id))

    def span(self, node_id: int) -> Span:
        line = self.line(node_id)
        return line.span(line.node(node_id))


def indentation(source: Source, number: int) -> str:
    start = source.scan.lines[number][0]
    return source.text[source.text.rfind("\n", 0, start) + 1 : start].rpartition("\f")[2]


def _first_word(source: Source, number: int) -> str:
    found = _FIRST_WORD.match(source.scan.code, source.scan.lines[number][0])
    return found[0] if found else ""


def _surroundings(source: Source, number: int) -> tuple[str, str]:
    word = _first_word(source, number)
    is_header = source.scan.code[source.scan.lines[number][1] - 1] == ":"
    if word == "match" and is_header:
        return "", "\n case _: pass"
    before = "match _:\n " if word == "case" and _is_in_match(source, number) else _BEFORE.get(word, "")
    return before, (" pass" if is_header else "") + _AFTER.get(word, "")


def _is_in_match(source: Source, number: int) -> bool:
    """`case` is also a name, and `case [x]: f()` could be an annotation."""
    width = len(indentation(source, number))
    header = next((above for above in reversed(range(number)) if len(indentation(source, above)) < width), None)
    return header is not None and _first_word(source, header) == "match"
