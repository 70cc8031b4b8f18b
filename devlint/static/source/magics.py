"""IPython's additions to Python, masked so that what is left parses and keeps its rows and columns."""

from __future__ import annotations

import re

from devlint.static.source.scan import scan

_PYTHON_BODIES = frozenset({"capture", "debug", "memit", "prun", "pypy", "python", "python3", "time", "timeit"})
# IPython runs these without their "%", unless a variable has the name.
_AUTOMAGICS = (
    "aimport|alias|autoreload|cat|cd|clear|conda|config|cp|env|history|less|ll|load|load_ext|ls|mamba|man|matplotlib|"
    "micromamba|mkdir|more|mv|pinfo|pip|prun|pwd|pycat|pylab|reload_ext|reset|rm|rmdir|run|set_env|store|tensorboard|"
    "time|timeit|uv|who|whos"
)
_COMPOUND = r"(?:if|for|while|with|try|def|class|async)\b"

_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_TIMED_STATEMENT = re.compile(rf"(\s*)%time(?=\s+[\w(\[])(?!\s+{_COMPOUND})")
_ASSIGNED = re.compile(r"""(\s*(?:[\w.,:*()\[\] \t]|'[^'\\]*'|"[^"\\]*")+=\s*)(?:(%time)(?=\s+[\w(\[])|!|%[A-Za-z])""")
_PROMPT = re.compile(r"\s*>>>(?: |$)")
_PROMPT_OR_CONTINUATION = re.compile(r"\s*(?:>>>|\.\.\.)(?: |$)")
_ESCAPED = re.compile(
    rf"""\s*(?:
        [%!?] | [/,;]\w                                   # A magic, a shell line, help, or an automatic call.
        | [\w.*\[\]]+\?\??\s*(?:\#|$)                     # Help, asked for at the end.
        | (?:{_AUTOMAGICS})[ \t]+
          (?!(?:if|in|is|and|or|not)\b|//=)(?:[\w'"$]|\.[./]|\.\.?$|[-/~]+(?![\s=])|\*(?:\.[A-Za-z]|/|$))
    )""",
    re.VERBOSE,
)


def mask_magics(lines: list[str]) -> list[str]:
    """One cell's lines, as plain Python."""
    if _PROMPT.match(next(filter(str.strip, lines), "")):
        lines = _without_prompts(lines)
    masked = list(lines)
    statement = 0  # A row at which a statement is known to start.
    is_first = True
    row = 0
    while row < len(lines):
        line = lines[row]
        cell_magic = _CELL_MAGIC.match(line) if is_first else None
        if cell_magic:
            if cell_magic[1] not in _PYTHON_BODIES:
                return [""] * len(lines)
            masked[row] = ""
        elif (found := _mask(line)) and scan("\n".join(masked[statement:row])).complete:
            masked[row], is_python = found
            statement = row
            while not is_python and lines[row].endswith("\\") and row + 1 < len(lines):
                row += 1
                masked[row] = ""
        is_first = is_first and (cell_magic is not None or line.lstrip()[:1] in ("", "#"))
        row += 1
    return masked


def _without_prompts(lines: list[str]) -> list[str]:
    """IPython runs code that was pasted with its `>>>`. Spaces keep the columns, and make it an indented cell."""
    prompts = map(_PROMPT_OR_CONTINUATION.match, lines)
    return [
        " " * found.end() + line[found.end() :] if found else line for line, found in zip(lines, prompts, strict=True)
    ]


def _mask(line: str) -> tuple[str, bool] | None:
    """What stands for this line if it starts a statement, and whether the rest of it is Python."""
    if timed := _TIMED_STATEMENT.match(line):
        return f"{timed[1]}pass;{line[timed.end() :]}", True
    if _ESCAPED.match(line):
        return line[: len(line) - len(line.lstrip())] + "pass", False
    if assigned := _ASSIGNED.match(line):
        if assigned[2]:
            return assigned[1] + " " * len(assigned[2]) + line[assigned.end() :], True
        return assigned[1] + "_()", False
    return None
