"""Path patterns, in the syntax of .gitignore, relative to a folder."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_CHOICE = re.compile(r"\{([^{},]*,[^{}]*)\}")


class Globs:
    def __init__(self, root: str, patterns: Iterable[str]) -> None:
        """People also write "./build", "build\\old" on Windows, an absolute path, or "{a,b}"."""
        self.root = root
        self._prefix = os.path.join(root, "")
        anchor = re.compile(rf"^(?:{re.escape(self._prefix)}|\.[/{re.escape(os.sep)}])")
        choices = (choice for pattern in patterns for choice in _choices(pattern))
        self.patterns = tuple(anchor.sub("/", choice).replace(os.sep, "/") for choice in choices)

    def verdict(self, path: str, is_dir: bool) -> bool | None:
        """True if the last pattern that matches excludes the path, False if it is a `!` one, and None if none does."""
        if not self.patterns or path == self.root:
            return None
        # Outside the root, only a pattern for a bare name can apply.
        relative = path[len(self._prefix) :] if path.startswith(self._prefix) else "\0/" + os.path.basename(path)
        return self._spec.check_file(relative + "/" * is_dir).include

    def covers(self, path: str) -> bool:
        """Whether this file, or a folder between it and the root, matches."""
        folders = (folder for folder in ancestors(os.path.dirname(path)) if folder.startswith(self._prefix))
        own = self.verdict(path, os.path.isdir(path))
        return own if own is not None else any(self.verdict(folder, True) for folder in folders)

    def sparing(self, folder: str) -> Globs:
        """Without the patterns that exclude this folder itself, which the user has asked for by name."""
        if not self.verdict(folder, True):
            return self
        return Globs(self.root, (line for line in self.patterns if not Globs(self.root, [line]).verdict(folder, True)))

    @functools.cached_property
    def _spec(self) -> GitIgnoreSpec:
        from pathspec import GitIgnoreSpec  # Slow to import, and the hook seldom needs it.

        valid: list[Any] = []
        for pattern in self.patterns:
            with contextlib.suppress(Exception):  # git skips a line that it cannot read. pathspec raises.
                valid += GitIgnoreSpec.from_lines([pattern]).patterns
        return GitIgnoreSpec(valid)


def _choices(pattern: str) -> list[str]:
    """Only braces around a comma are a choice, so that a folder named `{{cookiecutter.name}}` can be excluded."""
    found = _CHOICE.search(pattern)
    if found is None:
        return [pattern]
    before, after = pattern[: found.start()], pattern[found.end() :]
    return [choice for word in found[1].split(",") for choice in _choices(before + word + after)]


def ancestors(folder: str) -> Iterator[str]:
    """This folder, then each one above it."""
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        folder = parent
        yield folder


def folders_above(paths: Iterable[str]) -> set[str]:
    return {above for folder in set(map(os.path.dirname, paths)) for above in ancestors(folder)}
