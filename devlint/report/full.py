"""The default format: each finding with its excerpt, its cause and its help."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devlint.report.finding import Finding, Place
from devlint.report.style import SEVERITY_COLORS, Style, where
from devlint.text import harmless

_MAX_ROWS = 4  # Of one place. Of a longer one, the middle is left out.
_MAX_COLUMNS = 160
_MAX_PLACES = 8


class _Mark(NamedTuple):
    """An underline within one row, in characters from 0."""

    start: int
    end: int
    symbol: str
    color: str
    label: str


def render(findings: Sequence[Finding], style: Style) -> str:
    return "".join("\n".join(_finding(finding, style)) + "\n\n" for finding in findings)


def _finding(finding: Finding, style: Style) -> Iterator[str]:
    color = SEVERITY_COLORS[finding.severity]
    fixable = f" [{style.paint('*', 'cyan')}]" if style.would_fix(finding) else ""
    title = style.paint(f"{finding.severity}[{finding.code}]", color)
    yield f"{title}:{fixable} {style.paint(harmless(finding.message))}"

    places = [(finding.place, "^", color, finding.label)]
    places += [(related.place, "-", "blue", related.message) for related in finding.related[:_MAX_PLACES]]
    width = max(2, *(len(str(place.end_row)) for place, *_ in places))
    excerpts: dict[tuple[str, int], list[tuple[Place, str, str, str]]] = {}
    for item in places:
        excerpts.setdefault((item[0].path, item[0].cell), []).append(item)
    for index, excerpt in enumerate(excerpts.values()):
        yield f"{' ' * width}{style.paint(':::' if index else '-->', 'blue')} {where(excerpt[0][0])}"
        yield from _excerpt(excerpt, width, style)
    if len(finding.related) > _MAX_PLACES:
        yield f"{' ' * width} {style.paint('=', 'blue')} and {len(finding.related) - _MAX_PLACES} more"
    if finding.help:
        yield f"{style.paint('help', 'cyan')}: {harmless(finding.help)}"


def _excerpt(places: list[tuple[Place, str, str, str]], width: int, style: Style) -> Iterator[str]:
    rows: dict[int, tuple[str, list[_Mark]]] = {}
    for place, symbol, color, label in places:
        numbered = list(enumerate(place.lines, place.row))
        for row, line in numbered if len(numbered) <= _MAX_ROWS else [*numbered[: _MAX_ROWS - 2], numbered[-1]]:
            start = place.column - 1 if row == place.row else len(line) - len(line.lstrip())
            end = place.end_column - 1 if row == place.end_row else len(line.rstrip())
            marks = rows.setdefault(row, (line, []))[1]
            if start < end or len(numbered) == 1:
                marks.append(_Mark(start, end, symbol, color, label if row == place.end_row else ""))
    if not rows:
        return
    gutter = style.paint(f"{' ' * width} |", "blue")
    yield gutter
    for row, (line, marks) in sorted(rows.items()):
        if row - 1 not in rows and row != min(rows):
            yield style.paint("...", "blue")
        line, marks = _window(line, marks)
        yield f"{style.paint(f'{row:>{width}} |', 'blue')} {_printable(line)}".rstrip()
        for mark in dict.fromkeys(marks):
            indent = _width(line[: mark.start])
            underline = mark.symbol * max(_width(line[: mark.end]) - indent, 1)
            yield f"{gutter} {' ' * indent}{style.paint(f'{underline} {harmless(mark.label)}'.rstrip(), mark.color)}"
    yield gutter


def _window(line: str, marks: list[_Mark]) -> tuple[str, list[_Mark]]:
    """Of a very long line, the part around its first mark."""
    if len(line) <= _MAX_COLUMNS:
        return line, marks
    first = marks[0].start if marks else 0
    start = first - _MAX_COLUMNS // 4 if first > _MAX_COLUMNS // 2 else 0
    end = start + _MAX_COLUMNS
    lead = "..." if start else ""

    def moved(column: int) -> int:
        return min(max(column, start), end) - start + len(lead)

    cut = lead + line[start:end] + ("..." if end < len(line) else "")
    return cut, [mark._replace(start=moved(mark.start), end=moved(mark.end)) for mark in marks]


def _printable(text: str) -> str:
    return harmless(text.replace("\t", "    ").replace("\f", " "))


def _width(text: str) -> int:
    """In a terminal's cells."""
    visible = [character for character in _printable(text) if unicodedata.category(character) not in ("Mn", "Me", "Cf")]
    return len(visible) + sum(unicodedata.east_asian_width(character) in ("W", "F") for character in visible)
