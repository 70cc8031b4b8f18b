"""The worker's answers about the open files, in devlint's own terms. It keeps what an edit has not touched."""

from __future__ import annotations

import os

from devlint.report.errors import UsageError
from devlint.report.finding import Edit, Finding, Fix, Place
from devlint.server.devices import Devices
from devlint.server.messages import Checked, Described, Remedy, Rows, Snapshot
from devlint.static.driver.add_ignore import suppressions_for
from devlint.static.driver.checker import Checker
from devlint.static.driver.discovery import is_forced_out
from devlint.static.driver.disk import Disk
from devlint.static.driver.entry_points import gpu_default
from devlint.static.driver.importers import Importers
from devlint.static.driver.project import Project, merged
from devlint.static.driver.settings import Resolver
from devlint.static.source import notebook
from devlint.static.source.decode import decode
from devlint.static.source.edits import with_line_ends_of


class Engine:
    def __init__(self) -> None:
        self._checker = Checker()
        self._snapshot = Snapshot(-1, -1, {})
        self._devices: dict[str, Devices] = {}

    def see(self, snapshot: Snapshot) -> None:
        if snapshot.revision == self._snapshot.revision:
            return
        disk = Disk(snapshot.buffers)
        self._checker.look_again(disk)
        # Not every editor reports changes on disk, so settings and imported files are read anew at each edit.
        self._resolver = Resolver({"force-exclude": True})
        if snapshot.disk_revision == self._snapshot.disk_revision:
            self._importers.follow(disk)
        else:
            self._importers: Importers = Importers(self._resolver, disk)
        self._snapshot, self._devices = snapshot, {}

    def check(self, path: str) -> Checked:
        try:
            project = self._project(path, with_fixes=False)
            findings = merged(project.findings())
        except UsageError as error:
            return Checked(trouble=error.message, settings=frozenset(self._resolver.files()))
        if failure := next((result.failure for result in project.results if result.failure), ""):
            return Checked(trouble=f"internal error; this is a bug in devlint, please report it\n{failure}")
        gaps = [gap for result in project.results for gap in result.unchecked]
        return Checked(tuple(findings), tuple(gaps), settings=frozenset(self._resolver.files()))

    def remedies(self, path: str, rows: Rows) -> list[Remedy]:
        if not any(rows.touch(finding.place) for finding in self.check(path).findings):
            return []  # Editors ask at each move of the cursor, and to prove a fix may mean checking every importer.
        findings = merged(self._project(path, with_fixes=True).findings())
        return [remedy for finding in findings if rows.touch(finding.place) for remedy in self._remedies(finding)]

    def hover(self, path: str, place: Place) -> Described | None:
        return self._devices_in(path).at(place)

    def hints(self, path: str, rows: Rows) -> list[Described]:
        return self._devices_in(path).assigned(rows)

    def _project(self, path: str, with_fixes: bool) -> Project:
        is_left_out = is_forced_out(path, self._resolver) or "site-packages" in path.split(os.sep)
        paths = [] if is_left_out else [path]
        project = Project(paths, self._resolver, self._checker, importers=self._importers, with_fixes=with_fixes)
        project.open_baselines(may_be_new=False)
        return project

    def _remedies(self, finding: Finding) -> list[Remedy]:
        offered: list[tuple[str, Fix]] = []
        if fix := finding.fix:
            elsewhere = "" if fix.path == finding.place.path else f", in {os.path.basename(fix.path)}"
            offered.append(
                (f"{fix.message[:1].upper()}{fix.message[1:]}{elsewhere}{'' if fix.safe else ' (unsafe)'}", fix)
            )
        offered += [(f"Ignore {finding.code} here", one) for one in suppressions_for([finding], self._checker.disk)]
        return [Remedy(finding, title, self._as_saved(one), one is fix and one.safe) for title, one in offered]

    def _as_saved(self, fix: Fix) -> tuple[Edit, ...]:
        data = self._checker.disk.read(fix.path)
        texts = notebook.cell_texts(data) if notebook.is_notebook(fix.path) else {0: decode(fix.path, data)[0]}
        return tuple(with_line_ends_of(texts[edit.place.cell], [edit])[0] for edit in fix.edits)

    def _devices_in(self, path: str) -> Devices:
        if path not in self._devices:
            try:
                given = gpu_default(path, self._importers, self._checker)
            except UsageError:  # The file's findings say what is wrong with the settings.
                given = ""
            self._devices[path] = Devices(path, self._checker.workspace(), given)
        return self._devices[path]
