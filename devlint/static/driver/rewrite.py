"""`--fix`, `--diff` and `--add-ignore`: change files in memory until nothing is left to change, then write them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from devlint.report.errors import reason
from devlint.report.finding import Finding, Fix
from devlint.static.driver.disk import digest, write_atomically
from devlint.static.driver.project import Project, was_checked
from devlint.static.source.edits import apply_edits
from devlint.static.source.file import Unreadable

MAX_ROUNDS = 100


class Change(NamedTuple):
    before: bytes
    after: bytes
    fixes: int


class Rewriter:
    def __init__(self, project: Project) -> None:
        self.changes: dict[str, Change] = {}
        self.errors: list[tuple[str, str]] = []  # A path, and why it was not changed.
        self._project = project
        self._open = set(project.paths)  # Only files that were named are changed.

    def settle(self, fixes_for: Callable[[list[Finding]], Iterable[Fix]]) -> list[Finding]:
        """Apply fixes until none is left, and give the findings that remain."""
        for _ in range(MAX_ROUNDS):
            findings = self._project.findings()
            batches = self._batches(fixes_for(findings))
            if not batches:
                return findings
            self._apply(batches)
            for result in self._project.checker.results(sorted(batches.keys() & self._open)):
                if not was_checked(result):
                    self._give_up(result.path, "it could not be checked after the change, which is a bug in devlint")
        for path in sorted(batches.keys() & self._open):
            self._give_up(path, f"the fixes had not settled after {MAX_ROUNDS} rounds, which is a bug in devlint")
        return self._project.findings()

    def write(self) -> None:
        for path, change in list(self.changes.items()):
            try:
                # Replacing a file needs only its folder to be writable, but a read-only file is meant to stay as it is.
                with open(path, "r+b") as file:
                    is_unchanged = file.read() == change.before
                if not os.stat(path).st_mode & 0o222:
                    self._give_up(path, "it is read-only")
                elif is_unchanged:
                    write_atomically(path, change.after)
                else:
                    self._give_up(path, "it was edited during the run")
            except OSError as error:
                self._give_up(path, reason(error))

    def _batches(self, fixes: Iterable[Fix]) -> dict[str, list[Fix]]:
        by_path: dict[str, set[Fix]] = {}
        for fix in fixes:
            if fix.path in self._open:
                by_path.setdefault(fix.path, set()).add(fix)
        return {path: _compatible(offered) for path, offered in sorted(by_path.items())}

    def _apply(self, batches: dict[str, list[Fix]]) -> None:
        contents = {}
        checked_as = {result.path: result.read.digests.get(result.path) for result in self._project.results}
        for path, chosen in batches.items():
            try:
                data = self._project.checker.disk.read(path)
                if digest(data) != checked_as[path]:
                    raise Unreadable("it was edited during the run")
                contents[path] = apply_edits(path, data, {edit for fix in chosen for edit in fix.edits})
            except Unreadable as error:
                self._give_up(path, error.message)
                continue
            before, _, count = self.changes.get(path, (data, data, 0))
            self.changes[path] = Change(before, contents[path], count + len(chosen))
        self._project.checker.overlay(contents)

    def _give_up(self, path: str, why: str) -> None:
        self.errors.append((path, why))
        self._open.discard(path)
        if path in self.changes:
            self._project.checker.overlay({path: self.changes.pop(path).before})


def _compatible(fixes: set[Fix]) -> list[Fix]:
    """Each starts after the one before it has ended. The others get their turn in the next round."""
    chosen: list[Fix] = []
    reached = (0, 0, 0)
    for fix in sorted(fixes, key=lambda fix: (fix.edits, fix.message)):
        first, last = fix.edits[0].place, fix.edits[-1].place
        if (first.cell, first.row, first.column) > reached:
            chosen.append(fix)
            reached = (last.cell, last.end_row, last.end_column)
    return chosen
