"""From the files' results to the findings that a run reports."""

from __future__ import annotations

import os
from collections.abc import Iterable

from devlint.report.finding import UNREADABLE, UNUSED_SUPPRESSION, Finding, Place, Related, in_order
from devlint.report.summary import Coverage
from devlint.static.driver.baseline import Baseline
from devlint.static.driver.change import Change
from devlint.static.driver.checker import Checker
from devlint.static.driver.discovery import discover
from devlint.static.driver.entry_points import under_their_default_device
from devlint.static.driver.exposure import without_exposed_fixes
from devlint.static.driver.importers import Importers
from devlint.static.driver.result import FileResult
from devlint.static.driver.settings import Resolver

_OWN_CAUSE = "DVL002"  # Its finding and its cause are one place, so no other file can need its suppression.


class Project:
    """The files of one run. It can be asked again after the checker has been given new contents.

    `changed` are the files of a commit, excluded ones too. What they break in the files that import them is reported.
    Whether a fix is right can depend on every importer, so a caller that shows none saves time `with_fixes=False`.
    """

    def __init__(
        self,
        paths: list[str],
        resolver: Resolver,
        checker: Checker,
        changed: list[str] | None = None,
        *,
        importers: Importers | None = None,
        with_fixes: bool = True,
    ) -> None:
        self.paths, self.resolver, self.checker = paths, resolver, checker
        self.results: list[FileResult] = []
        self.baselined = 0
        self._importers, self._with_fixes = importers or Importers(resolver, checker.disk), with_fixes
        self._change = None if changed is None else Change(changed, self._importers)
        every = [*paths, *(self._change.importers if self._change else ())]
        self._rules = {path: resolver.for_file(path).rules_for(path) for path in every}
        self._baseline_paths = {path: resolver.for_file(path).path("baseline") for path in every}
        self._baselines: dict[str, Baseline] = {}

    def open_baselines(self, may_be_new: bool, also: str | None = None) -> list[Baseline]:
        """Before any checking, so that a wrong path is reported at once."""
        named = sorted(filter(None, {*self._baseline_paths.values(), also}))
        self._baselines = {path: Baseline(path, may_be_new=may_be_new) for path in named}
        return list(self._baselines.values())

    def findings(self) -> list[Finding]:
        """Those of the selected rules that are not in a baseline, in order and not yet merged."""
        selected = self._selected()
        new = self._under(None, selected)
        for path, baseline in self._baselines.items():
            new += baseline.new_among(self._under(path, selected))
        self.baselined = len(selected) - len(new)
        return sorted(self._change.without_old(new, self.checker) if self._change else new, key=in_order)

    def coverage(self) -> Coverage:
        return Coverage(
            sum(map(was_checked, self.results)),
            sum(result.unfollowed_calls for result in self.results),
            sum(result.unfollowed_models for result in self.results),
            len(self.unread_imports()),
        )

    def unread_imports(self) -> set[Related]:
        return {one for result in self.results for one in result.unread_imports}

    def update_baseline(self, baseline: Baseline) -> int:
        findings = self._under(baseline.path, self._selected())
        checked = {result.path for result in self.results if was_checked(result)}
        return baseline.update(findings, lambda path, code: path in checked and code in self._rules[path])

    def _under(self, baseline: str | None, findings: list[Finding]) -> list[Finding]:
        return [finding for finding in findings if self._baseline_paths[finding.place.path] == baseline]

    def _selected(self) -> list[Finding]:
        self.results = self.checker.results(list(self._rules))
        used = {key for result in self.results for key in result.used_elsewhere}
        found: list[Finding] = []
        for result in self.results:
            rules = self._rules[result.path]
            found += [finding for finding in result.findings if finding.code in rules]
            if UNUSED_SUPPRESSION in rules and not (self._change and result.path in self._change.importers):
                found += self._unused(result, used)
        found = under_their_default_device(found, self._importers, self.checker)
        found = found if self._with_fixes else [finding._replace(fix=None) for finding in found]
        return sorted(without_exposed_fixes(found, self._importers, self.checker), key=in_order)

    def _unused(self, result: FileResult, used: set[tuple[str, int]]) -> list[Finding]:
        unused = [item for item in result.unused if not item.code or item.code in self._rules[result.path]]
        doubtful = {(result.path, item.offset) for item in unused if item.code != _OWN_CAUSE}
        rings = self._importers.of([result.path])
        while not doubtful <= used and (ring := next(rings, None)):
            others = [path for path in ring if path not in self._rules]
            used.update(key for other in self.checker.results(others) for key in other.used_elsewhere)
        return [item.finding for item in unused if (result.path, item.offset) not in used]


def was_checked(result: FileResult) -> bool:
    return not result.failure and all(finding.code != UNREADABLE for finding in result.findings)


def merged(findings: list[Finding]) -> list[Finding]:
    """One finding for each rule and cause: the first of the gravest, with the others' places added to it."""
    groups: dict[tuple[str, Place] | Finding, list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.code, finding.cause) if finding.cause else finding, []).append(finding)
    kept = []
    for group in groups.values():
        first = next((finding for finding in group if finding.severity == "error"), group[0])
        shown = {first.place, *(related.place for related in first.related)}
        others = [Related(place, "also here") for place in sorted({finding.place for finding in group} - shown)]
        fix = first.fix or next((finding.fix for finding in group if finding.fix), None)
        kept.append(first._replace(related=(*first.related, *others), fix=fix))
    return sorted(kept, key=in_order)


def check_paths(paths: Iterable[str | os.PathLike[str]], *, merge: bool = True) -> list[Finding]:
    """Check files and folders in this process, with every rule, no cache and no configuration.

    For tests and benchmarks. An internal error is raised, as a RuntimeError.
    """
    resolver = Resolver(isolated=True)
    project = Project(discover([os.fspath(path) for path in paths], resolver), resolver, Checker())
    findings = project.findings()
    for result in project.results:
        if result.failure:
            raise RuntimeError(f"internal error while checking {result.path}\n{result.failure}")
    return merged(findings) if merge else findings
