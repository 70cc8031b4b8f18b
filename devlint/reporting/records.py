"""A run-time finding as one of `check`'s, for its output formats."""

from __future__ import annotations

from collections.abc import Iterable

from devlint import report
from devlint.live import findings as live
from devlint.live import frames
from devlint.report.finding import Finding, Related, in_order
from devlint.report.style import Style
from devlint.reporting.sources import line_of, scope_of


def events_of(finding: live.Finding) -> list[tuple[str, frames.Place]]:
    """Every line that the finding shows, with its label."""
    events = [live.Event("called from" if at else "fails here", place) for at, place in enumerate(finding.stack)]
    for offender in sorted(finding.offenders, key=lambda each: each.device == each.expected):
        events += [live.Event(f"{offender.name}: {label.strip()}", place) for label, place in offender.trail]
    return [(label.strip(), place) for label, place in [*events, *finding.trail] if place]


def as_record(finding: live.Finding, fallback: str) -> Finding:
    """It stands at the line to edit. `fallback` is the file for a finding that has no line at all."""
    events = events_of(finding)
    at = finding.to_edit or (events[0][1] if events else frames.Place(fallback, 1))
    label = next((label for label, place in events if place == at), "")
    related = dict.fromkeys(Related(line_of(place), label) for label, place in events if place != at)
    place = line_of(at)
    return Finding(
        finding.code,
        finding.severity,
        finding.message,
        place,
        label,
        tuple(related),
        finding.help,
        scope=scope_of(place),
    )


def rendered(output_format: str, findings: Iterable[live.Finding], fallback: str, doubts: Iterable[str] = ()) -> str:
    """In one of `check`'s formats. `doubts` say why the findings may not be all."""
    records = sorted((as_record(finding, fallback) for finding in findings), key=in_order)
    unchecked = tuple(doubts)
    return report.render(output_format, records, Style(unchecked=unchecked, is_complete=not unchecked))
