"""What git says about a folder: what it ignores there, and what files held before a change."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess

from devlint.static.driver.globs import ancestors

# Git sets these for a hook. They would make every folder, a submodule too, stand for the hook's repository.
_OF_ONE_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def repository_root(folder: str) -> str | None:
    return next((above for above in ancestors(folder) if os.path.exists(os.path.join(above, ".git"))), None)


def ignored(folder: str, project: str) -> set[str]:
    """The files and folders below this one that git ignores. Without git, there are none."""
    root = repository_root(folder)
    if root and (listing := _run(folder, *_LIST_IGNORED)) is not None:
        return _paths(folder, listing)
    import tempfile

    # A copy of a project has no repository, and git does not trust the settings of one that has another owner, as in a
    # container. An empty one stands in, and is given only the lists of what is tracked and excluded.
    top = root or (project if project in ancestors(folder) else folder)
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(prefix="devlint-") as empty:
        _run(empty, "init", "--bare", "--template=")
        os.mkdir(os.path.join(empty, "info"))
        for name in ("index", "info/exclude"):
            if os.path.isfile(original := os.path.join(top, ".git", name)):
                shutil.copyfile(original, os.path.join(empty, name))
        return _paths(folder, _run(folder, "--git-dir", empty, "--work-tree", top, *_LIST_IGNORED))
    return set()


def files_read(folder: str) -> list[str]:
    """What git reads, besides each `.gitignore`, to say what is ignored in this folder's repository."""
    settings = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    names = [_run(folder, "rev-parse", "--git-path", name) for name in ("info/exclude", "index", "config", "HEAD")]
    names.append(_run(folder, "config", "--path", "core.excludesFile"))
    named = [os.path.join(folder, os.fsdecode(name).rstrip("\n")) for name in names if name]
    return [*named, os.path.join(settings, "git", "ignore")]


class History:
    """A repository before the change that a hook judges: at HEAD, or where the range of a push or a CI run begins."""

    def __init__(self, folder: str) -> None:
        self._root = repository_root(folder) or folder
        start = os.environ.get("PRE_COMMIT_FROM_REF")
        fork = _run(self._root, "merge-base", "--", start, "HEAD") if start else None
        self._commit = fork.decode().strip() if fork else "HEAD"

    def deleted(self) -> set[str]:
        """The old names of renamed files too."""
        listing = _run(self._root, "diff-index", "-z", "--name-only", "--diff-filter=D", self._commit, "--", "*.py")
        return _paths(self._root, listing)

    def tracked(self) -> set[str]:
        return _paths(self._root, _run(self._root, "ls-files", "-z"))

    def content(self, path: str) -> bytes | None:
        name = os.path.relpath(path, self._root).replace(os.sep, "/")
        return _run(self._root, "cat-file", "blob", f"{self._commit}:{name}")


def _paths(folder: str, listing: bytes | None) -> set[str]:
    names = (listing or b"").split(b"\0")
    return {os.path.normpath(os.path.join(folder, os.fsdecode(name))) for name in names if name}


def _run(folder: str, *arguments: str) -> bytes | None:
    environment = {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}
    # A repository can name a program as its file monitor, and checking runs nothing that a project brings.
    command = ["git", "-c", "core.fsmonitor=", "-C", folder, *arguments]
    try:
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout
