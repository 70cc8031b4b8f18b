"""Jupyter notebooks: their code cells as one module, and cells written back with every other byte kept."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from devlint.static.source.cells import Joiner
from devlint.static.source.file import Source, Unreadable, with_plain_newlines

_DATABRICKS = "application/vnd.databricks.v1+notebook"
_LANGUAGE_KEYS = ((_DATABRICKS, "language"), ("kernelspec", "language"), ("language_info", "name"))
_LFS_POINTER = b"version https://git-lfs."
_SEPARATOR = re.compile(r"[ \t\r\n,:]*")
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold half a character; the parser cannot.


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def read(path: str, data: bytes) -> Source:
    """Raises Unreadable."""
    document = _load(data)
    is_databricks = bool(_metadata(document, _DATABRICKS, "language"))
    joiner = Joiner()
    for number, text in _code_cells(document):
        lines = _SURROGATE.sub("\ufffd", with_plain_newlines(text)).split("\n")
        joiner.add(number, lines, is_databricks, _other_language(document))
    return joiner.source(path)


def rewrite(data: bytes, change: Callable[[int, str], str]) -> bytes:
    """The notebook with `change(number, text)` as the text of each code cell."""
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "surrogatepass")
    old_cells = dict(_code_cells(json.loads(text)))
    cells_at = {key: start for key, start, _ in _members(text, _next_value(text, 0))}["cells"]
    escaped = text.isascii() and re.search(r"\\u(?!00[0-7])", text) is not None
    pieces: list[str] = []
    done = 0
    for number, (_, cell_at, _) in enumerate(_members(text, cells_at), 1):
        if number in old_cells and (new := change(number, old_cells[number])) != old_cells[number]:
            start, end = {key: (start, end) for key, start, end in _members(text, cell_at)}["source"]
            pieces += (text[done:start], _written_like(text[start:end], new, escaped))
            done = end
    return "".join([*pieces, text[done:]]).encode(encoding, "surrogatepass")


def cell_texts(data: bytes) -> dict[int, str]:
    return dict(_code_cells(_load(data)))


def other_language(data: bytes) -> str:
    """The notebook's language, unless that is Python."""
    return _other_language(_load(data))


def _other_language(document: dict[str, Any]) -> str:
    language = next(filter(None, (_metadata(document, *keys) for keys in _LANGUAGE_KEYS)), "python")
    return "" if re.search("python|pyspark", language.lower()) else language


def _load(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except json.JSONDecodeError as error:
        if data.startswith(_LFS_POINTER):
            raise Unreadable("this is a Git LFS pointer, not the notebook", help="run `git lfs pull`") from None
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise Unreadable(f"the notebook is not valid JSON: {cause if data.strip() else 'it is empty'}") from None
    except UnicodeError:
        raise Unreadable("the notebook is not valid UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"the notebook is not valid JSON: {error}") from None
    if isinstance(document, dict) and "worksheets" in document:
        raise Unreadable("the notebook is in format 3 or older", help="open and save it in Jupyter to convert it")
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise Unreadable("the notebook has no list of `cells`")
    return document


def _metadata(document: dict[str, Any], section: str, key: str) -> str:
    value: Any = document
    for step in ("metadata", section, key):
        value = value.get(step) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def _code_cells(document: dict[str, Any]) -> Iterator[tuple[int, str]]:
    for number, cell in enumerate(document["cells"], 1):
        if not isinstance(cell, dict) or "cell_type" not in cell:
            raise Unreadable(f"cell {number} of the notebook has no `cell_type`")
        if cell["cell_type"] not in ("code", "markdown", "raw", "heading"):
            raise Unreadable(f"cell {number} of the notebook has an unknown `cell_type`")
        if cell["cell_type"] == "code":
            source = cell.get("source")
            parts: list[Any] = source if isinstance(source, list) else [source]
            if not all(isinstance(part, str) for part in parts):
                raise Unreadable(f"the `source` of cell {number} of the notebook is not text")
            yield number, "".join(parts)


def _next_value(text: str, at: int) -> int:
    found = _SEPARATOR.match(text, at)
    return found.end() if found else at


def _members(text: str, start: int) -> Iterator[tuple[str | None, int, int]]:
    """The key, start and end of each value in the object or array that opens at `start` of this valid JSON."""
    decode = json.JSONDecoder().raw_decode
    at = _next_value(text, start + 1)
    while text[at] not in "]}":
        key = None
        if text[start] == "{":
            key, at = decode(text, at)
            at = _next_value(text, at)
        end = decode(text, at)[1]
        yield key, at, end
        at = _next_value(text, end)


def _written_like(old: str, source: str, escaped: bool) -> str:
    """A cell's source as JSON, laid out as the old value was."""
    escaped = escaped or _SURROGATE.search(source) is not None
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=escaped)
    inside = old[1:-1]
    before, after = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
    lines = [json.dumps(line, ensure_ascii=escaped) for line in re.findall(r"[^\n]*\n|[^\n]+", source)]
    spans = [(start, end) for _, start, end in _members(old, 0)]
    separator = old[spans[0][1] : spans[1][0]] if len(spans) > 1 else "," + before
    return f"[{before}{separator.join(lines)}{after}]"
