"""The files that one process has read, and the view of them that the analysis gets."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter, OrderedDict
from collections.abc import Iterator

from devlint.report.finding import Place
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.driver.cache import Cache
from devlint.static.driver.codec import Codec
from devlint.static.driver.disk import NO_CONTENT, Dependencies, Disk, digest
from devlint.static.driver.globs import ancestors
from devlint.static.driver.suppression import Suppressions
from devlint.static.source.decode import read_source
from devlint.static.source.file import Source, Unreadable
from devlint.static.source.lower import lower
from devlint.static.source.numbering import logical_line
from devlint.static.source.parse import parse
from devlint.static.source.positions import Locator

IR = Codec(vars(ir).values())  # Reading it back is several times faster than parsing.
_KEPT_CHARACTERS = 24_000_000  # Of source whose IR stays in memory. The IR takes about ten bytes for each.


class File:
    def __init__(self, content_digest: str, source: Source, module: ir.Module, is_stored: bool) -> None:
        self.digest, self.source, self.module, self.is_stored = content_digest, source, module, is_stored

    @functools.cached_property
    def suppressions(self) -> Suppressions:
        return Suppressions(self.source)

    def split(self) -> tuple[ir.Module, list[ir.Module]]:
        """What runs in the notebook itself, and each of its parts."""
        source = self.source
        owners: dict[int, int] = {}
        for index, part in enumerate(source.parts):
            for rows in part.rows:
                owners |= dict.fromkeys(range(source.line_from(rows.start), source.line_from(rows.stop)), index)
        bodies: dict[int | None, list[ir.Stmt]] = {}
        for statement in self.module.body:
            bodies.setdefault(owners.get(logical_line(statement.id)), []).append(statement)
        own = self.module._replace(body=tuple(bodies.get(None, ())))
        return own, [ir.Module(tuple(bodies.get(index, ()))) for index in range(len(source.parts))]


class Broken:
    def __init__(self, content_digest: str, error: Unreadable) -> None:
        self.digest, self.error = content_digest, error.with_traceback(None)


class Workspace:
    """Gives the same IR object for the same file for as long as memory allows."""

    def __init__(self, disk: Disk, store: Cache | None) -> None:
        self.disk = disk
        self._store = store
        self._files: OrderedDict[str, File | Broken] = OrderedDict()
        self._characters = 0

    def file(self, path: str) -> File | Broken:
        found = self._files.get(path)
        if found is None:
            found = self._files[path] = self._load(path)
            self._characters += len(found.source.text) if isinstance(found, File) else 0
        else:
            self._files.move_to_end(path)
        return found

    def store(self, file: File) -> None:
        """Spare other processes the parsing of this file."""
        if self._store is not None and not file.is_stored:
            file.is_stored = True
            with contextlib.suppress(ValueError, RecursionError):
                self._store.put("ir", file.source.path, IR.dump(file.module), file.digest)

    def trim(self) -> bool:
        """Forget the files that were used longest ago, if there are too many. Says whether it did."""
        if self._characters <= _KEPT_CHARACTERS:
            return False
        while self._characters > _KEPT_CHARACTERS * 2 // 3:
            oldest = self._files.popitem(last=False)[1]
            self._characters -= len(oldest.source.text) if isinstance(oldest, File) else 0
        return True

    def _load(self, path: str) -> File | Broken:
        content_digest = NO_CONTENT
        try:
            data = self.disk.read(path)
            content_digest = digest(data)
            source = read_source(path, data)
            stored = self._stored(path, content_digest)
            return File(content_digest, source, stored or lower(parse(source), source.cell_lines), stored is not None)
        except Unreadable as error:
            return Broken(content_digest, error)

    def _stored(self, path: str, content_digest: str) -> ir.Module | None:
        data = self._store.get("ir", path, content_digest) if self._store else None
        try:
            return None if data is None else IR.load(data)
        except (ValueError, RecursionError):
            return None


class View:
    """The `Sources` of one file's check, which notes all that the check asks for."""

    def __init__(self, workspace: Workspace, not_to_store: str | None = None) -> None:
        self.read = Dependencies({}, {}, {})
        self._workspace, self._not_to_store = workspace, not_to_store
        self._locators: dict[str, Locator] = {}
        # The cells of a notebook that run apart from it stand in for files beside it.
        self._notebook = ""
        self._parts: dict[str, ir.Module | None] = {}
        self._folders: set[str] = set()

    def programs(self, file: File) -> Iterator[str]:
        """The path under which to analyse each program in this file. The view changes from one to the next."""
        path = file.source.path
        if not file.source.parts:
            yield path
            return
        own, modules = file.split()
        paths = [os.path.normpath(os.path.join(os.path.dirname(path), part.name)) for part in file.source.parts]
        # Of a file that is written twice, nobody can say which version an import gets.
        times = Counter(paths)
        importable = {name: module if times[name] == 1 else None for name, module in zip(paths, modules, strict=True)}
        self._notebook = path
        self._folders = {folder for name in paths for folder in ancestors(os.path.dirname(name))}
        for name, module in [(path, own), *zip(paths, modules, strict=True)]:
            self._parts = importable | {name: module}
            yield name

    def module(self, path: str) -> ir.Module | None:
        if path in self._parts:
            return self._parts[path]
        found = self.load(path)
        return found.module if isinstance(found, File) else None

    def is_file(self, path: str) -> bool:
        answer = self.read.files[path] = self._workspace.disk.is_file(path)
        return answer or path in self._parts

    def is_dir(self, path: str) -> bool:
        answer = self.read.dirs[path] = self._workspace.disk.is_dir(path)
        return answer or path in self._folders

    def load(self, path: str) -> File | Broken:
        path = self._notebook if path in self._parts else path
        found = self._workspace.file(path)
        self.read.digests[path] = found.digest
        if isinstance(found, File) and path != self._not_to_store:
            self._workspace.store(found)
        return found

    def file(self, path: str) -> File:
        """A file that the analysis has pointed into."""
        found = self.load(path)
        assert isinstance(found, File)
        return found

    def locator(self, path: str) -> Locator:
        if path not in self._locators:
            self._locators[path] = Locator(self.file(path).source)
        return self._locators[path]

    def place(self, site: Site) -> Place:
        locator = self.locator(site.path)
        return locator.source.place(*locator.span(site.node))
