"""How Python's packages and modules lie in folders."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable

from devlint.static.diagnostic import Sources
from devlint.static.interpreter.values import Package

# Neighbouring files look in the same places.
join: Callable[[str, str], str] = functools.lru_cache(maxsize=4096)(os.path.join)


def is_library(name: str, never_read: frozenset[str]) -> bool:
    """Whether no file of the project's is looked for under this top-level name."""
    return name in never_read or name in sys.stdlib_module_names


def above(folder: str, levels: int) -> str:
    for _ in range(levels):
        folder = os.path.dirname(folder)
    return folder


def top(sources: Sources, folder: str) -> str:
    """The folder that holds the outermost package around this one."""
    while sources.is_file(join(folder, "__init__.py")) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def full_name(sources: Sources, folder: str) -> list[str]:
    return os.path.relpath(folder, top(sources, folder)).split(os.sep)


def at(sources: Sources, folder: str) -> Package:
    init = join(folder, "__init__.py")
    return Package(init if sources.is_file(init) else None, folder)


def descend(sources: Sources, package: Package, parts: list[str]) -> Package | None:
    for part in parts:
        if package.folder is None:
            return None
        path = join(package.folder, part)
        inner = at(sources, path) if sources.is_dir(path) else None
        if (inner is None or inner.path is None) and sources.is_file(path + ".py"):
            inner = Package(path + ".py", None)
        if inner is None:
            return None
        package = inner
    return package
