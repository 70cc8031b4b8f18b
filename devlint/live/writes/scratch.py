"""Where a run's scratch folder goes, and how `devlint clean` finds it."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

if sys.platform != "win32":
    import fcntl

PARENT = ".devlint_scratch"
MIRROR = "files"  # In a scratch folder. It has each file under its absolute path.
_PREFIX = "devlint-scratch-v1-"


def choose() -> str:
    """A path for this run's folder, which is made only if the run needs it."""
    name = f"{_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    parent = PARENT if os.access(PARENT if os.path.lexists(PARENT) else ".", os.W_OK) else tempfile.gettempdir()
    return os.path.realpath(os.path.join(parent, name))


def temporary() -> str:
    """A folder outside the project, which is made at once. `remove_all` spares it while this process lives."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # A file system with no locks.
            fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
    return folder


def _is_in_use(folder: Path) -> bool:
    if sys.platform == "win32":
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def original_of(place: str, folder: str) -> str:
    """The path that a place in a scratch folder stands for. Any other place stands for itself."""
    path = place.removeprefix(os.path.join(folder, MIRROR))
    return f"{path[1]}:{path[2:]}" if os.name == "nt" and path != place else path


def make(folder: str) -> None:
    """It holds copies of the user's files, so only they can read it, and git ignores it before it has any."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    marker = Path(folder, ".gitignore")
    if not marker.exists() or not marker.stat().st_size:
        marker.write_text("*\n", encoding="ascii")


def remove(path: str) -> None:
    """Even if it holds a copy of a read-only folder. It follows no link."""
    if os.path.islink(path) or not os.path.isdir(path):
        os.unlink(path)
        return
    os.chmod(path, 0o700)
    for parent, names, _ in os.walk(path):
        for folder in (os.path.join(parent, name) for name in names):
            if not os.path.islink(folder):
                os.chmod(folder, 0o700)
    shutil.rmtree(path)


def remove_all(parent: str) -> list[str]:
    """Delete this user's scratch folders in `parent`, and return them."""
    found = [path for path in sorted(Path(parent).glob(f"{_PREFIX}*")) if not path.is_symlink()]
    folders = [str(path) for path in found if path.is_dir() and os.access(path, os.W_OK) and not _is_in_use(path)]
    for folder in folders:
        remove(folder)
    if os.path.basename(parent) == PARENT:
        with contextlib.suppress(OSError):  # It holds something else too.
            os.rmdir(parent)
    return folders
