"""What the magics at the top of a cell make of its body: Python here, Python that runs elsewhere, or no Python."""

from __future__ import annotations

import posixpath
import re
from typing import Literal, NamedTuple

# These run their body among the notebook's own names.
_IN_PLACE = frozenset(
    {
        *("capture", "debug", "heat", "ipytest", "lprun", "memit", "memray_flamegraph", "mprun", "prun"),
        *("pyinstrument", "pyspark", "scalene", "snakeviz", "time", "timeit"),
    }
)
_IN_OTHER_KERNEL = frozenset({"px", "local", "distributed"})  # Cells with the same one of these share their names.
_INTERPRETER = re.compile(r"(?:i?python|pypy)(?:3[\d.]*)?")
_NOT_PYTHON = frozenset(
    {
        *("bash", "bigquery", "cmd", "configure", "csharp", "cuda", "dot", "echo", "false", "fs", "html", "javascript"),
        *("js", "julia", "latex", "markdown", "md", "md-sandbox", "mermaid", "perl", "powershell", "r", "ruby"),
        *("scala", "sh", "shell", "sparkr", "sparksql", "sql", "svg", "sx", "system", "true", "!", "zsh"),
    }
)
# In Databricks and Zeppelin, one "%" is enough to give a whole cell its language.
_LANGUAGES = frozenset({"fs", "md", "md-sandbox", "pyspark", "python", "r", "run", "scala", "sh", "sql"})
_MAGIC = re.compile(r"\s*(%%?)([\w!-]*)(.*)")
_WITH_STATEMENT = re.compile(r"\s*%%(?:timeit|memit|prun)(?:\s+-(?:[nrpl]\s*\d+|[coqt]))*\s+[A-Za-z_(\[]")
_WORD = re.compile(r"""'[^']*'|"[^"]*"|\S+""")


class Header(NamedTuple):
    row: int = -1  # That of the last magic. -1 if there is none.
    body: Literal["here", "apart", "unknown", "not python"] = "here"
    name: str = ""  # For a body that runs apart, the file or the magic that it goes to. For an unknown one, its magic.
    appends: bool = False  # It continues the last body of that name.


def read_header(lines: list[str], is_databricks: bool) -> Header:
    header = Header()
    for row, line in enumerate(lines):
        if line.lstrip()[:1] in ("", "#"):
            continue
        found = _MAGIC.match(line)
        if found is None:
            break
        marks, name, words = found[1], found[2].lower(), [word.strip("'\"") for word in _WORD.findall(found[3])]
        if marks == "%%":
            meaning = _cell_magic(row, name, words, "".join(lines[row + 1 : row + 2]))
        elif name not in _LANGUAGES or (words and (name.startswith("py") or not is_databricks)):
            break  # A line magic.
        else:
            meaning = Header(row, "here" if name.startswith("py") else "not python")
        if meaning.body == "not python" or meaning.body == "unknown":
            return meaning
        header = header._replace(row=row) if meaning.body == "here" else meaning
    return header


def has_statement(magic: str) -> bool:
    """Whether this cell magic is given Python on its own line, such as the setup of `%%timeit`."""
    return _WITH_STATEMENT.match(magic) is not None


def _cell_magic(row: int, name: str, words: list[str], first_line: str) -> Header:
    operands = [word for word in words if not word.startswith("-")]
    if name in ("writefile", "file") and operands:
        path = operands[0]
        if path.lower().endswith(".py") or (first_line.startswith("#!") and "python" in first_line):
            # An absolute path is that of the machine which ran the notebook, and as a rule its working directory.
            path = posixpath.basename(path) if path.startswith(("/", "~")) else posixpath.normpath(path)
            return Header(row, "apart", path, appends="-a" in words or "--append" in words)
        if not re.search(r"[$}]", posixpath.splitext(path)[1] or path):  # Otherwise a variable gives the suffix.
            return Header(row, "not python")
    program = posixpath.basename(operands[0]).lower() if name == "script" and operands else name
    if name in _IN_PLACE:
        return Header(row)
    if name in _IN_OTHER_KERNEL or _INTERPRETER.fullmatch(program):
        return Header(row, "apart", f"%%{name}", appends=name in _IN_OTHER_KERNEL)
    return Header(row, "not python" if program in _NOT_PYTHON else "unknown", f"%%{name}")
