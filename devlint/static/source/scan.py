"""A quick pass that tells code from strings and comments, and finds the logical lines.

It runs before libcst, on any text at all. Python's own tokenizer is ten times slower, and rejects syntax newer than the
interpreter that runs devlint.
"""

from __future__ import annotations

import re
from typing import NamedTuple

Span = tuple[int, int]

STRING = "$"  # What stands for each character of a string literal in `Scan.code`.

_OPENING = re.compile(r"""[#'"]""")
_OPENING_IN_FIELD = re.compile(r"""[#'"()\[\]{}:]""")
_STRING_REST = {
    quote: re.compile(pattern.replace("Q", quote[0]), re.DOTALL)
    for mark in "'\""
    for quote, pattern in [
        (mark, r"[^Q\\\n]*(?:\\.[^Q\\\n]*)*(Q?)"),
        (mark * 3, r"[^Q\\]*(?:(?:\\.|Q(?!QQ))[^Q\\]*)*((?:QQQ)?)"),
    ]
}
_TEMPLATE_PREFIX = re.compile(r"(?<!\w)(?:r?[ft]|[ft]r)\Z", re.IGNORECASE)
_TEMPLATE_STOP = re.compile(r"""\\[^{}]|\{\{|[{}\n'"]""")
_ROUND_BRACKETS = str.maketrans("[]{}", "()()")


class Scan(NamedTuple):
    code: str  # As long as the text, with comments blanked, strings filled with STRING, and every bracket round.
    comments: list[Span]
    lines: list[Span]  # Each logical line, from its first token to its last.
    complete: bool  # No string, bracket or continuation is open at the end.


def scan(text: str) -> Scan:
    masker = _Masker(text)
    code = masker.run().translate(_ROUND_BRACKETS)
    lines: list[Span] = []
    offset = depth = 0
    start = end = -1
    for line in code.split("\n"):
        content = line.rstrip(" \t\f")
        if content:
            continued = content[-1] == "\\"
            if continued:
                content = content[:-1].rstrip(" \t\f")
            if content:
                end = offset + len(content)
                if start < 0:
                    start = end - len(content.lstrip(" \t\f"))
                depth += content.count("(") - content.count(")")
            if depth <= 0 and not continued and start >= 0:
                lines.append((start, end))
                start, depth = -1, 0
        offset += len(line) + 1
    if start >= 0:
        lines.append((start, end))
    return Scan(code, masker.comments, lines, start < 0 and not masker.open_string)


class _Template(NamedTuple):
    """The literal text of an f-string or a t-string, or a format spec within one."""

    quote: str
    is_spec: bool = False


class _Masker:
    """The fields of an f-string are code, and may hold strings with the same quotes, so nesting needs a stack."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.pieces: list[str] = []
        self.comments: list[Span] = []
        self.open: list[_Template | str] = []  # Templates, and the brackets within them: "field" or "bracket".
        self.open_string = False

    def run(self) -> str:
        while self.at < len(self.text):
            inner = self.open[-1] if self.open else None
            if isinstance(inner, _Template):
                self._template(inner)
            else:
                self._code(inner)
        self.open_string |= bool(self.open)
        return "".join(self.pieces)

    def _fill(self, end: int, filler: str) -> None:
        self.pieces.append(filler * (end - self.at))
        self.at = end

    def _code(self, inner: str | None) -> None:
        text = self.text
        found = (_OPENING_IN_FIELD if inner else _OPENING).search(text, self.at)
        start = found.start() if found else len(text)
        self.pieces.append(text[self.at : start])
        self.at = start
        if found is None:
            return
        mark = text[start]
        if mark == "#":
            end = text.find("\n", start)
            self._fill(len(text) if end < 0 else end, " ")
            self.comments.append((start, self.at))
        elif mark in "'\"":
            self._string(mark * 3 if text.startswith(mark * 3, start) else mark)
        else:
            self._fill(start + 1, mark)
            if mark in "([{":
                self.open.append("bracket")
            elif mark != ":":
                self.open.pop()
            elif inner == "field":
                template = self.open[-2]
                assert isinstance(template, _Template)
                self.open[-1] = _Template(template.quote, is_spec=True)

    def _string(self, quote: str) -> None:
        text, start = self.text, self.at
        if text[start - 1] in "fFtTrR" and _TEMPLATE_PREFIX.search(text, max(start - 2, 0), start):
            self.open.append(_Template(quote))
            self._fill(start + len(quote), STRING)
            return
        rest = _STRING_REST[quote].match(text, start + len(quote))
        assert rest is not None
        self.open_string |= not rest[1] and len(quote) == 3
        self._fill(rest.end(), STRING)

    def _template(self, template: _Template) -> None:
        found = _TEMPLATE_STOP.search(self.text, self.at)
        if found is None:
            self._fill(len(self.text), STRING)
            return
        self._fill(found.start(), STRING)
        stop = found[0]
        if stop == "{" or (stop == "{{" and template.is_spec):
            self._fill(self.at + 1, "{")
            self.open.append("field")
        elif template.is_spec:
            self._fill(found.end(), "}" if stop == "}" else STRING)
            if stop == "}":
                self.open.pop()
        elif self.text.startswith(template.quote, self.at):
            self._fill(self.at + len(template.quote), STRING)
            self.open.pop()
        elif stop == "\n" and len(template.quote) == 1:
            self.open.pop()  # Never closed, which the parser will report.
        else:
            self._fill(found.end(), STRING)
