"""A saved notebook's cells as code to run. Each has a file name of its own, so that a place in it names the cell."""

from __future__ import annotations

import json
import linecache
import re
import textwrap
from pathlib import Path
from typing import NamedTuple

from devlint.static.source import notebook
from devlint.static.source.cell_magics import has_statement, read_header
from devlint.static.source.file import Unreadable, with_plain_newlines
from devlint.static.source.magics import is_placeholder, mask_magics

_NAME = re.compile(r"(.*\.ipynb):cell (\d+)", re.IGNORECASE | re.DOTALL)
_CAPTURE = re.compile(r"\s*%%capture(?:\s+--\S+)*\s+(\w+)")


class Cell(NamedTuple):
    filename: str
    code: str  # For IPython, with each statement in the row where it was written.
    python: str  # The same with the magics masked.
    keeps_its_names: bool = False  # What `%%timeit` binds is gone after it.
    is_skipped: bool = False


def filename_of(path: str, number: int) -> str:
    return f"{path}:cell {number}" if number else path


def path_and_number(filename: str) -> tuple[str, int]:
    """The number is 0 for a file that is no cell."""
    found = _NAME.fullmatch(filename)
    return (found[1], int(found[2])) if found else (filename, 0)


def read(path: str) -> list[Cell]:
    """From now on, reports in this process can show the cells' lines. Raises OSError or Unreadable."""
    data = Path(path).read_bytes()
    if language := notebook.other_language(data):
        raise Unreadable(f"the notebook's language is {language}")
    saved = json.loads(data)["cells"]
    cells = [
        _cell(filename_of(path, number), text)._replace(is_skipped=_is_skipped(saved[number - 1]))
        for number, text in notebook.cell_texts(data).items()
    ]
    for filename, _, python, *_ in cells:
        linecache.cache[filename] = (len(python), None, [f"{line}\n" for line in python.split("\n")], filename)
    return cells


def _is_skipped(saved: object) -> bool:
    """The tag that Jupyter's own runners heed."""
    match saved:
        case {"metadata": {"tags": [*tags]}}:
            return "skip-execution" in tags
    return False


def _cell(filename: str, text: str) -> Cell:
    """Magics that time or capture Python would run it out of sight, and some swallow its errors. So it runs plainly."""
    written = with_plain_newlines(text).split("\n")
    header = read_header(written, is_databricks=False)
    top = header.row + 1
    if header.body != "here" or any(map(has_statement, written[:top])):
        return Cell(filename, "\n".join(written), "")
    masked, code = mask_magics(written[top:]), written[top:]
    for row in reversed(range(len(code))):
        if masked[row] == code[row] or is_placeholder(masked[row]):
            continue
        if masked[row]:  # The Python under a magic.
            masked[row] = code[row] = re.sub(r"^(\s*)pass;\s+", r"\1", masked[row])
        else:  # The rest of a magic's line. IPython would join the two, and move all later rows up.
            code[row - 1 : row + 1] = [f"{code[row - 1][:-1]} {code[row]}", ""]
    first = next(filter(str.strip, code), "")
    indent = first[: len(first) - len(first.lstrip())]
    above = [
        f"{indent}{found[1]} = get_ipython().captured()" if (found := _CAPTURE.match(line)) else ""
        for line in written[:top]
    ]
    python = "\n" * top + textwrap.dedent("\n".join(masked))
    is_timed = any(line.lstrip().startswith("%%timeit") for line in written[:top])
    return Cell(filename, "\n".join([*above, *code]), python, is_timed and not re.search(r"\bglobal\b", python))
