"""The files that may import a given one.

A suppression at a finding's cause can serve a finding in another file. Before it is called unused, those files have to
be checked, whether or not they were named: otherwise the hook, which gets only the staged files, would reject it.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator

from devlint.static.driver.discovery import SUFFIXES, discover, repository_root
from devlint.static.driver.disk import Disk
from devlint.static.driver.errors import UsageError
from devlint.static.driver.globs import ancestors
from devlint.static.driver.settings import Resolver
from devlint.static.source.file import Unreadable

# Loose on purpose: a word too many costs only a file checked in vain. It also has to work on a notebook's JSON.
_IMPORT = re.compile(rb"(?:from[ \t]+[\w.\x80-\xff]+[ \t]+)?import[ \t]*(?:\([^)]*|(?:\\\r?\n|[^\n])*)")
_WORD = re.compile(rb"[\w\x80-\xff]+")


class Importers:
    def __init__(self, resolver: Resolver, disk: Disk) -> None:
        self._resolver, self._disk = resolver, disk
        self._by_word: dict[str, dict[bytes, list[str]]] = {}

    def of(self, path: str) -> Iterator[list[str]]:
        """Those that name it in an import, then those that name one of them, and so on."""
        if not path.endswith(".py"):
            return
        by_word = self._index(os.path.dirname(path))
        seen, ring = {path}, [path]
        while ring := sorted({user for used in ring for user in by_word.get(_module_name(used), ())} - seen):
            seen.update(ring)
            yield ring

    def _index(self, folder: str) -> dict[bytes, list[str]]:
        settings = self._resolver.for_folder(folder)
        project = repository_root(folder) or (settings.root if settings.file else None)
        if (
            project is None
            and os.getcwd() in ancestors(folder)
            and os.getcwd() not in ancestors(os.path.expanduser("~"))
        ):
            project = os.getcwd()
        root = project or next((above for above in ancestors(folder) if not _is_package(above)), folder)
        if root not in self._by_word:
            by_word = self._by_word[root] = {}
            with contextlib.suppress(OSError, UsageError):
                for path in discover([root] if project else _loose_files(root, folder), self._resolver):
                    with contextlib.suppress(Unreadable):
                        for word in set(_WORD.findall(b" ".join(_IMPORT.findall(self._disk.read(path))))):
                            by_word.setdefault(word, []).append(path)
        return self._by_word[root]


def _loose_files(root: str, folder: str) -> list[str]:
    """With no project to bound the search: the files in `root`, and the package there that holds `folder`."""
    paths = [os.path.join(root, name) for name in os.listdir(root)]
    return [path for path in paths if path.endswith(SUFFIXES) or path in ancestors(folder)]


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _module_name(path: str) -> bytes:
    folder, name = os.path.split(path)
    return os.fsencode(os.path.basename(folder) if name == "__init__.py" else name.removesuffix(".py"))
