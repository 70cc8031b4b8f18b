"""Apply edits to a file's bytes, keeping its encoding, its line ends and everything that is not edited."""

from __future__ import annotations

import re
from collections.abc import Iterable

from devlint.report.finding import Edit
from devlint.static.source import notebook
from devlint.static.source.decode import decode
from devlint.static.source.file import Unreadable

_LINE_END = re.compile(r"\r\n?|\n")


def apply_edits(path: str, data: bytes, edits: Iterable[Edit]) -> bytes:
    """The edits must not overlap. Raises Unreadable if the rest of the file could not be kept byte for byte."""
    ordered = sorted(edits)
    if notebook.is_notebook(path):
        return notebook.rewrite(data, lambda cell, text: _edited(text, [e for e in ordered if e.place.cell == cell]))
    text, encoding = decode(path, data)
    try:
        if text.encode(encoding) == data:
            return _edited(text, ordered).encode(encoding)
    except UnicodeError:
        pass
    raise Unreadable(f"it cannot be written back unchanged as {encoding}")


def changed_texts(path: str, before: bytes, after: bytes) -> list[tuple[int, str, str]]:
    """The number, old text and new text of each cell that differs. A Python file is one cell, numbered 0."""
    if not notebook.is_notebook(path):
        encoding = decode(path, before)[1].removesuffix("-sig")  # A byte order mark is part of the first line.
        return [(0, before.decode(encoding), after.decode(encoding))]
    old, new = notebook.cell_texts(before), notebook.cell_texts(after)
    return [(cell, old[cell] + "\n", new[cell] + "\n") for cell in old if old[cell] != new[cell]]


def with_line_ends_of(text: str, edits: Iterable[Edit]) -> list[Edit]:
    """Each new line ends as the row that is edited does."""
    ends = _LINE_END.findall(text) or ["\n"]
    return [Edit(place, content.replace("\n", ends[min(place.row, len(ends)) - 1])) for place, content in edits]


def _edited(text: str, edits: list[Edit]) -> str:
    row_starts = [0, *(end.end() for end in _LINE_END.finditer(text))]
    pieces: list[str] = []
    done = 0
    for place, content in with_line_ends_of(text, edits):
        pieces += (text[done : row_starts[place.row - 1] + place.column - 1], content)
        done = row_starts[place.end_row - 1] + place.end_column - 1
    return "".join([*pieces, text[done:]])
