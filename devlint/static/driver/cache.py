"""The cache folder: for each file, its last result and its lowered IR, as JSON.

An entry is one line of checksum and then its content. The checksum covers the entry's key and the installed devlint
too, so an entry that is damaged, stale or brought by the checked repository is only a miss.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import sys
from typing import Literal

from devlint import __version__
from devlint.static.driver.disk import digest, write_atomically

DEFAULT_NAME = ".devlint_cache"
FORMAT = 1

Kind = Literal["result", "ir"]

_TAG = "CACHEDIR.TAG"
_MARKERS = {
    _TAG: b"Signature: 8a477f597d28d172789f06886806bc55\n# This folder is devlint's cache.\n",
    ".gitignore": b"# This folder is devlint's cache.\n*\n",
}
_ENTRY = re.compile(r"[0-9a-f]{32}\.(?:result|ir)|\.devlint-[0-9a-f]{12}\.tmp")


class Cache:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._installation = _installation()

    def get(self, kind: Kind, path: str, version: str = "") -> bytes | None:
        entry = self._entry(kind, path)
        try:
            if not os.path.isfile(entry):
                return None
            with open(entry, "rb") as file:
                checksum, data = file.readline(64), file.read()
        except OSError:
            return None
        return data if checksum == self._checksum(path, version, data) else None

    def put(self, kind: Kind, path: str, data: bytes, version: str = "") -> None:
        with contextlib.suppress(OSError):  # A full disk costs only time.
            write_atomically(self._entry(kind, path), self._checksum(path, version, data) + data, durable=False)

    def prepare(self) -> bool:
        """Make the folder, and say whether it can be written to."""
        try:
            os.makedirs(self.folder, exist_ok=True)
            # A folder that holds the user's own files must not be hidden from git or from backups.
            if not os.path.exists(os.path.join(self.folder, _TAG)) and not _foreign(self.folder):
                for name, content in reversed(_MARKERS.items()):
                    with contextlib.suppress(FileExistsError), open(os.path.join(self.folder, name), "xb") as file:
                        file.write(content)
        except OSError:
            return False
        return os.access(self.folder, os.W_OK)

    def _entry(self, kind: Kind, path: str) -> str:
        return os.path.join(self.folder, f"{digest(os.fsencode(path))}.{kind}")

    def _checksum(self, path: str, version: str, data: bytes) -> bytes:
        return digest(os.fsencode(f"{self._installation}\0{path}\0{version}\0") + data).encode() + b"\n"


def remove(folder: str) -> bool:
    """Delete the cache in this folder, and nothing else that is there. Says whether there was one."""
    if not os.path.isdir(folder):
        return False
    names = os.listdir(folder)
    is_ours = os.path.basename(folder) == DEFAULT_NAME
    doomed = [name for name in names if _ENTRY.fullmatch(name) or _is_marker(folder, name)]
    for name in doomed:
        os.unlink(os.path.join(folder, name))
    if len(doomed) == len(names) and (doomed or is_ours) and not os.path.islink(folder):
        os.rmdir(folder)
    return bool(doomed)


def _is_marker(folder: str, name: str) -> bool:
    path = os.path.join(folder, name)
    if name not in _MARKERS or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return os.path.basename(folder) == DEFAULT_NAME or file.read(1000) == _MARKERS[name]


def _foreign(folder: str) -> bool:
    return any(name not in _MARKERS and not _ENTRY.fullmatch(name) for name in os.listdir(folder))


@functools.cache
def _installation() -> str:
    """Changes whenever the code that makes results does, also between two commits with one version number."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    files = []
    for root in (package, os.path.join(os.path.dirname(package), "rules")):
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
