"""Lines of the user's code, told apart from those of torch, other libraries and devlint."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Literal, NamedTuple

import torch

Author = Literal["devlint", "torch", "python", "library", "user"]

_DEVLINT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PYTHON = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")


class Place(NamedTuple):
    filename: str
    line: int

    def source(self) -> str:
        return linecache.getline(self.filename, self.line).strip().expandtabs(4)

    def __str__(self) -> str:
        try:
            folder = os.path.join(os.getcwd(), "")
        except OSError:  # The working directory was deleted.
            folder = ""
        return f"{self.filename.removeprefix(folder)}:{self.line}"


@functools.lru_cache(maxsize=4096)
def author(filename: str) -> Author:
    if filename.startswith(_DEVLINT):
        return "devlint"
    if filename.startswith(_TORCH):
        return "torch"
    if not {"site-packages", "dist-packages"}.isdisjoint(filename.split(os.sep)):
        return "library"
    return "python" if filename.startswith(_PYTHON) else "user"


def syntax_tree(filename: str) -> ast.Module | None:
    """None if the source is gone, or is not plain Python."""
    lines = linecache.getlines(filename)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The file's bad escapes were reported when it was imported.
            return ast.parse("".join(lines)) if lines else None
    except (SyntaxError, ValueError):
        return None


def stack() -> Iterator[FrameType]:
    """The running frames that are not devlint's, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if author(frame.f_code.co_filename) != "devlint":
            yield frame
        frame = frame.f_back


def user_place() -> Place | None:
    """The user's line that is running. In a program that is itself installed, the nearest line outside torch."""
    fallback = None
    for frame in stack():
        place = Place(frame.f_code.co_filename, frame.f_lineno)
        # A console script in bin/ is the outermost frame of an installed program, and says nothing.
        if author(place.filename) == "user" and (fallback is None or not _is_entry_script(frame)):
            return place
        if author(place.filename) == "library":
            fallback = fallback or place
    return fallback


def called_by_user() -> bool:
    """Whether the user's code, not a library's, made the call into torch that is running."""
    authors = (author(frame.f_code.co_filename) for frame in stack())
    return next((who for who in authors if who in ("library", "user")), None) == "user"


def _is_entry_script(frame: FrameType) -> bool:
    return frame.f_back is None and not frame.f_code.co_filename.endswith((".py", ">"))
