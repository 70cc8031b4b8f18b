"""Which run-time findings the project wants to hear of: by `[tool.devlint]`, suppression comments and the baseline."""

from __future__ import annotations

import os
from typing import Literal

from devlint.live import findings as live
from devlint.live import frames
from devlint.report.finding import Place
from devlint.reporting.records import events_of
from devlint.reporting.sources import line_of, scope_of, source_of, statement_of
from devlint.static.driver.baseline import Baseline
from devlint.static.driver.settings import Resolver, Settings
from devlint.static.driver.suppression import Suppressions

Fate = Literal["reported", "turned off", "suppressed", "in the baseline"]


class Policy:
    """`path` is the program or the package. Raises UsageError for settings or a baseline that cannot be read."""

    def __init__(self, path: str, resolver: Resolver | None = None) -> None:
        self.path = os.path.abspath(path)
        self.resolver = resolver or Resolver()
        self.settings = self.resolver.for_run([self.path if os.path.isdir(path) else os.path.dirname(self.path)])
        self._baselines: dict[str, Baseline] = {}
        self._baseline(self.settings)

    def fate(self, finding: live.Finding) -> Fate:
        lines = [line_of(place) for place in _own_lines(finding)]
        path = lines[0].path if lines else self.path
        settings = self._settings_for(finding)
        if finding.code not in settings.rules_for(path):
            return "turned off"
        if any(_is_suppressed(finding.code, line) for line in lines):
            return "suppressed"
        baseline = self._baseline(settings)
        if baseline and any(baseline.knows(finding.code, statement_of(line), scope_of(line)) for line in lines):
            return "in the baseline"
        return "reported"

    def fails(self, finding: live.Finding) -> bool:
        """Whether a finding that is reported fails a check."""
        return finding.severity == "error" or self._settings_for(finding).get("fail-on") != "error"

    def _settings_for(self, finding: live.Finding) -> Settings:
        own = (self.resolver.for_file(os.path.abspath(place.filename)) for place in _own_lines(finding)[:1])
        return next((settings for settings in own if settings.file), self.settings)

    def _baseline(self, settings: Settings) -> Baseline | None:
        path = settings.path("baseline")
        if path and path not in self._baselines:
            self._baselines[path] = Baseline(path)
        return self._baselines[path] if path else None


def _own_lines(finding: live.Finding) -> list[frames.Place]:
    """Where it fails, and its causes. Not their callers: a comment there is about that line's own findings."""
    causes = [place for label, place in events_of(finding) if not label.endswith("called from")]
    return list(dict.fromkeys(filter(None, [finding.to_edit, *causes])))


def _is_suppressed(code: str, line: Place) -> bool:
    source = source_of(line.path)
    if source is None or not line.lines:
        return False
    comments = Suppressions(source)
    return any(comments.covering(code, place) for place in (line, statement_of(line)))
