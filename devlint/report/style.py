"""What the formats share: paths and colour."""

from __future__ import annotations

import os
from typing import NamedTuple

import click

from devlint.knowledge import catalog
from devlint.report.finding import Finding, Place
from devlint.text import harmless

SEVERITY_COLORS = {"error": "red", "warning": "yellow"}


class Style(NamedTuple):
    color: bool = False
    unsafe_fixes: bool = False
    named: frozenset[str] | None = None  # The files of the run, which are the only ones that `--fix` edits.
    unchecked: tuple[str, ...] = ()  # A warning for each place that the run passed over.
    is_complete: bool = True  # False after an internal error.

    def paint(self, text: str, color: str | None = None) -> str:
        return click.style(text, fg=color, bold=True) if self.color and text else text

    def would_fix(self, finding: Finding) -> bool:
        fix = finding.fix
        return fix is not None and (self.named is None or fix.path in self.named) and (fix.safe or self.unsafe_fixes)


def relative(path: str) -> str:
    """Relative to the working directory if it is within it, and with forward slashes."""
    return path.removeprefix(os.path.join(os.getcwd(), "")).replace(os.sep, "/")


def shown(path: str) -> str:
    """For the start of a line, where "::" would open a workflow command."""
    name = harmless(relative(path))
    return "./" + name if name.lstrip().startswith("::") else name


def where(place: Place) -> str:
    return f"{shown(place.path)}:{f'cell {place.cell}:' if place.cell else ''}{place.row}:{place.column}"


def rule_name(code: str) -> str:
    return catalog.rules()[code].name


def explanation(finding: Finding) -> list[str]:
    """The related places and the help as plain lines, for formats that have only one message."""
    lines = [f"{where(related.place)}: {harmless(related.message)}" for related in finding.related]
    return [*lines, f"help: {harmless(finding.help)}"] if finding.help else lines
