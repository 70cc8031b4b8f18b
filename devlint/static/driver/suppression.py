"""Suppression comments: `# devlint: ignore[CODE, ...] reason` and `# devlint: file-ignore[CODE, ...]`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from devlint.knowledge import catalog
from devlint.report.finding import INVALID_SUPPRESSION, UNREADABLE, UNUSED_SUPPRESSION, Edit, Finding, Fix, Place
from devlint.static.driver.result import Unused
from devlint.static.driver.selection import unknown_rule
from devlint.static.source.file import Source
from devlint.static.source.scan import Span

# Only the words that people use for suppressing count, so that prose which starts with "devlint:" is left alone.
_DIRECTIVE = re.compile(
    r"#[ \t]*devlint[ \t]*:[ \t]*(?P<verb>(?:file[-_ ]?)?(?:ignor|disable|noqa|skip|allow)[\w-]*)"
    r"(?:[ \t]*\[(?P<codes>[^\]#]*)\])?(?P<reason>[^#]*)",
    re.IGNORECASE,
)
_ITEM = re.compile(r"[^\s,]+")
_FORM = "write `# devlint: ignore[CODE] reason`, or `# devlint: file-ignore[CODE] reason` for the whole file"


class Item(NamedTuple):
    """One rule in one comment."""

    code: str  # Empty where the comment names none, and so covers all.
    span: Span
    directive: re.Match[str]
    rows: range


class Suppressions:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.invalid: list[Finding] = []
        self._items: list[Item] = []
        self._for_file: list[Item] = []
        self._by_row: dict[int, list[Item]] = {}
        if "devlint" in source.text.lower():
            for start, end in source.scan.comments:
                for directive in _DIRECTIVE.finditer(source.text, start, end):
                    self._read(directive, start)

    def covering(self, code: str, place: Place) -> list[Item]:
        """The items that silence a finding of this rule there."""
        if not self._items:
            return []
        first, last = map(self._source.row, self._source.offsets(place))
        near = [*self._for_file, *self._by_row.get(first, ()), *self._by_row.get(last, ())]
        about_comments = code in (UNUSED_SUPPRESSION, INVALID_SUPPRESSION)
        return [item for item in near if item.code == code or (not item.code and not about_comments)]

    def unused(self, used_offsets: set[int]) -> Iterator[Unused]:
        for item in self._items:
            if item.code and catalog.rules()[item.code].needs_a_run:
                continue
            if item.span[0] not in used_offsets and item.code not in (UNUSED_SUPPRESSION, INVALID_SUPPRESSION):
                place = self._source.place(*item.span)
                if not self.covering(UNUSED_SUPPRESSION, place):
                    message = f"this suppression {f'of {item.code} ' if item.code else ''}silences nothing"
                    finding = Finding(UNUSED_SUPPRESSION, "warning", message, place, help="remove it")
                    yield Unused(item.span[0], item.code, finding._replace(fix=self._removal(item)))

    def extendable(self, row: int) -> re.Match[str] | None:
        """The comment at the end of this row to which a code can be added."""
        directives = (item.directive for item in self._by_row.get(row, ()) if item.code and len(item.rows) == 1)
        return next(directives, None)

    def _read(self, directive: re.Match[str], comment_start: int) -> None:
        verb, whole = directive["verb"], (directive.start(), directive.start() + len(directive[0].rstrip()))
        names = [] if directive["codes"] is None else list(_ITEM.finditer(self._source.text, *directive.span("codes")))
        is_bare = directive["codes"] is None and not directive["reason"].strip()
        if verb not in ("ignore", "file-ignore") or not (names or is_bare):
            self._reject(whole, "this suppression is malformed, so it silences nothing", _FORM)
            return
        rows = range(0) if verb == "file-ignore" else self._rows_covered(comment_start)
        items = [Item("", whole, directive, rows)] if is_bare else []
        for name in names:
            rule = catalog.find(name[0])
            if rule is None:
                self._reject(name.span(), unknown_rule(name[0]), "`devlint rule` lists the rules")
            elif rule.code == UNREADABLE:
                self._reject(name.span(), f"{UNREADABLE} cannot be suppressed", "use `extend-exclude` for such a file")
            else:
                items.append(Item(rule.code, name.span(), directive, rows))
        self._items += items
        if not rows:
            self._for_file += items
        for row in rows:
            self._by_row.setdefault(row, []).extend(items)

    def _reject(self, span: Span, message: str, advice: str) -> None:
        self.invalid.append(Finding(INVALID_SUPPRESSION, "warning", message, self._source.place(*span), help=advice))

    def _rows_covered(self, comment_start: int) -> range:
        source = self._source
        code, lines, row = source.scan.code, source.scan.lines, source.row(comment_start)
        if code[source.row_starts[row] : comment_start].strip():
            return range(row, row + 1)
        following = source.line_at(comment_start) + 1
        if following and lines[following - 1][1] > comment_start:  # Within brackets: the next row that has code.
            rest = code[comment_start : lines[following - 1][1]]
            return range(row, source.row(comment_start + len(rest) - len(rest.lstrip())) + 1)
        while following + 1 < len(lines) and code[lines[following][0]] == "@":
            following += 1
        if following == len(lines) or source.cell(lines[following][0]) != source.cell(comment_start):
            return range(row, row + 1)
        return range(row, source.row(lines[following][1]) + 1)

    def _removal(self, item: Item) -> Fix:
        source, directive = self._source, item.directive
        text = source.text
        names = list(_ITEM.finditer(text, *directive.span("codes"))) if item.code else []
        if len(names) > 1:
            index = [name.span() for name in names].index(item.span)
            start, end = (names[index - 1].end(), item.span[1]) if index else (item.span[0], names[1].start())
            return Fix(f"remove {item.code} from the comment", True, (Edit(source.place(start, end), ""),))
        start, end = directive.span()
        if not text.startswith("#", end):  # Nothing follows, so the space before it goes too.
            row_start = source.row_starts[source.row(start)]
            start = row_start + len(text[row_start:start].rstrip())
            if start == row_start and end < len(text) and source.cell(end + 1) == source.cell(start):
                end += 1
        return Fix("remove the comment", not directive["reason"].strip(), (Edit(source.place(start, end), ""),))
