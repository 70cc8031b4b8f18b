"""A notebook's cells as one text that parses, with a note of what runs apart from the rest and of what is left out."""

from __future__ import annotations

import itertools
import re
from typing import NamedTuple

from devlint.static.source import limits
from devlint.static.source.cell_magics import Header, has_statement, read_header
from devlint.static.source.file import TIMED, Cell, Part, Source
from devlint.static.source.magics import holds_python, mask_magics

_OPENING = "if True:"  # IPython runs a cell that is indented as a whole.
_EXPORTED = "# Databricks notebook source"
_SEPARATOR = re.compile(r"# COMMAND -+\s*")
_PREFIX = "# MAGIC "


class _Code(NamedTuple):
    """What one cell holds."""

    header: Header
    masked: list[str]
    unchecked: dict[int, str]  # By row, why Python was left out.


class Joiner:
    def __init__(self) -> None:
        self._code: list[str] = []
        self._written: list[str] = []
        self._cells: list[Cell] = []
        self._parts: list[Part] = []
        self._unchecked: dict[int, str] = {}

    def add(self, number: int, lines: list[str], is_databricks: bool, other_language: str) -> None:
        """`other_language` is that of a cell with no magic, unless it is Python."""
        code = _read(lines, is_databricks)
        row = code.header.row
        if other_language and code.header.body == "here" and (row < 0 or "%py" not in lines[row]):
            why = f"the notebook's language is {other_language}"
            code = _Code(Header(), [""] * len(lines), {} if why in self._unchecked.values() else {0: why})
        start = len(self._code)
        if _is_indented(code.masked):
            self._code.append(_OPENING)
            self._written.append("")
        self._cells.append(Cell(number, len(self._code)))
        self._append(start, lines, code)

    def add_exported(self, separator: str, lines: list[str]) -> None:
        if _first_code(lines):
            code = _read(lines, is_databricks=True)
        else:
            code = _read([line.removeprefix(_PREFIX) for line in lines], is_databricks=True)
            # Spaces in place of the prefix keep the columns, and make it an indented cell.
            pairs = zip(lines, code.masked, strict=True)
            masked = [" " * len(_PREFIX) + python if line.startswith(_PREFIX) else line for line, python in pairs]
            code = code._replace(masked=masked)
        self._code.append(_OPENING if _is_indented(code.masked) else separator)
        self._written.append(separator)
        self._append(len(self._code) - 1, lines, code)

    def source(self, path: str) -> Source:
        text, written = "\n".join(self._code), "\n".join(self._written)
        limits.check_size(len(text))
        cells = tuple(self._cells) or Source.cells
        return Source(path, text, written, cells, tuple(self._parts), tuple(self._unchecked.items()))

    def _append(self, start: int, lines: list[str], code: _Code) -> None:
        self._unchecked |= {len(self._code) + row: why for row, why in code.unchecked.items()}
        self._code += code.masked
        self._written += lines
        if code.header.body == "apart":
            earlier = [part for part in self._parts if part.name == code.header.name]
            if code.header.appends and earlier:
                earlier[-1].rows.update(range(start, len(self._code)))
            else:
                self._parts.append(Part(code.header.name, set(range(start, len(self._code)))))


def is_exported(text: str) -> bool:
    return text.startswith(_EXPORTED)


def read_exported(path: str, text: str) -> Source:
    """A Databricks notebook saved as a Python file, in which a cell with a magic is commented out."""
    joiner, lines = Joiner(), text.split("\n")
    starts = [row for row, line in enumerate(lines) if row == 0 or _SEPARATOR.fullmatch(line)]
    for start, end in itertools.pairwise([*starts, len(lines)]):
        joiner.add_exported(lines[start], lines[start + 1 : end])
    return joiner.source(path)


def _read(lines: list[str], is_databricks: bool) -> _Code:
    header, nothing = read_header(lines, is_databricks), [""] * len(lines)
    if header.body == "not python":
        return _Code(header, nothing, {})
    top = header.row + 1
    masked = nothing[:top] + mask_magics(lines[top:])
    if header.body == "unknown":
        why = f"devlint does not know how `{header.name}` runs this cell"
        return _Code(header, nothing, {header.row: why} if _first_code(masked) else {})
    if header.appends and header.name.endswith(".py") and _is_indented(masked):
        return _Code(header, nothing, {header.row: "this cell continues a block of another"})
    # `%%timeit` keeps the names that its body binds to itself, as a class does.
    if top and "%%timeit" in lines[header.row] and not re.search(r"\bglobal\b", "\n".join(masked)):
        masked[header.row] = f"class {TIMED}:" if _is_indented(masked) else f"class {TIMED}: pass"
    dropped = [row for row in range(top) if has_statement(lines[row])]
    dropped += [row for row in range(top, len(lines)) if holds_python(lines[row], masked[row])]
    return _Code(header, masked, dict.fromkeys(dropped, "devlint does not read the Python under this magic"))


def _first_code(lines: list[str]) -> str:
    return next((line for line in lines if line.lstrip()[:1] not in ("", "#")), "")


def _is_indented(lines: list[str]) -> bool:
    return _first_code(lines).startswith((" ", "\t"))
