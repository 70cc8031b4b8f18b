"""The file functions as they were before `calls` replaced them. They see the disk, and not the view."""

from io import FileIO
from os import access, getcwd, listdir, lstat, mkdir, open, readlink, rename, rmdir, scandir, stat, unlink

__all__ = [
    "FileIO",
    "access",
    "getcwd",
    "listdir",
    "lstat",
    "mkdir",
    "open",
    "readlink",
    "rename",
    "rmdir",
    "scandir",
    "stat",
    "unlink",
]


def mode(path: str) -> int:
    """The type and permissions of what is at `path`, which may be a link. 0 if there is nothing."""
    try:
        return lstat(path).st_mode
    except (OSError, ValueError):
        return 0
