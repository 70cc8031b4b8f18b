"""`--changed`: what a commit breaks in the files that it does not touch."""

from __future__ import annotations

import os

from devlint.report.finding import Finding
from devlint.static.driver.checker import Checker
from devlint.static.driver.git import History
from devlint.static.driver.importers import Importers


class Change:
    def __init__(self, named: list[str], importers: Importers) -> None:
        self._history = History(os.getcwd())
        # A hook is not told of deleted files, yet without one an import may lead to another.
        self._paths = {*named, *self._history.deleted()}
        tracked = self._history.tracked()
        modules = (path for path in tracked if path.endswith(".py"))
        links = {path for path in modules if os.path.islink(path) and os.path.realpath(path) in self._paths}
        users = set(importers.all_of(self._paths | links))
        # A scratch file is no part of the commit, and must not hold it up.
        self.importers = dict.fromkeys(sorted(users & tracked))

    def without_old(self, findings: list[Finding], checker: Checker) -> list[Finding]:
        """Less the findings that the importers had before the change."""
        suspects = sorted({finding.place.path for finding in findings} & self.importers.keys())
        if not suspects:
            return findings
        contents = {path: self._history.content(path) for path in self._paths}
        targets = {path: os.path.realpath(path) for path in checker.files_read()}  # An import may lead through a link.
        before = checker.supposing({path: contents[to] for path, to in targets.items() if to in contents} | contents)
        old = {(one.place, one.code, one.severity) for result in before.results(suspects) for one in result.findings}
        return [one for one in findings if (one.place, one.code, one.severity) not in old]
