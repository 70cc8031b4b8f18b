"""Keeping what a run writes away from what it reads."""

from __future__ import annotations

import os
from collections.abc import Iterable

from devlint.report.errors import UsageError
from devlint.static.driver import git
from devlint.static.driver.discovery import SUFFIXES
from devlint.static.driver.globs import folders_above

_SETTINGS = ("pyproject.toml", ".gitignore")


def refuse_to_overwrite(flag: str, target: str, read: Iterable[str]) -> None:
    """Raises UsageError if `target` is, under any name, a file in `read` or one of the settings that apply to them.

    Source that this run does not read is refused too: in `-o *.py` the flag swallows a file that was to be checked.
    """
    real, paths = os.path.realpath(target), set(read)
    is_input = os.path.abspath(target) in paths or real in paths
    if os.path.isfile(real) and not is_input:
        paths |= {os.path.join(folder, name) for folder in folders_above(paths) for name in _SETTINGS}
        paths.update(git.files_read(os.getcwd()))
        names = [os.path.basename(path).lower() for path in (target, real)]
        is_input = any(name.endswith(SUFFIXES) or name in _SETTINGS for name in names)
        is_input = is_input or any(os.path.exists(path) and os.path.samefile(path, real) for path in paths)
    if is_input:
        raise UsageError(f"{flag} would overwrite {target}, which is an input of devlint; name another file")
