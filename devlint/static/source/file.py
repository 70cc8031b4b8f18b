"""A file's text as the parser gets it, and the way back from an offset in it to a row and a column."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
import re
from typing import NamedTuple

from devlint.report.finding import Place
from devlint.static.source.scan import Scan, scan

TIMED = "_timeit_"  # The class that stands for `%%timeit`. Lowering makes the rest of the cell its body.

_DEFINITION = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")


class Unreadable(Exception):
    """A file cannot be checked. The message is the cause."""

    def __init__(self, message: str, place: Place | None = None, help: str = "") -> None:
        super().__init__(message)
        self.message, self.place, self.help = message, place, help


class Cell(NamedTuple):
    number: int  # 0 for a file that is not a notebook.
    first_row: int  # In `Source.text`, from 0.


class Part(NamedTuple):
    """Cells that run apart from the rest of their notebook, and share no names with it."""

    name: str  # The relative path of the file that they write, or else their magic.
    rows: set[int]


@dataclasses.dataclass(eq=False)
class Source:
    """Python text with "\\n" for every line end. For a notebook: its code cells joined, with the magics masked."""

    path: str
    text: str
    written: str = ""  # The text before it was masked, if it was.
    cells: tuple[Cell, ...] = (Cell(0, 0),)
    parts: tuple[Part, ...] = ()
    unchecked: tuple[tuple[int, str], ...] = ()  # The rows where Python was left out, each with the reason.

    @functools.cached_property
    def scan(self) -> Scan:
        return scan(self.text)

    @functools.cached_property
    def written_lines(self) -> list[str]:
        """The rows of `text` as the user wrote them. Whatever is code in a row keeps its column."""
        return (self.written or self.text).split("\n")

    @functools.cached_property
    def row_starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(line) + 1 for line in self.text.split("\n"))]

    @property
    def cell_lines(self) -> tuple[int, ...]:
        """The number of the first logical line of each cell."""
        starts = (self.row_starts[cell.first_row] for cell in self.cells if cell.number)
        return tuple(self.line_at(start - 1) + 1 for start in starts)

    def line_at(self, offset: int) -> int:
        """The number of the last logical line that starts at this offset or before it, and -1 if none does."""
        return bisect.bisect_right(self.scan.lines, (offset, len(self.text))) - 1

    def scope(self, place: Place) -> str:
        """The function or class that holds this place, as in "Net.forward". Empty at the top level."""
        line = self.line_at(self.offsets(place)[0])
        return self._scopes[line] if line >= 0 else ""

    @functools.cached_property
    def _scopes(self) -> list[str]:
        scopes: list[str] = []
        open_definitions: list[tuple[int, str]] = []
        for start, _ in self.scan.lines:
            indent = len(self.text[self.text.rfind("\n", 0, start) + 1 : start].rpartition("\f")[2])
            while open_definitions and open_definitions[-1][0] >= indent:
                open_definitions.pop()
            if definition := _DEFINITION.match(self.scan.code, start):
                open_definitions.append((indent, definition[1]))
            scopes.append(".".join(name for _, name in open_definitions))
        return scopes

    def row(self, offset: int) -> int:
        """The row of `text` that holds this offset, from 0."""
        return bisect.bisect_right(self.row_starts, offset) - 1

    def is_masked(self, row: int) -> bool:
        return self.text[self.row_starts[row] : self.row_starts[row + 1] - 1] != self.written_lines[row]

    def cell(self, offset: int) -> Cell:
        index = bisect.bisect_right(self.cells, self.row(offset), key=lambda cell: cell.first_row)
        return self.cells[max(index - 1, 0)]

    def place(self, start: int, end: int) -> Place:
        first, last, cell = self.row(start), self.row(end), self.cell(start)
        return Place(
            self.path,
            cell.number,
            max(first - cell.first_row, 0) + 1,
            start - self.row_starts[first] + 1,
            max(last - cell.first_row, 0) + 1,
            end - self.row_starts[last] + 1,
            tuple(self.written_lines[first : last + 1]),
        )

    def offsets(self, place: Place) -> tuple[int, int]:
        """The inverse of `place`."""
        above = next(cell.first_row for cell in self.cells if cell.number == place.cell) - 1
        starts = self.row_starts
        return starts[above + place.row] + place.column - 1, starts[above + place.end_row] + place.end_column - 1


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
