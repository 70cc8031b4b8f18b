"""`--fix`, `--diff` and `--add-ignore`: change files in memory until nothing is left to change, then write them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from devlint.report.finding import Edit, Finding, Fix, Place
from devlint.static.driver.disk import digest, write_atomically
from devlint.static.driver.errors import reason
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
        self._withdrawn: set[Fix] = set()
        self._batch_sizes: dict[str, int] = {}

    def settle(self, fixes_for: Callable[[list[Finding]], Iterable[Fix]]) -> list[Finding]:
        """Apply fixes until none is left, and give the findings that remain."""
        findings = self._project.findings()
        for _ in range(MAX_ROUNDS):
            for_errors = {finding.fix for finding in findings if finding.fix and finding.severity == "error"}
            batches = self._batches(fixes_for(findings), for_errors)
            if not batches:
                return [one._replace(fix=None) if one.fix in self._withdrawn else one for one in findings]
            errors_before, earlier = self._errors(), dict(self.changes)
            self._apply(batches)
            self._project.findings()
            errors = self._errors()
            counts_before, counts = _by_file(errors_before), _by_file(errors)
            dead_ends = _new_dead_ends(errors_before, errors)
            checked = {result.path for result in self._project.results if was_checked(result)}
            for path in sorted(batches.keys() & self._open):
                if path not in checked:
                    self._give_up(path, "it could not be checked after the change, which is a bug in devlint")
                # Mending an error may uncover the next one, but must not leave one of its own making.
                elif blamed := _pointed_at(batches[path], dead_ends.get(path, ())):
                    self._take_back(path, earlier.get(path))
                    self._withdrawn.update(blamed)
                # Code with only a warning worked, and must still work. Halving the batch finds the fix to blame.
                elif counts[path] > counts_before[path] and for_errors.isdisjoint(batches[path]):
                    self._take_back(path, earlier.get(path))
                    if len(batches[path]) == 1:
                        self._withdrawn.update(batches[path])
                    else:
                        self._batch_sizes[path] = len(batches[path]) // 2
            findings = self._project.findings()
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

    def _batches(self, fixes: Iterable[Fix], for_errors: set[Fix]) -> dict[str, list[Fix]]:
        """What to try next in each file. The fixes for errors go first, and on their own."""
        by_path: dict[str, set[Fix]] = {}
        for fix in fixes:
            if fix.path in self._open and fix not in self._withdrawn:
                by_path.setdefault(fix.path, set()).add(fix)
        return {
            path: _compatible(offered & for_errors or offered)[: self._batch_sizes.pop(path, None)]
            for path, offered in sorted(by_path.items())
        }

    def _errors(self) -> list[Finding]:
        """Of every rule, selected or not."""
        return [one for result in self._project.results for one in result.findings if one.severity == "error"]

    def _take_back(self, path: str, earlier: Change | None) -> None:
        original = self.changes.pop(path).before
        if earlier is not None:
            self.changes[path] = earlier
        self._project.checker.overlay({path: earlier.after if earlier else original})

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


def _places(finding: Finding) -> list[Place]:
    return [finding.place, *(related.place for related in finding.related)]


def _by_file(errors: list[Finding]) -> Counter[str]:
    """Each is counted in every file that it points into."""
    return Counter(path for error in errors for path in {place.path for place in _places(error)})


def _new_dead_ends(before: list[Finding], after: list[Finding]) -> dict[str, list[Place]]:
    """By file, the places of the errors that have no fix, and were not there before."""

    def key(error: Finding) -> tuple[str, str, str]:
        return error.place.path, error.code, error.message

    new = Counter(key(one) for one in after if not one.fix) - Counter(key(one) for one in before if not one.fix)
    places: dict[str, list[Place]] = {}
    for error in after:
        for place in _places(error) if not error.fix and key(error) in new else ():
            places.setdefault(place.path, []).append(place)
    return places


def _pointed_at(batch: list[Fix], places: Iterable[Place]) -> set[Fix]:
    """The fixes that wrote on the rows of these places, which are those of the file after the batch."""
    rows = {(place.cell, row) for place in places for row in range(place.row, place.end_row + 1)}
    found: set[Fix] = set()
    shift = Counter[int]()  # The rows gained so far in each cell.
    edits = sorted((edit, fix) for fix in batch for edit in fix.edits) if rows else []
    for (place, content), fix in edits:
        first = place.row + shift[place.cell]
        written = range(first, first + len(content.removesuffix("\n").split("\n"))) if content else ()
        if any((place.cell, row) in rows for row in written):
            found.add(fix)
        shift[place.cell] += content.count("\n") - (place.end_row - place.row)
    return found


def _compatible(fixes: set[Fix]) -> list[Fix]:
    """As many as can be applied together. The others get their turn in the next round."""
    chosen: list[Fix] = []
    by_row: dict[tuple[int, int], list[Edit]] = {}
    for fix in sorted(fixes, key=lambda fix: (fix.edits, fix.message)):
        rows = [
            ((edit.place.cell, row), edit)
            for edit in fix.edits
            for row in range(edit.place.row, edit.place.end_row + 1)
        ]
        if not any(_touch(edit, other) for row, edit in rows for other in by_row.get(row, ())):
            chosen.append(fix)
            for row, edit in rows:
                by_row.setdefault(row, []).append(edit)
    return chosen


def _touch(one: Edit, other: Edit) -> bool:
    """Whether two edits overlap, or their order would be in doubt."""
    (start, end), (other_start, other_end) = (
        ((place.row, place.column), (place.end_row, place.end_column)) for place in (one.place, other.place)
    )
    if start == end or other_start == other_end:
        return start <= other_end and other_start <= end
    return start < other_end and other_start < end
