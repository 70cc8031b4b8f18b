"""What the formats share: paths, colour, and text made harmless."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

import click

from devlint import catalog
from devlint.report.finding import Finding, Fix, Place

# Control characters, the marks that reorder text, bytes that a file name's encoding does not explain, and the old form
# of a GitHub workflow command, which counts anywhere in a line.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|(?<=##)\\[")

SEVERITY_COLORS = {"error": "red", "warning": "yellow"}


class Style(NamedTuple):
    color: bool = False
    unsafe_fixes: bool = False
    named: frozenset[str] | None = None  # The files of the run, which are the only ones that `--fix` edits.

    def paint(self, text: str, color: str | None = None, **options: Any) -> str:
        return click.style(text, fg=color, bold=True, **options) if self.color and text else text

    def may_edit(self, fix: Fix) -> bool:
        return self.named is None or fix.path in self.named

    def would_fix(self, finding: Finding) -> bool:
        return finding.fix is not None and self.may_edit(finding.fix) and (finding.fix.safe or self.unsafe_fixes)


def harmless(text: str) -> str:
    """Text from a checked file, or its name, such that neither a terminal nor a CI runner acts on it."""
    return UNSAFE.sub(escape, text)


def escape(found: re.Match[str]) -> str:
    point = ord(found[0])
    point -= 0xDC00 if 0xDC80 <= point <= 0xDCFF else 0
    return f"\\x{point:02x}" if point < 0x100 else f"\\u{point:04x}"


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('x') else 's'}"
