"""The settings that hold for a file: the nearest `[tool.devlint]`, with the flags laid over it."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from devlint.knowledge import catalog
from devlint.report.finding import UNREADABLE
from devlint.static.driver import cache, config, selection
from devlint.static.driver.config import Table
from devlint.static.driver.globs import Globs

# Unless `exclude` is set. "build" and "dist" are not here: they are common names for packages in PyTorch projects.
DEFAULT_EXCLUDE = frozenset(
    {
        *(".bzr", ".git", ".hg", ".svn"),
        *(".direnv", ".eggs", ".nox", ".pixi", ".pyenv", ".tox", ".venv", "venv", "__pypackages__", "site-packages"),
        *(".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", cache.DEFAULT_NAME, "__pycache__"),
        *("_build", "node_modules", ".devlint_scratch"),
    }
)


class Settings:
    def __init__(self, file: str | None, table: Table, flags: Table) -> None:
        self.file = file
        self.root = os.path.dirname(file) if file else os.getcwd()
        self._table, self._flags = table, flags

    def get(self, key: str, default: Any = False) -> Any:
        return self._flags.get(key, self._table.get(key, default))

    def path(self, key: str) -> str | None:
        """A flag's path is relative to the working directory, and a file's to that file."""
        if key in self._flags:
            return os.path.abspath(str(self._flags[key]))
        if key in self._table:
            return os.path.normpath(os.path.join(self.root, os.path.expanduser(str(self._table[key]))))
        return None

    @property
    def cache_folder(self) -> str:
        return self.path("cache-dir") or os.path.join(self.root, cache.DEFAULT_NAME)

    @functools.cached_property
    def excluded_names(self) -> frozenset[str]:
        return DEFAULT_EXCLUDE if self.get("exclude", None) is None else frozenset()

    @functools.cached_property
    def excludes(self) -> tuple[Globs, Globs]:
        table, flags = self._table, self._flags
        from_file = [*(() if "exclude" in flags else table.get("exclude", ())), *table.get("extend-exclude", ())]
        from_flags = [*flags.get("exclude", ()), *flags.get("extend-exclude", ())]
        return Globs(self.root, from_file), Globs(os.getcwd(), from_flags)

    def rules_for(self, path: str) -> frozenset[str]:
        enabled = self._enabled
        for globs, is_negated, codes in self._per_file_ignores:
            if globs.covers(path) != is_negated:
                enabled -= codes
        return enabled | {UNREADABLE}  # A file that was not checked never passes as clean.

    @functools.cached_property
    def _enabled(self) -> frozenset[str]:
        from_file = selection.apply(frozenset(catalog.rules()), self._table)
        return selection.apply(from_file, self._flags)

    @functools.cached_property
    def _per_file_ignores(self) -> list[tuple[Globs, bool, frozenset[str]]]:
        return [
            (
                Globs(self.root, [pattern.removeprefix("!")]),
                pattern.startswith("!"),
                frozenset().union(*map(selection.matching, selectors)),
            )
            for pattern, selectors in self._table.get("per-file-ignores", {}).items()
        ]


class Resolver:
    """Finds the settings for each folder."""

    def __init__(self, flags: Table | None = None, config_file: str | None = None, isolated: bool = False) -> None:
        self._flags = flags or {}
        config.validate_flags(self._flags)
        self._by_folder: dict[str, Settings] = {}
        self._searches = config_file is None and not isolated
        if config_file is None:
            self._fallback = Settings(None, {}, self._flags)
        else:
            self._fallback = Settings(os.path.abspath(config_file), config.read_named(config_file), self._flags)

    def for_folder(self, folder: str) -> Settings:
        if not self._searches:
            return self._fallback
        if folder not in self._by_folder:
            file, parent = os.path.join(folder, "pyproject.toml"), os.path.dirname(folder)
            table = config.read_project(file)
            if table is not None:
                self._by_folder[folder] = Settings(file, table, self._flags)
            else:
                self._by_folder[folder] = self._fallback if parent == folder else self.for_folder(parent)
        return self._by_folder[folder]

    def files(self) -> set[str]:
        """The configuration files that have been read, and the baselines that they and the flags name."""
        every = {self._fallback, *self._by_folder.values()}
        return {path for settings in every for path in (settings.file, settings.path("baseline")) if path}

    def for_file(self, path: str) -> Settings:
        return self.for_folder(os.path.dirname(path))

    def for_run(self, paths: Sequence[str]) -> Settings:
        """The settings that hold for a whole run, such as its format: those of the folder that has all its paths."""
        try:
            common = self.for_folder(os.path.commonpath([os.path.abspath(path) for path in paths]))
        except ValueError:  # On different drives.
            common = self._fallback
        return common if common.file else self.for_folder(os.getcwd())
