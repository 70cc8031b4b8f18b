"""From a file's bytes to its text, as Python would read it."""

from __future__ import annotations

import codecs
import tokenize

from devlint.report.finding import Place
from devlint.static.source import cells, limits, notebook
from devlint.static.source.file import Source, Unreadable, with_plain_newlines

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def read_source(path: str, data: bytes) -> Source:
    """Raises Unreadable."""
    if notebook.is_notebook(path):
        return notebook.read(path, data)
    limits.check_size(len(data))
    text = with_plain_newlines(decode(path, data)[0])
    return cells.read_exported(path, text) if cells.is_exported(text) else Source(path, text)


def decode(path: str, data: bytes) -> tuple[str, str]:
    """A Python file's text, with its own line ends, and its encoding."""
    if data.startswith(_WIDE_MARKS):
        raise Unreadable("the file is UTF-16 or UTF-32, which Python cannot run", help="save it as UTF-8")
    if b"\0" in data:
        raise Unreadable("the file holds null bytes, so it is not Python source")
    # A byte that is not UTF-8 is left for `decode` to find, which can say where it is.
    lines = (line.decode(errors="replace").encode() for line in data.splitlines(keepends=True))
    try:
        encoding = tokenize.detect_encoding(lines.__next__)[0]
        return data.decode(encoding), encoding
    except (SyntaxError, LookupError) as error:
        raise Unreadable(f"the coding line cannot be used: {str(error).partition(';')[0]}") from None
    except UnicodeError as error:
        name = "UTF-8" if encoding.startswith("utf-8") else encoding
        raise Unreadable(
            f"the file is not valid {name}",
            _place_of(path, error, encoding) if isinstance(error, UnicodeDecodeError) else None,
            "save it as UTF-8, or name its encoding on the first line, as in `# coding: latin-1`",
        ) from None


def _place_of(path: str, error: UnicodeDecodeError, encoding: str) -> Place:
    rows = with_plain_newlines(error.object[: error.start].decode(encoding, "replace")).split("\n")
    return Place(path, 0, len(rows), len(rows[-1]) + 1, len(rows), len(rows[-1]) + 2)
