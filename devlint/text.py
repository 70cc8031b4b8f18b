"""Wording that every report shares. Users' names, keys and source lines pass through `harmless`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

# Control characters, the marks that reorder text, bytes that a file name's encoding does not explain, the two others
# that XML forbids, and the old form of a GitHub workflow command, which counts anywhere in a line.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]|(?<=##)\\[")


def harmless(text: str) -> str:
    """A user's text such that neither a terminal nor a CI runner acts on it."""
    return UNSAFE.sub(escape, text)


def harmless_lines(text: str) -> str:
    """The same for whole lines, which keep their breaks and tabs. None begins with `::`, as a workflow command does."""
    text = UNSAFE.sub(lambda found: found[0] if found[0] in "\n\t" else escape(found), text)
    return re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1\\x3a", text)


def table(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    """Rows of equal length as lines, with their cells harmless and their columns lined up."""
    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [harmless_lines(indent + "  ".join(map(str.ljust, row, widths)).rstrip()) for row in cells]


def escape(found: re.Match[str]) -> str:
    point = ord(found[0])
    point -= 0xDC00 if 0xDC80 <= point <= 0xDCFF else 0
    return f"\\x{point:02x}" if point < 0x100 else f"\\u{point:04x}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('x') else 's'}"
