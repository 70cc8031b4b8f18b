"""Lines of the user's code, told apart from those of torch, other libraries and devlint."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from devlint.text import harmless

Author = Literal["devlint", "torch", "python", "library", "user"]
VISIBLE = ("user", "library")  # A report shows no other frames.

# An instruction. It is cheap to record, and its line is worked out only if it is ever reported.
Site = tuple[CodeType, int]

_DEVLINT = os.path.dirname(os.path.dirname(__file__)) + os.sep
# A console script is the outermost frame of an installed program, and says nothing.
_SCRIPTS = (sysconfig.get_path("scripts"), sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
_PYTHON = ("<frozen ", *(folder + os.sep for folder in (sysconfig.get_path("stdlib"), *_SCRIPTS)))
TRACED = "<eval_with_key>"  # Code that torch.fx writes, whose names the user has never seen.
_WIDEST_SOURCE = 100
_POSITION = ("lineno", "end_lineno", "col_offset", "end_col_offset")

own_files: set[str] = set()  # The user's, wherever they are installed. Clear `author`'s cache after a change.


class Place(NamedTuple):
    filename: str
    line: int

    @classmethod
    def of(cls, site: Site) -> Place:
        code, offset = site
        lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
        return cls(code.co_filename, next(lines, code.co_firstlineno))

    @property
    def cell(self) -> int | None:
        """In IPython, the number beside the cell. Its code has the name of a temporary file."""
        numbers: dict[str, int] = getattr(getattr(ipython(), "compile", None), "_filename_map", {})
        return numbers.get(self.filename)

    def source(self) -> str:
        text = linecache.getline(self.filename, self.line).strip().expandtabs(4)
        return text if len(text) <= _WIDEST_SOURCE else f"{text[: _WIDEST_SOURCE - 3]}..."

    def __str__(self) -> str:
        if (number := self.cell) is not None:
            return f"cell In[{number}]:{self.line}"
        try:
            folder = os.path.join(os.getcwd(), "")
        except OSError:  # The working directory was deleted.
            folder = ""
        return harmless(f"{self.filename.removeprefix(folder)}:{self.line}")


class Stop(NamedTuple):
    """A frame, and the instruction that it had reached."""

    frame: FrameType
    site: Site

    @property
    def author(self) -> Author:
        return author(self.frame.f_code.co_filename)


@functools.lru_cache(maxsize=4096)
def author(filename: str) -> Author:
    if filename in own_files:
        return "user"
    if filename.startswith(_DEVLINT):
        return "devlint"
    if filename.startswith(TRACED):
        return "torch"
    # Until torch is imported, no frame can be its own.
    if any(filename.startswith(folder + os.sep) for folder in getattr(sys.modules.get("torch"), "__path__", ())):
        return "torch"
    if not {"site-packages", "dist-packages"}.isdisjoint(filename.split(os.sep)):
        return "library"
    return "python" if os.path.normpath(filename).startswith(_PYTHON) else "user"


def ipython() -> Any:
    """The shell that runs this program, or None."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def stack() -> Iterator[Stop]:
    """The running frames that are not devlint's, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if author(frame.f_code.co_filename) != "devlint":
            yield Stop(frame, (frame.f_code, frame.f_lasti))
        frame = frame.f_back


def route() -> tuple[object, ...]:
    """A key that is equal whenever the same calls are running. It is much cheaper than `stack()`."""
    steps = []
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        steps.append((frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti))
    return tuple(steps)


def stack_of(error: BaseException) -> list[Stop]:
    """The same for the frames that an error has passed through."""
    stops = []
    entry = error.__traceback__
    while entry is not None:
        stops.append(Stop(entry.tb_frame, (entry.tb_frame.f_code, entry.tb_lasti)))
        entry = entry.tb_next
    return [stop for stop in reversed(stops) if stop.author != "devlint"]


def caller() -> Stop | None:
    """The frame, the user's or a library's, that made the call into torch that is running."""
    return next((stop for stop in stack() if stop.author in VISIBLE), None)


def called_by_user() -> bool:
    return (stop := caller()) is not None and stop.author == "user"


def user_site(frame: FrameType | None) -> Site | None:
    """The innermost instruction of the user's, from this frame outwards. The simulator asks at every operation."""
    while frame is not None:
        code = frame.f_code
        if author(code.co_filename) == "user":
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def user_place() -> Place | None:
    """The user's line that is running. In a program that is itself installed, the nearest line outside torch."""
    site = user_site(sys._getframe())
    if site is None and (stop := caller()):
        site = stop.site
    return site and Place.of(site)


def tree_of(filename: str) -> ast.Module:
    """It is empty if the source is gone, or is not plain Python. Callers share it, and must not change it."""
    return _parse("".join(linecache.getlines(filename)))


@functools.lru_cache(maxsize=8)  # One report asks about the same few files many times.
def _parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The file's bad escapes were reported when it was imported.
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def statements_at(place: Place) -> list[ast.stmt]:
    """Those that span the line, outermost first."""
    statements = _statements(tree_of(place.filename))
    return [node for node in statements if node.lineno <= place.line <= (node.end_lineno or 0)]


@functools.lru_cache(maxsize=8)
def _statements(tree: ast.Module) -> tuple[ast.stmt, ...]:
    return tuple(node for node in ast.walk(tree) if isinstance(node, ast.stmt))


def node_at(site: Site) -> ast.AST | None:
    """The expression that an instruction computes. Python 3.10 knows only the line, and so the statement."""
    code, offset = site
    statements = statements_at(Place.of(site))
    position = next(itertools.islice(getattr(code, "co_positions", tuple)(), offset // 2, None), None)
    for node in ast.walk(statements[0]) if statements else ():
        # For `a[i] = b` the position is that of the target alone.
        is_value = isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store)
        if is_value and position == tuple(getattr(node, name) for name in _POSITION):
            return node
    return statements[-1] if statements and not hasattr(statements[-1], "body") else None
