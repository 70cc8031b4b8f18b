"""The files that may import a given one.

A change to a file can break those that import it, and a suppression at a finding's cause can serve a finding in one of
them. So they are checked, though they were not named, for the hook and before a suppression is called unused.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from devlint.report.errors import UsageError
from devlint.static.driver.discovery import SUFFIXES, discover
from devlint.static.driver.disk import Disk
from devlint.static.driver.git import repository_root
from devlint.static.driver.globs import ancestors
from devlint.static.driver.settings import Resolver
from devlint.static.source.file import Unreadable

# Loose on purpose: a word too many costs only a file checked in vain. It also has to work on a notebook's JSON.
_IMPORT = re.compile(rb"import\b(?:[ \t]*\([^)]*|(?:\\\r?\n|[^\n])*)")
_LONGEST_FROM = 300  # Searching back from `import` is ten times quicker than a pattern that starts with `from`.
_WORD = re.compile(rb"[\w\x80-\xff]+")
_SETS_DEFAULT = re.compile(rb"set_default_(?:device|tensor_type)")
_DEFAULT_DEVICE = b"default device"  # In the index, beside the words.


class Importers:
    def __init__(self, resolver: Resolver, disk: Disk) -> None:
        self._resolver, self._disk = resolver, disk
        self._by_word: dict[str, dict[bytes, list[str]]] = {}

    def follow(self, disk: Disk) -> None:
        """Go on with other overlays. The index is kept unless they change what a file imports."""
        old, self._disk = self._disk, disk
        edited = (path for path in old.overlays | disk.overlays if old.overlays.get(path) != disk.overlays.get(path))
        if self._by_word and any(_words_of(path, old) != _words_of(path, disk) for path in edited):
            self._by_word.clear()

    def of(self, paths: Iterable[str]) -> Iterator[list[str]]:
        """Those that name one of these in an import, then those that name one of them, and so on."""
        seen = set(paths)
        ring = [path for path in seen if path.endswith(".py")]
        while ring := sorted({user for used in ring for user in self._users(used)} - seen):
            seen.update(ring)
            yield ring

    def all_of(self, paths: Iterable[str]) -> list[str]:
        return [path for ring in self.of(paths) for path in ring]

    def is_imported(self, path: str) -> bool:
        return next(self.of([path]), None) is not None

    def naming_default_device(self, path: str) -> list[str]:
        """The files of this one's project whose text names a function that sets the default device."""
        return self._index(os.path.dirname(path)).get(_DEFAULT_DEVICE, [])

    def _users(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        by_word = self._index(folder)
        if name != "__init__.py":
            return by_word.get(os.fsencode(name.removesuffix(".py")), [])
        # A relative import reaches a package without naming it.
        within = [user for user in by_word.get(b"import", ()) if user.startswith(os.path.join(folder, ""))]
        return within + by_word.get(os.fsencode(os.path.basename(folder)), [])

    def _index(self, folder: str) -> dict[bytes, list[str]]:
        settings = self._resolver.for_folder(folder)
        here = os.getcwd()
        is_below_here = here in ancestors(folder) and here not in ancestors(os.path.expanduser("~"))
        project = repository_root(folder) or (settings.root if settings.file or is_below_here else None)
        root = project or next((above for above in ancestors(folder) if not _is_package(above)), folder)
        if root not in self._by_word:
            by_word = self._by_word[root] = {}
            with contextlib.suppress(OSError, UsageError):
                for path in discover([root] if project else _loose_files(root, folder), self._resolver):
                    for word in _words_of(path, self._disk):
                        by_word.setdefault(word, []).append(path)
        return self._by_word[root]


def _words_of(path: str, disk: Disk) -> set[bytes]:
    with contextlib.suppress(Unreadable):
        return _imported_words(disk.read(path))
    return set()


def _imported_words(data: bytes) -> set[bytes]:
    statements: list[bytes] = []
    for found in _IMPORT.finditer(data):
        before = data[max(found.start() - _LONGEST_FROM, 0) : found.start()]
        line = before.replace(b"\\\r\n", b" ").replace(b"\\\n", b" ").rpartition(b"\n")[2]
        statements += (line.partition(b"from")[2], found[0])
    return {*_WORD.findall(b" ".join(statements)), *([_DEFAULT_DEVICE] if _SETS_DEFAULT.search(data) else ())}


def _loose_files(root: str, folder: str) -> list[str]:
    """With no project to bound the search: the files in `root`, and the package there that holds `folder`."""
    paths = [os.path.join(root, name) for name in os.listdir(root)]
    return [path for path in paths if path.endswith(SUFFIXES) or path in ancestors(folder)]


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))
