"""The cache folder: for each file, its last result and its lowered IR, as JSON.

An entry is a line that lists the files it was made from, a line of checksum, and then its content. The checksum covers
the entry's key and the installed devlint too, so an entry that is damaged, stale or brought by the checked repository
is only a miss. Entries hold strings from those files, so they are private, hidden from git, and go when a file does.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from devlint import __version__
from devlint.static.driver.disk import digest, write_atomically

DEFAULT_NAME = ".devlint_cache"
FORMAT = 2

Kind = Literal["result", "given", "shared", "ir"]  # "given" is the result with a GPU as the default device.

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_MARKERS = {
    ".gitignore": b"# This folder is devlint's cache.\n*\n",
    "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n# This folder is devlint's cache.\n",
}
_ENTRY = re.compile(r"[0-9a-f]{32}\.(?:result|given|shared|ir)|\.devlint-[0-9a-f]{12}\.tmp")


class Cache:
    def __init__(self, named: str) -> None:
        self._named = named
        self.folder = _own_folder(named)
        self._installation = _installation()

    def get(self, kind: Kind, path: str, version: str = "") -> bytes | None:
        entry = self._entry(kind, path)
        try:
            if not os.path.isfile(entry):
                return None
            with open(entry, "rb") as file:
                file.readline()
                checksum, data = file.readline(64), file.read()
        except OSError:
            return None
        return data if checksum == self._checksum(path, version, data) else None

    def put(self, kind: Kind, path: str, data: bytes, version: str = "", imports: Iterable[str] = ()) -> None:
        header = json.dumps([_PACKAGE, path, *imports]).encode() + b"\n" + self._checksum(path, version, data)
        with contextlib.suppress(OSError):  # A full disk costs only time.
            write_atomically(self._entry(kind, path), header + data, is_cache=True)

    def prepare(self) -> bool:
        """Make the folder, drop the entries of files that are gone, and say whether it is fit to be written to."""
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            if self.folder != self._named and os.path.islink(self.folder):
                return False
            if self.folder != self._named:
                _empty(self._named)  # Format 1 kept its entries there, for anyone to read.
            os.chmod(self.folder, 0o700)
            self._prune()
            for name, content in _MARKERS.items():
                if not _is_marker(self.folder, name):
                    write_atomically(os.path.join(self.folder, name), content, is_cache=True)
        except OSError:
            return False
        return True

    def _prune(self) -> None:
        exists = functools.cache(os.path.exists)
        for entry in os.scandir(self.folder):
            if _ENTRY.fullmatch(entry.name) and entry.is_file():
                with contextlib.suppress(FileNotFoundError):  # Another run was quicker.
                    if not all(map(exists, _origins(entry.path))):
                        os.unlink(entry.path)

    def _entry(self, kind: Kind, path: str) -> str:
        # The hook has an installation of its own, which must not evict the entries of the user's.
        return os.path.join(self.folder, f"{digest(os.fsencode(_PACKAGE + path))}.{kind}")

    def _checksum(self, path: str, version: str, data: bytes) -> bytes:
        return digest(os.fsencode(f"{self._installation}\0{path}\0{version}\0") + data).encode() + b"\n"


def remove(named: str) -> bool:
    """Delete the cache in this folder, and nothing else that is there. Says whether there was one."""
    found = False
    for folder in dict.fromkeys([_own_folder(named), named]):
        if os.path.isdir(folder) and _empty(folder):
            found = True
            with contextlib.suppress(OSError):  # It holds something else too.
                os.rmdir(folder)
    return found


def _own_folder(named: str) -> str:
    """Any other folder may hold the user's own files, which must not be hidden from git, backups or colleagues."""
    is_own = os.path.basename(os.path.realpath(named)) == DEFAULT_NAME
    return named if is_own else os.path.join(named, DEFAULT_NAME)


def _origins(entry: str) -> list[str]:
    """The files that an entry was made from. If it does not say, a name that no file has."""
    with open(entry, "rb") as file:
        try:
            return [str(path) for path in json.loads(file.readline())]
        except (ValueError, TypeError, RecursionError):
            return [""]


def _empty(folder: str) -> bool:
    """The markers go last, so that git never sees an entry."""
    doomed = [name for name in os.listdir(folder) if _ENTRY.fullmatch(name)]
    if _own_folder(folder) != folder:  # Here a file of the user's may have a name like an entry's.
        doomed = [name for name in doomed if _is_of_format_1(Path(folder, name))]
    doomed += [name for name in reversed(_MARKERS) if _is_marker(folder, name)]
    for name in doomed:
        Path(folder, name).unlink(missing_ok=True)
    return bool(doomed)


def _is_of_format_1(path: Path) -> bool:
    return path.is_file() and re.match(rb'[0-9a-f]{32}\n[\[{]"', path.read_bytes()) is not None


def _is_marker(folder: str, name: str) -> bool:
    path = Path(folder, name)
    return path.is_file() and not path.is_symlink() and path.read_bytes() == _MARKERS[name]


@functools.cache
def _installation() -> str:
    """Changes whenever the code that makes results does, also between two commits with one version number."""
    files = []
    for root in (_PACKAGE, os.path.join(os.path.dirname(_PACKAGE), "rules")):
        for folder, subfolders, names in os.walk(root):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            files += [os.path.join(folder, name) for name in names]
    libcst = importlib.util.find_spec("libcst")
    if libcst is not None and libcst.origin:
        files.append(os.path.join(os.path.dirname(libcst.origin), "_version.py"))
    stamps = []
    for file in sorted(files):
        with contextlib.suppress(OSError):
            status = os.stat(file)
            stamps.append((file, status.st_size, status.st_mtime_ns))
    return digest(ascii((FORMAT, __version__, sys.version, stamps)).encode())
