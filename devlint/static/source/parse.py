"""Parsing a whole file, with libcst's errors put in plain words."""

from __future__ import annotations

import re
import unicodedata

import libcst as cst

from devlint.report.finding import Place
from devlint.static.source import limits
from devlint.static.source.file import Source, Unreadable

_BYTE_RANGE = re.compile(r" at byte range (\d+)\.\.(\d+)")
_UNSUPPORTED = re.compile(r"unsupported syntax on line (\d+): (.*)")
_LONE_BACKSLASH = re.compile(r"(?<!\\\n)^[ \t\f]*\\$", re.MULTILINE)
_PYTHON_2 = re.compile(r"""[ \t]*(?:print|exec)[ \t]+[\w'">]""")


def parse(source: Source) -> cst.Module:
    """Raises Unreadable."""
    limits.check_depth(source)
    try:
        return cst.parse_module(source.text)
    except cst.ParserSyntaxError as error:
        raise _syntax_error(source, error) from None
    except (cst.CSTValidationError, UnicodeError) as error:
        raise Unreadable(f"syntax error: {error}") from None


def _syntax_error(source: Source, error: cst.ParserSyntaxError) -> Unreadable:
    cause = re.sub(r"^(?:parser|tokenizer) error: ", "", error.message.partition("\n")[0])
    row, column = error.raw_line, error.raw_column
    if unsupported := _UNSUPPORTED.match(cause):
        row, cause = int(unsupported[1]), f"libcst does not support this: {unsupported[2]}"
    start = end = min(source.row_starts[min(max(row, 1), len(source.row_starts)) - 1] + column, len(source.text))
    if span := _BYTE_RANGE.search(cause):
        cause, data = cause[: span.start()], source.text.encode()
        start, end = (len(data[: int(offset)].decode(errors="ignore")) for offset in span.groups())
    elif "line continuation on its own line" in cause and (lone := _LONE_BACKSLASH.search(source.scan.code)):
        start, end, cause = lone.end() - 1, lone.end(), f"libcst does not support this: {cause}"
    if unfinished := _unfinished_cell(source, start):
        return Unreadable("syntax error: the cell ends before this statement does", unfinished)
    if not source.text[start:].strip():  # At the end of the file there would be nothing to show.
        start = end = len(source.text.rstrip())
    if cause.lower().startswith("got unexpected token") and not (character := cause[-1]).isascii():
        # Text pasted from a web page brings spaces that cannot be seen, and quotes that look like Python's.
        cause = f"invalid character U+{ord(character):04X} {unicodedata.name(character, '').lower()}".rstrip()
    line_end = source.row_starts[source.row(start) + 1] - 1
    place = source.place(start, min(end, line_end))
    advice = "this looks like Python 2, which devlint does not read" if _PYTHON_2.match(place.lines[0]) else ""
    return Unreadable(f"syntax error: {cause[:1].lower()}{cause[1:]}", place, advice)


def _unfinished_cell(source: Source, offset: int) -> Place | None:
    """A bracket that one cell leaves open fails in a later cell, where there is nothing to mend."""
    for start, end in source.scan.lines:
        if start < offset and source.cell(start) != source.cell(min(end, offset)):
            return source.place(start, source.row_starts[source.row(start) + 1] - 1)
    return None
