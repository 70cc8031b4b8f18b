"""What was asked of a rehearsal, and what its runs left to judge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from devlint.launch.ledger import Count, Ledger
from devlint.launch.options import Options
from devlint.launch.verdict import Ending, Seen
from devlint.live.findings import Finding


class Request(NamedTuple):
    options: Options  # Its `gpus` is None if the rehearsal is to choose.
    arguments: Sequence[str]  # What would follow `python`.
    resume_arguments: Sequence[str] | None = None
    keep_files: bool = False
    verbose: bool = False


class Run(NamedTuple):
    """The job, once. Its ledger lasts until the rehearsal is judged."""

    options: Options
    ledger: Ledger
    ending: Ending
    seen: Seen
    last_words: str  # The end of its standard error.
    interrupted: bool = False

    @property
    def steps(self) -> int:
        """Of the rank that took most."""
        return max((counts[Count.STEPS] for counts in self.seen.processes), default=0)

    @property
    def failed(self) -> bool:
        return bool(self.ending.status or self.ledger.findings("crash"))

    @property
    def loaded(self) -> list[str]:
        return loaded_in(self.ledger)


def loaded_in(ledger: Ledger) -> list[str]:
    """The earlier run's checkpoints that a run has read. A copy may be a backup, and counts only if a load follows."""
    has_loaded = any(counts[Count.LOADS] for counts in ledger.all_counts())
    return list(ledger.notes("loaded") or (ledger.notes("copied") if has_loaded else ()))


class Saved(NamedTuple):
    path: str  # As the job sees it.
    written: float
    verdict: str  # Where it would load.
    is_checkpoint: bool  # Not a cache that was filled before training began.
    has_optimizer: bool


class Runs(NamedTuple):
    request: Request
    first: Run
    saved: Sequence[Saved] = ()  # Oldest first.
    resumed: Run | None = None  # None if there was nothing to resume from, or the job does not do so by itself.

    @property
    def all(self) -> list[Run]:
        return [self.first, self.resumed] if self.resumed else [self.first]

    def notes(self, topic: str) -> dict[str, Any]:
        """Of all runs. Where they share a key, the first run's counts."""
        first = self.first.ledger.notes(topic)
        return first | (self.resumed.ledger.notes(topic) if self.resumed else {}) | first


class Section(NamedTuple):
    """One part of the report."""

    text: str = ""  # Harmless already.
    doubts: Sequence[str] = ()  # Clauses that say why a rehearsal with no error is inconclusive.
    findings: Sequence[Finding] = ()  # Those that only a comparison of the runs shows.
    unsure: Sequence[str] = ()  # The causes of findings that may be the rehearsal's own doing. A doubt says why.
    caveats: Sequence[str] = ()  # Sentences that qualify any verdict.
