"""The node that a hint points at, and the ways to edit the text around it."""

from __future__ import annotations

import re
import weakref

import libcst as cst

from devlint.report.finding import Edit, Fix
from devlint.static import ir
from devlint.static.diagnostic import FixHint
from devlint.static.fixes import kinds
from devlint.static.fixes.nodes import walk
from devlint.static.fixes.outline import Outline
from devlint.static.fixes.proof import Proof
from devlint.static.source.positions import Locator

Replacement = tuple[int, int, str]  # A start, an end, and the new text between them.

# One for all the fixes in a file, or a long file with many findings would take quadratic time.
_outlines: weakref.WeakKeyDictionary[Locator, tuple[Outline, set[str]]] = weakref.WeakKeyDictionary()


class Target:
    def __init__(self, hint: FixHint, locator: Locator, module: ir.Module) -> None:
        self.hint, self.source = hint, locator.source
        if locator not in _outlines or _outlines[locator][0].module is not module:
            _outlines[locator] = Outline(module), self._words_in_magics()
        self.outline, self._in_magics = _outlines[locator]
        self.proof = Proof(self.outline)
        self.line = locator.line(hint.site.node)
        self.written = self.line.node(hint.site.node)
        self.node = self.outline.by_id.get(hint.site.node)

    def text(self, node: cst.BaseExpression) -> str:
        start, end = self.line.outer_span(node)
        return self.source.text[start:end]

    def quoted(self, value: str) -> str:
        """A string literal, in the quotes that this line, or else this file, mostly uses."""
        line = self.source.text[self.line.start : self.line.end]
        sample = line if "'" in line or '"' in line else self.source.text[:100_000].replace('"""', "")
        quote = "'" if sample.count("'") > sample.count('"') else '"'
        return quote + value + quote

    def fix(self, message: str, *replacements: Replacement, safe: bool = False) -> Fix | None:
        if self._would_spoil_f_string(replacements) or self._is_named_in_other_cells():
            return None
        if self.proof.variables & self._in_magics:
            return None  # A magic may do anything with it.
        edits = (Edit(self.source.place(start, end), text) for start, end, text in sorted(replacements))
        return Fix(message, safe and not self._may_be_caught(), tuple(edits), tuple(sorted(self.proof.private)))

    def is_under_cell_magic(self) -> bool:
        first, row = self.source.cell(self.line.start).first_row, self.source.row(self.line.start)
        return any(self.source.is_masked(at) and "%%" in self.source.written_lines[at] for at in range(first, row))

    def with_suffix(self, suffix: str, *, safe: bool = False) -> Fix | None:
        node, message = self.written, f"add `{suffix}`"
        if not isinstance(node, cst.BaseExpression) or isinstance(self.line.parent(node), cst.Await):
            return None
        start, end = self.line.outer_span(node)
        if node.lpar or isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript):
            return self.fix(message, (end, end, suffix), safe=safe)
        return self.fix(message, (start, start, "("), (end, end, ")" + suffix), safe=safe)

    def with_keyword(self, keyword: str, value: str, position: int | None = None, *, safe: bool = False) -> Fix | None:
        """An argument that is there already is replaced only if it is None."""
        call, line, source = self.written, self.line, self.source
        if not isinstance(call, cst.Call) or not call.args:
            return None
        argument = f"{keyword}={value}"
        message = f"add `{argument}`"
        for at, arg in enumerate(call.args):
            if arg.keyword.value == keyword if arg.keyword else at == position:
                is_none = isinstance(arg.value, cst.Name) and arg.value.value == "None"
                return self.fix(message, (*line.outer_span(arg.value), value), safe=safe) if is_none else None
        last = call.args[-1]
        if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
            return None
        start, end = line.span(last)[0], line.outer_span(last.value)[1]
        indent = source.text[source.row_starts[source.row(start)] : start]
        closing_row = source.row_starts[source.row(line.span(call)[1] - 1)]
        has_own_row = "," in source.scan.code[end:closing_row] and not indent.strip()
        if has_own_row and not source.is_masked(source.row(start)):
            return self.fix(message, (closing_row, closing_row, f"{indent}{argument},\n"), safe=safe)
        return self.fix(message, (end, end, f", {argument}"), safe=safe)

    def _words_in_magics(self) -> set[str]:
        """Those that the analysis did not read."""
        found: set[str] = set()
        for code, written in zip(self.source.text.split("\n"), self.source.written_lines, strict=True):
            if code != written:
                found |= set(re.findall(r"\w+", written)) - set(re.findall(r"\w+", code))
        return found

    def _is_named_in_other_cells(self) -> bool:
        """A file that a notebook writes and the rest of the notebook may use each other, as two files do."""
        row, lines = self.source.row(self.line.start), self.source.written_lines
        files = [part.rows for part in self.source.parts if part.name.endswith(".py")]
        own = next((rows for rows in files if row in rows), None)
        others = set().union(*files) if own is None else set(range(len(lines))) - own
        named = {word for at in others for word in re.findall(r"\w+", lines[at])}
        return any(name.removeprefix(".") in named for name in self.proof.private)

    def _may_be_caught(self) -> bool:
        """A program that catches the failure works already, and would take another path without it."""
        outline = self.outline
        catching = [one for one in outline.by_type[ir.Try] if one.handlers]
        for statement in outline.by_type[ir.With]:
            if any(kinds.torch_name(self.proof, item, "contextlib") == "suppress" for item, _ in statement.items):
                catching.append(statement)
        tried = [node for statement in catching for node in walk(*statement.body)]
        runs_own_code = any(isinstance(node, ir.Call) and not outline.meaning(node.func) for node in tried)
        is_in_function = isinstance(outline.scope(self.node), ir.FunctionDef)
        return (is_in_function and runs_own_code) or any(node is self.node for node in tried)

    def _would_spoil_f_string(self, replacements: tuple[Replacement, ...]) -> bool:
        """`f"{x=}"` prints its own source. Before Python 3.12, quotes and line ends cannot be used freely in one."""
        if not any(isinstance(node, ir.FString) for node in self.outline.around(self.node)):
            return False
        is_echoed = re.search(r"=\s*[!:}]", self.source.text[self.line.start : self.line.end]) is not None
        return is_echoed or any(re.search("['\"\n]", new) for *_, new in replacements)
