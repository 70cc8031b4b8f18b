"""The view: where each path really is, and what a change to an original does instead.

Except in `resolve`, a path is absolute and has no link in it but perhaps its last part. Calls of `os` and `shutil` here
go through the view like the program's own; those of `real` do not.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterator
from shutil import copy2, copytree, rmtree  # By name, out of reach of a test's `mock.patch`.

from devlint.live import frames
from devlint.live.writes import caches, real, scratch
from devlint.live.writes.journal import Journal

# Not files, though they may lead to one: /dev/stdout is the same stream wherever the shell has sent it.
_KERNEL = ("/proc/", "/sys/", "/dev/fd/")
_MOST_LINKS = 40


class Overlay:
    def __init__(self, scratch_folder: str, journal: str, project: str, ledger: str, covers_new: bool) -> None:
        self._covers_new = covers_new
        self.journal = Journal(journal)
        self._scratch = scratch_folder
        self._mirror = os.path.join(scratch_folder, scratch.MIRROR)
        self._project = project
        self._parent = os.path.join(project, scratch.PARENT)
        self._exempt = (*_KERNEL, *(os.path.join(folder, "") for folder in (scratch_folder, ledger)))

    # Looking

    def resolve(self, given: str, folder: int | None = None, follow: bool = True) -> tuple[str, bool]:
        """The path that `given` names in the view, and whether the system would get there by another way."""
        if not os.path.isabs(given):
            start = _working_folder() if folder is None else path_of(folder)
            given = os.path.join(start, given)
            if start.startswith(self._mirror) and folder is None:  # The program has entered a covered folder.
                return self.resolve(given.removeprefix(self._mirror), follow=follow)[0], True
        path, waiting = _parts(given)
        diverted, inside, links = False, False, 0
        while waiting:
            name = waiting.pop()
            if name == os.pardir:
                path = os.path.dirname(path)
                inside = diverted and self.is_diverted(path)
            elif name not in ("", os.curdir):
                inside = inside or name in self.journal.covered.get(path, ())
                diverted = diverted or inside
                path = os.path.join(path, name)
                place = self._shadow(path) if inside else path
                is_link = (follow or waiting) and stat.S_ISLNK(real.mode(place))
                if is_link and not path.startswith(_KERNEL):
                    if (links := links + 1) > _MOST_LINKS:
                        raise _error(errno.ELOOP, given)
                    path, more = _parts(os.path.join(os.path.dirname(path), real.readlink(place)))
                    waiting, inside = waiting + more, False
        return path, diverted

    def as_seen(self, place: str) -> str:
        """The path in the view of a real place."""
        return scratch.original_of(place, self._scratch)

    def is_diverted(self, path: str) -> bool:
        return any(map(self.journal.is_covered, _lineage(path)))

    def locate(self, path: str) -> str:
        return self._shadow(path) if self.is_diverted(path) else path

    def changed_names(self, folder: str) -> set[str]:
        """Those that a listing of the real folder would get wrong."""
        names = set(self.journal.covered.get(folder, ()))
        return names | {scratch.PARENT} if folder == self._project and self._scratch.startswith(self._parent) else names

    def names(self, folder: str) -> list[str]:
        if self.is_diverted(folder):
            return real.listdir(self._shadow(folder))
        changed = self.changed_names(folder)
        kept = [name for name in real.listdir(folder) if name not in changed]
        return kept + [name for name in changed if real.mode(self._shadow(os.path.join(folder, name)))]

    def is_original(self, path: str) -> bool:
        """Devices, pipes and sockets are not: they hold nothing to lose."""
        mode = real.mode(path)
        is_stored = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        return is_stored and not self.is_diverted(path) and not self._is_free(path)

    def _is_free(self, path: str) -> bool:
        if not self.journal.new.isdisjoint(_lineage(path)):
            return True
        if os.path.join(path, "").startswith(self._exempt):
            return True
        if not self._covers_new:
            return caches.holds(path)
        is_own_bytecode = "__pycache__" in path and frames.author(path) == "user"
        return caches.holds(path) and not is_own_bytecode and not caches.is_for_the_program(path)

    def _shadow(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self._mirror, drive.strip("\\:"), rest.lstrip(os.sep))

    # Changing. The caller holds the journal.

    def to_create(self, path: str) -> str:
        """Where to make something, if there is nothing yet."""
        if self.is_diverted(path):
            if not self.is_diverted(os.path.dirname(path)):
                self._prepare(path)
            return self._shadow(path)
        if caches.is_spoilt(path):
            self.journal.note("new", path)  # So that it is deleted when the rehearsal ends.
        if real.mode(path) or self._is_free(path):
            return path
        if not self._covers_new or _is_temporary(path):
            if path != self._parent:
                self.journal.note("new", path)
            return path
        folder = os.path.dirname(path)
        if not stat.S_ISDIR(real.mode(folder)) or not real.access(folder, os.W_OK):
            return path  # The system says why it cannot be made.
        self._hide(path)
        return self._shadow(path)

    def to_write(self, path: str, keep: bool) -> str:
        """Where to write a file. `keep` is for a writer that needs what it holds now."""
        if self.is_original(path) and stat.S_ISREG(real.mode(path)):
            if not real.access(path, os.W_OK):
                raise _error(errno.EACCES, path)
            self._copy_up(path, keep)
        return self.to_create(path)

    def to_update_together(self, paths: list[str]) -> str:
        """Where to open the first path, for a database that finds the others beside it. Any may be missing."""
        leader = next((path for path in paths if self.is_diverted(path) or real.mode(path)), paths[0])
        if self.to_write(leader, keep=True) != leader:
            for path in paths:
                if self.is_diverted(path):
                    continue
                if stat.S_ISREG(real.mode(path)):
                    self._copy_up(path, keep=True)
                else:
                    self._hide(path)
        places = [self.to_create(path) for path in paths]
        return places[0]

    def to_alter(self, path: str) -> str | None:
        """Where to set times, permissions or an owner. None for an original folder, which keeps its own."""
        if self.is_original(path):
            if stat.S_ISDIR(real.mode(path)):
                return None
            self._copy_up(path, keep=True)
        return self.locate(path)

    def to_make_folder(self, path: str) -> str | None:
        """None if a deleted original has been brought back empty instead, so that new files in it are real."""
        was_deleted = self.journal.is_covered(path) and not real.mode(self._shadow(path))
        if was_deleted and stat.S_ISDIR(real.mode(path)) and not self.is_diverted(os.path.dirname(path)):
            self.journal.note("restored", path)
            return None
        is_for_a_cache = self._covers_new and "__pycache__" not in path and caches.needs(path)
        return path if is_for_a_cache and not self.is_diverted(path) else self.to_create(path)

    def delete(self, path: str, is_folder: bool) -> None:
        if not self.is_original(path):
            (real.rmdir if is_folder else real.unlink)(self.locate(path))
            return
        if is_folder != stat.S_ISDIR(real.mode(path)):
            raise _error(errno.ENOTDIR if is_folder else errno.EISDIR, path)
        if is_folder and self.names(path):
            raise _error(errno.ENOTEMPTY, path)
        _require_writable_folder(path)
        self._hide(path)

    def rename(self, source: str, target: str) -> None:
        if not any(self.is_original(path) or self.is_diverted(path) for path in (source, target)):
            real.rename(source, self.to_create(target))
            return
        is_folder = stat.S_ISDIR(real.lstat(self.locate(source)).st_mode)
        if source == target:
            return
        if source in _lineage(target):
            raise _error(errno.EINVAL, source)
        _require_writable_folder(self.locate(source))
        self._require_folder_for(target)
        present = real.mode(self.locate(target))
        if present and (is_folder or stat.S_ISDIR(present)):
            self.delete(target, is_folder)  # It raises unless both are folders, and this one is empty.
        self._put(source, target, move=True)

    def link(self, source: str, target: str) -> None:
        """A copy, since a write through a second name would change the original."""
        if real.mode(self.locate(target)):
            raise _error(errno.EEXIST, target)
        if stat.S_ISDIR(real.lstat(self.locate(source)).st_mode):
            raise _error(errno.EPERM, source)
        self._require_folder_for(target)
        self._put(source, target, move=False)

    def _put(self, source: str, target: str, move: bool) -> None:
        covers = not self.is_diverted(target) and not self._is_free(os.path.dirname(target))
        if covers and self._is_free(target) and real.mode(target):
            self.delete(target, is_folder=False)  # The run's own earlier file, which this one replaces.
        place = self._prepare(target) if covers else self.to_create(target)
        if move:
            self._carry(source, place)
        else:
            copy2(source, place, follow_symlinks=False)
        if covers:
            self.journal.note("covered", target)

    def _carry(self, source: str, place: str) -> None:
        """Move what the view has at `source` to a real place. Originals are copied there, and then hidden."""
        if not self.is_original(source):
            try:
                real.rename(self.locate(source), place)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _clear(place)
                _move_across_disks(self.locate(source), place)
            return
        _clear(place)
        if stat.S_ISDIR(real.mode(source)):
            real.mkdir(place)
            for name in self.names(source):
                self._carry(os.path.join(source, name), os.path.join(place, name))
        else:
            copy2(source, place, follow_symlinks=False)
        self._hide(source)

    def _copy_up(self, path: str, keep: bool) -> None:
        shadow = self._prepare(path)
        if keep:
            copy2(path, shadow, follow_symlinks=False)
        else:
            os.close(real.open(shadow, os.O_CREAT | os.O_WRONLY, stat.S_IMODE(real.mode(path)) | stat.S_IWUSR))
        self.journal.note("covered", path)

    def _hide(self, path: str) -> None:
        self._prepare(path)
        self.journal.note("covered", path)

    def _prepare(self, path: str) -> str:
        """The shadow's place, with its folder made, and with nothing there yet unless the path is covered."""
        shadow = self._shadow(path)
        scratch.make(self._scratch)
        os.makedirs(os.path.dirname(shadow), exist_ok=True)
        if not self.journal.is_covered(path):
            _clear(shadow)  # The folders that led to its children's shadows, or a copy that was cut short.
        return shadow

    def _require_folder_for(self, path: str) -> None:
        if not stat.S_ISDIR(real.stat(self.locate(os.path.dirname(path))).st_mode):
            raise _error(errno.ENOTDIR, path)
        _require_writable_folder(self.locate(path))


def _parts(path: str) -> tuple[str, list[str]]:
    """The root, and the names below it from last to first."""
    drive, rest = os.path.splitdrive(path.replace(os.altsep or os.sep, os.sep))
    return drive + os.sep, rest.split(os.sep)[::-1]


def _lineage(path: str) -> Iterator[str]:
    yield path
    while (folder := os.path.dirname(path)) != path:
        yield (path := folder)


def _is_temporary(path: str) -> bool:
    """Whether `tempfile` is making it in its own folder. It must be real, as sockets and compiled code use it."""
    stop = next(frames.stack(), None)
    if stop is None or stop.frame.f_globals.get("__name__") != "tempfile":
        return False
    folder = stop.frame.f_globals["tempdir"]  # None until it is first needed.
    return folder is not None and os.path.realpath(os.fsdecode(folder)) == os.path.dirname(path)


def _working_folder() -> str:
    try:
        return real.getcwd()
    except FileNotFoundError:  # It has been deleted, but ".." still leads out of it.
        return real.readlink("/proc/self/cwd")


def path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return real.readlink(f"/proc/self/fd/{descriptor}")


def _clear(place: str) -> None:
    if stat.S_ISDIR(mode := real.mode(place)):
        rmtree(place)
    elif mode:
        real.unlink(place)


def _move_across_disks(source: str, place: str) -> None:
    """Not `shutil.move`, whose first try would come back to `rename`."""
    if stat.S_ISDIR(real.mode(source)):
        copytree(source, place, symlinks=True)
    else:
        copy2(source, place, follow_symlinks=False)
    _clear(source)


def _require_writable_folder(path: str) -> None:
    folder = os.path.dirname(path)
    if real.mode(folder) and not real.access(folder, os.W_OK):
        raise _error(errno.EACCES, path)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
