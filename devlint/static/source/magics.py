"""IPython's additions to Python, masked so that what is left parses and keeps its rows and columns."""

from __future__ import annotations

import itertools
import re

from devlint.static.source.scan import scan

# IPython runs these without their "%", unless a variable has the name.
_AUTOMAGICS = (
    "aimport|alias|autoreload|cat|cd|clear|conda|config|cp|env|history|less|ll|load|load_ext|ls|mamba|man|matplotlib|"
    "micromamba|mkdir|more|mv|pinfo|pip|prun|pwd|pycat|pylab|reload_ext|reset|rm|rmdir|run|set_env|store|tensorboard|"
    "time|timeit|uv|who|whos"
)
_COMPOUND = r"(?:if|for|while|with|try|def|class|async)\b"

_TIMED_STATEMENT = re.compile(rf"(\s*)%(?:time|python|pyspark)(?=\s+[\w(\[])(?!\s+{_COMPOUND})")
# These run an expression, and throw away its value and any name that it is given.
_MEASURED = re.compile(r"(\s*)%(?:timeit|memit|prun)(?:\s+-(?:[nrpl]\s*\d+|[oq]))*\s+(?:\w+\s*=(?!=)\s*)?(?=[\w(\[])")
_STATEMENT = re.compile(r"(?<![=!<>])=(?!=)|[;:]|^(?:import|from|del|assert|raise)\b")
_RUNS_PYTHON = re.compile(
    r"(?:[^%!#]*%|\s*)(?:time|timeit|memit|prun|lprun|mprun|debug|px|snakeviz|python|pyspark)\s+[^\s=]"
)
_ASSIGNED = re.compile(r"""(\s*(?:[\w.,:*()\[\] \t]|'[^'\\]*'|"[^"\\]*")+=\s*)(?:(%time)(?=\s+[\w(\[])|!|%[A-Za-z])""")
_PROMPT = re.compile(r"\s*>>>(?: |$)")
_PROMPT_OR_CONTINUATION = re.compile(r"^\s*(?:>>>|\.\.\.)(?: |$)")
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
    """The body of one cell, as plain Python."""
    if _PROMPT.match(next(filter(str.strip, lines), "")):
        lines = _without_prompts(lines)
    masked = list(lines)
    statement = 0  # A row at which a statement is known to start.
    row = 0
    while row < len(lines):
        line = lines[row]
        if (found := _mask(line)) and scan("\n".join(masked[statement:row])).complete:
            masked[row], is_python = found
            statement = row
            while not is_python and lines[row].endswith("\\") and row + 1 < len(lines):
                row += 1
                masked[row] = ""
        row += 1
    return masked


def holds_python(line: str, masked: str) -> bool:
    """Whether masking has dropped code from this line."""
    return is_placeholder(masked) and masked != line and _RUNS_PYTHON.match(line) is not None


def is_placeholder(masked: str) -> bool:
    """Whether this stands for a magic of which nothing is left."""
    return re.search(r"^\s*pass$|=\s*_\(\)$", masked) is not None


def _without_prompts(lines: list[str]) -> list[str]:
    """IPython runs code that was pasted with its `>>>`. Spaces keep the columns, and make it an indented cell."""
    return [_PROMPT_OR_CONTINUATION.sub(lambda found: " " * found.end(), line) for line in lines]


def _mask(line: str) -> tuple[str, bool] | None:
    """What stands for this line if it starts a statement, and whether the rest of it is Python."""
    if timed := _TIMED_STATEMENT.match(line):
        return f"{timed[1]}pass;".ljust(timed.end()) + line[timed.end() :], True
    if (measured := _MEASURED.match(line)) and _is_expression(line[measured.end() :]):
        return f"{measured[1]}_ =".ljust(measured.end()) + line[measured.end() :], True
    if _ESCAPED.match(line):
        return line[: len(line) - len(line.lstrip())] + "pass", False
    if assigned := _ASSIGNED.match(line):
        if assigned[2]:
            return assigned[1] + " " * len(assigned[2]) + line[assigned.end() :], True
        return assigned[1] + "_()", False
    return None


def _is_expression(text: str) -> bool:
    scanned = scan(text)
    depths = itertools.accumulate({"(": 1, ")": -1}.get(mark, 0) for mark in scanned.code)
    outermost = "".join(mark for mark, depth in zip(scanned.code, depths, strict=True) if not depth)
    return scanned.complete and not _STATEMENT.search(outermost)
