"""The files that one process has read, and the view of them that the analysis gets."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from devlint.report.finding import Place
from devlint.static import ir
from devlint.static.diagnostic import Site, Sources
from devlint.static.driver.cache import Cache
from devlint.static.driver.codec import Codec
from devlint.static.driver.disk import NO_CONTENT, Dependencies, Disk, digest, nothing_read
from devlint.static.driver.globs import folders_above
from devlint.static.driver.result import RESULTS
from devlint.static.driver.suppression import Suppressions
from devlint.static.interpreter import imports
from devlint.static.source.decode import read_source
from devlint.static.source.file import Source, Unreadable
from devlint.static.source.lower import lower
from devlint.static.source.numbering import logical_line
from devlint.static.source.parse import parse
from devlint.static.source.positions import Locator

T = TypeVar("T")

IR = Codec(vars(ir).values())  # Reading it back is several times faster than parsing.
_KEPT_CHARACTERS = 24_000_000  # Of source whose IR stays in memory. The IR takes about ten bytes for each.


@dataclasses.dataclass
class File:
    digest: str
    source: Source
    module: ir.Module
    is_stored: bool

    @functools.cached_property
    def suppressions(self) -> Suppressions:
        return Suppressions(self.source)

    def in_rows(self, rows: set[int]) -> ir.Module:
        """The statements that start in these rows."""
        lines = {number for number, (start, _) in enumerate(self.source.scan.lines) if self.source.row(start) in rows}
        return ir.Module(tuple(statement for statement in self.module.body if logical_line(statement.id) in lines))


class Broken(NamedTuple):
    digest: str
    error: Unreadable

    def place(self, path: str) -> Place:
        return self.error.place or Place(path, 0, 1, 1, 1, 1)


class Workspace:
    """Gives the same IR object for the same file for as long as memory allows.

    It takes over the files and indexes of an `earlier` one, each once it has seen that the disk still gives the same.
    """

    def __init__(self, disk: Disk, store: Cache | None, earlier: Workspace | None = None) -> None:
        self.disk = disk
        self._store = store
        self._files: dict[str, File | Broken] = {}
        self._shared: dict[str, tuple[Any, str, Dependencies]] = {}
        self._old_files: dict[str, File | Broken] = earlier._old_files | earlier._files if earlier else {}
        self._old_shared: dict[str, tuple[Any, str, Dependencies]] = (
            earlier._old_shared | earlier._shared if earlier else {}
        )
        self._characters = sum(len(one.source.text) for one in self._old_files.values() if isinstance(one, File))
        self.new_shared: list[tuple[str, str, Dependencies]] = []  # Each index's file, digest and dependencies.

    def file(self, path: str) -> File | Broken:
        if path not in self._files:
            self._files[path] = self._load(path)
        return self._files[path]

    def store(self, file: File) -> None:
        """Spare other processes the parsing of this file."""
        if self._store is not None and not file.is_stored:
            file.is_stored = True
            with contextlib.suppress(ValueError, RecursionError):
                self._store.put("ir", file.source.path, IR.dump(file.module), file.digest)

    def shared(self, path: str, make: Callable[[Sources], T]) -> tuple[T, str]:
        """An index, and the digest of its dependencies."""
        if path not in self._shared:
            found = self._old_shared.pop(path, None)
            if found is None or not self.disk.still_gives(found[2]):
                view = View(self)
                found = make(view), digest(RESULTS.dump(view.read)), view.read
            self._shared[path] = found
            self.new_shared.append((path, *found[1:]))
        return self._shared[path][:2]

    def trim(self) -> bool:
        """Forget all files if there are too many. Says whether it did."""
        if self._characters <= _KEPT_CHARACTERS:
            return False
        self._files, self._old_files, self._characters = {}, {}, 0
        return True

    def _load(self, path: str) -> File | Broken:
        content_digest = NO_CONTENT
        try:
            data = self.disk.read(path)
            content_digest = digest(data)
            old = self._old_files.pop(path, None)
            if old is not None and old.digest == content_digest:
                return old
            if isinstance(old, File):
                imports.forget(old.module)
            source = read_source(path, data)
            self._characters += len(source.text)
            stored = self._stored(path, content_digest)
            return File(content_digest, source, stored or lower(parse(source), source.cell_lines), stored is not None)
        except Unreadable as error:
            return Broken(content_digest, error.with_traceback(None))

    def _stored(self, path: str, content_digest: str) -> ir.Module | None:
        data = self._store.get("ir", path, content_digest) if self._store else None
        try:
            return None if data is None else IR.load(data)
        except (ValueError, RecursionError):
            return None


class View:
    """The `Sources` of one file's check, which notes all that the check asks for."""

    def __init__(self, workspace: Workspace, not_to_store: str | None = None) -> None:
        self.read = nothing_read()
        self.broken: dict[str, Broken] = {}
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
        modules = [file.in_rows(part.rows) for part in file.source.parts]
        apart = {statement.id for module in modules for statement in module.body}
        own = file.module._replace(body=tuple(step for step in file.module.body if step.id not in apart))
        paths = [os.path.normpath(os.path.join(os.path.dirname(path), part.name)) for part in file.source.parts]
        # Of a file that is written twice, nobody can say which version an import gets.
        times = Counter(paths)
        importable = {name: module if times[name] == 1 else None for name, module in zip(paths, modules, strict=True)}
        self._notebook = path
        self._folders = folders_above(paths)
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

    def target(self, path: str) -> str:
        answer = self.read.targets[path] = self._workspace.disk.target(path)
        return answer

    def shared(self, path: str, make: Callable[[Sources], T]) -> T:
        if self._parts:  # The files that a notebook writes are there for it alone.
            return make(self)
        index, self.read.shared[path] = self._workspace.shared(path, make)
        return index

    def load(self, path: str) -> File | Broken:
        path = self._notebook if path in self._parts else path
        found = self._workspace.file(path)
        self.read.digests[path] = found.digest
        if isinstance(found, Broken):
            self.broken[path] = found
        elif path != self._not_to_store:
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
