"""One run's view of the file system, and the record of what a result read from it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from typing import NamedTuple

from devlint.report.errors import reason
from devlint.static.driver.globs import folders_above
from devlint.static.source import limits, notebook
from devlint.static.source.file import Unreadable

NO_CONTENT = ""  # The digest of a file that cannot be read.


class Dependencies(NamedTuple):
    digests: dict[str, str]
    files: dict[str, bool]  # What `is_file` answered.
    dirs: dict[str, bool]
    targets: dict[str, str]
    # For each file whose index of others was used, the digest of that index's own dependencies. Those are kept apart,
    # or each user of a package would list all its files.
    shared: dict[str, str]


def nothing_read() -> Dependencies:
    return Dependencies({}, {}, {}, {}, {})


class Disk:
    """`overlays` stand in for files: standard input, fixes not yet written, an earlier commit. None is for no file."""

    def __init__(self, overlays: Mapping[str, bytes | None] | None = None) -> None:
        # Nothing here refers back to the object, so a server's many disks are freed without a full collection.
        self.overlays = given = dict(overlays or {})
        present = {path for path, content in self.overlays.items() if content is not None}
        folders = folders_above(present)
        self.is_file = functools.cache(lambda path: path in present if path in given else os.path.isfile(path))
        self.is_dir = functools.cache(lambda path: path in folders or os.path.isdir(path))
        self._digests: dict[str, str] = {}

    def read(self, path: str) -> bytes:
        """Raises Unreadable."""
        if path in self.overlays:
            if (content := self.overlays[path]) is None:
                raise Unreadable("there is no such file")
            return content
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                os.scandir(path).close()  # A folder is a target only if it cannot be listed, and this says why.
            if not stat.S_ISREG(status.st_mode):
                raise Unreadable("this is not a regular file")  # Opening a pipe could wait for ever.
            if not notebook.is_notebook(path):
                limits.check_size(status.st_size)
            with open(path, "rb") as file:
                return file.read()
        except OSError as error:
            broken_link = isinstance(error, FileNotFoundError) and os.path.islink(path)
            raise Unreadable(f"cannot be read: {'the link is broken' if broken_link else reason(error)}") from None

    def target(self, path: str) -> str:
        return os.path.realpath(path) if os.path.islink(path) else path

    def size(self, path: str) -> int:
        try:
            return len(self.overlays[path] or b"") if path in self.overlays else os.path.getsize(path)
        except OSError:
            return 0

    def still_gives(self, read: Dependencies) -> bool:
        """Contents are compared, never times, so that no edit can go unseen. `shared` is left to the caller."""
        asked: list[tuple[Callable[[str], object], Mapping[str, object]]] = [
            (self.digest, read.digests),
            (self.is_file, read.files),
            (self.is_dir, read.dirs),
            (self.target, read.targets),
        ]
        return all(list(map(probe, answers)) == list(answers.values()) for probe, answers in asked)

    def digest(self, path: str) -> str:
        if path not in self._digests:
            try:
                self._digests[path] = digest(self.read(path))
            except Unreadable:
                self._digests[path] = NO_CONTENT
        return self._digests[path]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def write_atomically(path: str, data: bytes, *, is_cache: bool = False) -> None:
    """Replace what `path` leads to in one step, with its mode and owner. A link to it stays a link.

    A file of the cache is private instead, is never written through a link, and need not survive a power cut.
    """
    target = path if is_cache else os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".devlint-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=functools.partial(os.open, mode=0o600 if is_cache else 0o666)) as file:
            if not is_cache and os.path.exists(target):
                _copy_permissions(target, temporary)
            file.write(data)
            if not is_cache:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _copy_permissions(source: str, target: str) -> None:
    status = os.stat(source)
    with contextlib.suppress(OSError, AttributeError):  # Only root may give a file away, and Windows has no way to.
        os.chown(target, status.st_uid, status.st_gid)
    os.chmod(target, stat.S_IMODE(status.st_mode))
