"""The source behind a line that ran, read as `check` reads it."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from devlint.live import frames
from devlint.notebook import cells
from devlint.report.finding import Place
from devlint.static.source.decode import read_source
from devlint.static.source.file import Source, Unreadable


@functools.lru_cache(maxsize=64)
def source_of(path: str) -> Source | None:
    try:
        return read_source(path, Path(path).read_bytes())
    except (OSError, ValueError, Unreadable):  # Generated code, or a file that has gone.
        return None


def line_of(at: frames.Place) -> Place:
    """The code on that line. A running program has no columns to give."""
    path, number = cells.path_and_number(os.path.abspath(at.filename))
    source = source_of(path)
    row = at.line - 1 + sum(cell.first_row for cell in (source.cells if source else ()) if cell.number == number)
    if source is None or not 0 <= row < len(source.written_lines):
        return Place(path, number, at.line, 1, at.line, 1)
    start = source.row_starts[row]
    code = source.scan.code[start : source.row_starts[row + 1] - 1].rstrip()
    return source.place(start + len(code) - len(code.lstrip()), start + len(code))


def statement_of(line: Place) -> Place:
    """The whole logical line, of which `check` may have flagged another row."""
    source = source_of(line.path)
    if source is None or not line.lines or (number := source.line_at(source.offsets(line)[0])) < 0:
        return line
    return source.place(*source.scan.lines[number])


def scope_of(line: Place) -> str:
    source = source_of(line.path)
    return source.scope(line) if source and line.lines else ""
