"""The node that a hint points at, with what a fixer needs to know about its surroundings."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import libcst as cst

from devlint.report.finding import Edit, Fix
from devlint.static import ir
from devlint.static.diagnostic import FixHint
from devlint.static.fixes.structure import Step, path_to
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

    @property
    def earlier(self) -> tuple[ir.Block, ...]:
        """What comes before the node's statement in its function, less the branches that it is not in."""
        return tuple(step.block[: step.at] for step in self._steps_in_function)

    @property
    def later(self) -> tuple[ir.Block, ...]:
        return tuple(step.block[step.at + 1 :] for step in self._steps_in_function)

    def method_of(self, name: str) -> tuple[ir.ClassDef, ir.FunctionDef] | None:
        """The class and the method around the node, if this name is the method's `self`."""
        match self.scopes[-2:]:
            case [ir.ClassDef() as owner, ir.FunctionDef() as method] if (
                method.params[:1] and method.params[0].name == name
            ):
                return owner, method
        return None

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

    @property
    def _steps_in_function(self) -> list[Step]:
        depths = (depth for depth, step in enumerate(self.path, 1) if isinstance(step.statement, ir.FunctionDef))
        return self.path[max(depths, default=0) :]

    def _is_in_f_string(self) -> bool:
        node = self.node
        while not isinstance(node, cst.FormattedString | cst.Module):
            node = self.line.parent(node)
        return isinstance(node, cst.FormattedString)


def is_plain_reference(node: cst.BaseExpression) -> bool:
    """A name, an attribute or an item, which can be assigned to, and read twice without effect."""
    if isinstance(node, cst.Attribute):
        return is_plain_reference(node.value)
    if isinstance(node, cst.Subscript) and len(node.slice) == 1 and isinstance(index := node.slice[0].slice, cst.Index):
        is_literal = isinstance(index.value, cst.SimpleString | cst.Integer)
        return (is_literal or is_plain_reference(index.value)) and is_plain_reference(node.value)
    return isinstance(node, cst.Name)
