"""The node that a hint points at, with what a fixer needs to know about its surroundings."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import libcst as cst

from devlint.report.finding import Edit, Fix
from devlint.static import ir
from devlint.static.diagnostic import FixHint
from devlint.static.fixes.structure import path_to
from devlint.static.source.positions import Locator

Replacement = tuple[int, int, str]  # A start, an end, and the new text between them.
T = TypeVar("T")

_answers: weakref.WeakKeyDictionary[Locator, dict[Any, Any]] = weakref.WeakKeyDictionary()


class Target:
    def __init__(self, hint: FixHint, locator: Locator, module: ir.Module) -> None:
        self.hint, self.locator, self.module = hint, locator, module
        self.source = locator.source
        self.line = locator.line(hint.site.node)
        self.node = self.line.node(hint.site.node)
        self.path = path_to(module.body, hint.site.node)

    @property
    def scopes(self) -> list[ir.FunctionDef | ir.ClassDef]:
        """The definitions around the node, outermost first."""
        around = (step.statement for step in self.path[:-1])
        return [statement for statement in around if isinstance(statement, ir.FunctionDef | ir.ClassDef)]

    def about_file(self, question: Callable[[ir.Module], T]) -> T:
        """Asked once for all the fixes in a file, or a long file with many findings would take quadratic time."""
        answers = _answers.setdefault(self.locator, {})
        if question not in answers:
            answers[question] = question(self.module)
        return cast(T, answers[question])

    def text(self, node: cst.BaseExpression) -> str:
        start, end = self.line.outer_span(node)
        return self.source.text[start:end]

    def quoted(self, value: str) -> str:
        """A string literal, in the quotes that this line, or else this file, mostly uses."""
        line = self.source.text[self.line.start : self.line.end]
        sample = line if "'" in line or '"' in line else self.source.text[:100_000].replace('"""', "")
        quote = "'" if sample.count("'") > sample.count('"') else '"'
        return quote + value + quote

    def fix(self, message: str, *replacements: Replacement) -> Fix | None:
        if any("'" in text or '"' in text or "\n" in text for _, _, text in replacements) and self._is_in_f_string():
            return None  # Before Python 3.12, those cannot be used freely there.
        edits = (Edit(self.source.place(start, end), text) for start, end, text in sorted(replacements))
        return Fix(message, self.hint.safe, tuple(edits))

    def _is_in_f_string(self) -> bool:
        node = self.node
        while not isinstance(node, cst.FormattedString | cst.Module):
            node = self.line.parent(node)
        return isinstance(node, cst.FormattedString)
