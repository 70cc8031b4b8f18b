"""Results for a list of files: from memory or the cache where they still hold, and otherwise by checking."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from devlint.static.diagnostic import GpuDefault
from devlint.static.driver.cache import Cache
from devlint.static.driver.disk import Dependencies, Disk
from devlint.static.driver.result import RESULTS, FileResult

if TYPE_CHECKING:
    from devlint.static.driver.workspace import Workspace  # It imports libcst, which a cached run does without.

_BYTES_PER_WORKER = 50_000  # Less than this is done before another process would be of use.

Progress = Callable[[int, int], None]  # Files done, and files in all.


class Checker:
    def __init__(
        self, cache: Cache | None = None, jobs: int = 1, notes: bool = False, progress: Progress = lambda *_: None
    ) -> None:
        self.disk = Disk()
        self.from_cache = 0
        self._cache, self._jobs, self._notes, self._progress = cache, jobs, notes, progress
        self._may_store = cache is not None and cache.prepare()
        self._known: dict[str, FileResult] = {}
        self._given: GpuDefault = ""
        self._known_given: dict[GpuDefault, dict[str, FileResult]] = {}
        self._shared: dict[str, Dependencies] = {}  # By digest.
        self._workspaces: dict[Disk, Workspace] = {}  # The latest, so that a further check parses nothing again.
        self._shared_holds: dict[str, bool] = {}

    def overlay(self, contents: Mapping[str, bytes | None]) -> None:
        """From now on these files have this content."""
        self.look_again(Disk({**self.disk.overlays, **contents}))

    def look_again(self, disk: Disk) -> None:
        """Any file may have changed. What was worked out from those that have not is kept."""
        in_use = {key for result in self._known.values() for key in result.read.shared.values()}
        self._shared = {key: read for key, read in self._shared.items() if key in in_use}
        self.disk, self._shared_holds = disk, {}

    def workspace(self) -> Workspace:
        """The files that this process has parsed."""
        from devlint.static.driver.workspace import Workspace

        if self.disk not in self._workspaces:
            disk, store = Disk(self.disk.overlays), self._cache if self._may_store else None
            earlier = self._workspaces.popitem()[1] if self._workspaces else None
            self._workspaces[self.disk] = Workspace(disk, store, earlier)
        return self._workspaces[self.disk]

    def supposing(self, contents: Mapping[str, bytes | None]) -> Checker:
        """Another checker, for which these files have this content. Its results are not worth a place in the cache."""
        other = Checker(jobs=self._jobs)
        other.overlay({**self.disk.overlays, **contents})
        other._known, other._shared = dict(self._known), self._shared
        return other

    def given(self, default: GpuDefault) -> Checker:
        """Another checker, which takes it that other files have set the default device."""
        other = copy.copy(self)
        other._given, other._known = default, self._known_given.setdefault(default, {})
        return other

    def files_read(self) -> set[str]:
        reads = [*(result.read for result in self._known.values()), *self._shared.values()]
        return {path for read in reads for path in read.digests}

    def results(self, paths: Sequence[str]) -> list[FileResult]:
        stale = [path for path in paths if not self._is_current(path)]
        if stale:
            self._check(stale)
        return [self._known[path] for path in paths]

    def _is_current(self, path: str) -> bool:
        if path in self._known:
            return self._holds(self._known[path].read)
        stored = self._cache.get("given" if self._given else "result", path, self._given) if self._cache else None
        if stored is None:
            return False
        result = RESULTS.load(stored)
        if (self._notes and result.notes is None) or not self._holds(result.read):
            return False
        self._known[path] = result
        self.from_cache += 1
        return True

    def _holds(self, read: Dependencies) -> bool:
        return self.disk.still_gives(read) and all(itertools.starmap(self._index_holds, read.shared.items()))

    def _index_holds(self, path: str, key: str) -> bool:
        if key not in self._shared:
            if self._cache is None or (stored := self._cache.get("shared", path, key)) is None:
                return False
            self._shared[key] = RESULTS.load(stored)
        if key not in self._shared_holds:
            self._shared_holds[key] = self.disk.still_gives(self._shared[key])
        return self._shared_holds[key]

    def _check(self, paths: list[str]) -> None:
        from devlint.static.driver.check_file import check_files, check_files_anew

        done = itertools.count(1)

        def record(result: FileResult) -> None:
            self._known[result.path] = result
            self._shared.update(result.new_shared)
            self._progress(next(done), len(paths))

        cache = self._cache if self._may_store else None
        options: dict[str, Any] = {"cache": cache, "notes": self._notes, "given": self._given}
        jobs = min(self._jobs, len(paths), 1 + sum(map(self.disk.size, paths)) // _BYTES_PER_WORKER)
        if jobs == 1:
            check_files(paths, record, self.workspace(), **options)
            return

        from devlint.static.driver.pool import check_in_parallel

        with contextlib.ExitStack() as stack:
            # Workers share what they have lowered through a folder, even where there is to be no cache.
            store = cache or _temporary_store(stack)
            check = functools.partial(check_files_anew, overlays=self.disk.overlays, store=store, **options)
            check_in_parallel(check, paths, jobs, record)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _temporary_store(stack: contextlib.ExitStack) -> Cache | None:
    import tempfile

    try:
        store = Cache(stack.enter_context(tempfile.TemporaryDirectory(prefix="devlint-", ignore_cleanup_errors=True)))
    except OSError:
        return None
    return store if store.prepare() else None
