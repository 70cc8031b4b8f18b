"""Which files a run checks."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from devlint.report.errors import explained
from devlint.static.driver import git
from devlint.static.driver.globs import Globs
from devlint.static.driver.settings import Resolver, Settings

SUFFIXES = (".py", ".ipynb")
_LITTER = (".#", "._")  # Emacs's lock on an open file, and the metadata that macOS puts beside a copied one.
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


def discover(named: Sequence[str], resolver: Resolver) -> list[str]:
    """Absolute paths, sorted, with each file once however many links lead to it."""
    for name in named:
        with explained(name):
            os.lstat(name)
    found: set[str] = set()
    for path in map(absolute, named):
        if not is_forced_out(path, resolver):
            found.update(_walk(path, resolver) if os.path.isdir(path) else [path])
    by_target: dict[str, str] = {}
    for path in sorted(found, key=lambda path: (os.path.islink(path), path)):
        by_target.setdefault(os.path.realpath(path), path)
    return sorted(by_target.values())


def absolute(name: str) -> str:
    path = os.path.abspath(name)
    # After a link to a folder, ".." does not lead back to where the link is.
    crosses_link = os.pardir in name and os.path.realpath(name) != os.path.realpath(path)
    return os.path.realpath(name) if crosses_link else path


def is_forced_out(path: str, resolver: Resolver) -> bool:
    """Whether `force-exclude` drops this path although it was named."""
    settings = resolver.for_file(path)
    if not settings.get("force-exclude"):
        return False
    inside = path.startswith(os.path.join(settings.root, ""))
    names = os.path.relpath(path, settings.root).split(os.sep) if inside else [os.path.basename(path)]
    return not settings.excluded_names.isdisjoint(names) or any(globs.covers(path) for globs in settings.excludes)


def _walk(top: str, resolver: Resolver) -> Iterator[str]:
    """Links to folders are not followed. A folder that cannot be listed is given as a file, to be reported."""
    excludes: dict[Settings, list[Globs]] = {}
    ignored: set[str] = set()
    pending = [top]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        except OSError:
            yield folder
            continue
        if folder != top and not _ENVIRONMENT_MARKS.isdisjoint(entries):
            continue
        settings = resolver.for_folder(folder)
        if settings not in excludes:
            excludes[settings] = [globs.sparing(top) for globs in settings.excludes]
        if folder == top or ".git" in entries:  # A repository within another has its own rules.
            ignored |= git.ignored(folder, settings.root)
        skipped = ignored if settings.get("respect-gitignore", True) else ()
        for name, is_dir in entries.items():
            is_source = name.lower().endswith(SUFFIXES) and not name.startswith(_LITTER)
            if (is_dir or is_source) and name not in settings.excluded_names:
                path = os.path.join(folder, name)
                if path in skipped or any(globs.verdict(path, is_dir) for globs in excludes[settings]):
                    continue
                if is_dir:
                    pending.append(path)
                elif not os.path.isdir(path):
                    yield path
