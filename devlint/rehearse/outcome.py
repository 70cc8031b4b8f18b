"""A rehearsal's verdict, and its report."""

from __future__ import annotations

import signal
from typing import NamedTuple

from devlint.launch import verdict
from devlint.launch.ledger import Entry
from devlint.live.findings import Finding
from devlint.rehearse.runs import Run, Runs
from devlint.rehearse.sections import SECTIONS
from devlint.reporting.policy import Policy
from devlint.text import counted, harmless, harmless_lines

_LINES_OF_A_FAILURE = 30
_SIGNALS = {128 + number: number.name for number in signal.Signals}


class Outcome(NamedTuple):
    status: int
    findings: list[Finding]
    doubts: list[str]
    report: str


def judge(runs: Runs, policy: Policy) -> Outcome:
    sections = [section(runs) for section in SECTIONS]
    compared = [finding for section in sections for finding in section.findings]
    ignored = runs.request.options.ignored_codes
    wanted = [each for each in compared if policy.fate(each) == "reported" and each.code not in ignored]
    by_cause = {finding.cause: (finding, "") for finding in wanted}
    for run in reversed(runs.all):
        caught = [entry.about for entry in run.seen.caught]
        for finding in run.seen.findings:
            when = ["On resuming"] * run.options.resuming + ["The job caught this error"] * (finding in caught)
            by_cause[finding.cause] = finding, "".join(f"{each}:\n" for each in when)
    unsure = {cause: by_cause.pop(cause)[0] for section in sections for cause in section.unsure}
    shown = sorted(by_cause.values(), key=lambda pair: (pair[0].severity != "error", pair[1]))
    findings = [finding for finding, _ in shown]
    # A finding that a full disk left no text of still counts.
    entries = [entry for run in runs.all for entry in (*run.seen.errors, *run.seen.caught)]
    has_errors = any(each.key not in unsure for each in entries) or any(each.severity == "error" for each in findings)

    failed = next((run for run in runs.all if _failed_by_itself(run)), None)
    doubts = [*_endings(runs, failed), *(doubt for section in sections for doubt in section.doubts)]
    doubts = list(dict.fromkeys(doubts))
    status = 1 if has_errors else verdict.INCONCLUSIVE if doubts else int(any(map(policy.fails, findings)))
    notes = [each.text for run in runs.all for each in run.seen.warnings if isinstance(each.about, str)]
    blocks = [f"{when}{finding}" for finding, when in shown]
    blocks += [f"Not counted, since a real run may not meet it:\n{finding}" for finding in unsure.values()]
    blocks += [f"note: {harmless_lines(note)}" for note in dict.fromkeys(notes)]
    blocks += [_failure(failed) if failed else "", *map(_whereabouts, runs.all), *(each.text for each in sections)]
    waived = [*(each for run in runs.all for each in run.seen.waived), *(Entry(f) for f in compared if f not in wanted)]
    caveats = [f" {caveat}." for section in sections for caveat in section.caveats]
    blocks.append(_closing(status, findings, doubts, waived, runs) + "".join(caveats))
    return Outcome(status, findings, doubts, "".join(f"\n{block}\n" for block in blocks if block))


def _failed_by_itself(run: Run) -> bool:
    """A device error or a limit of the simulator that ended it is told as that."""
    if run.interrupted or not run.failed:
        return False
    return bool(run.ledger.findings("crash")) or not (_fatal(run.seen.errors) or run.ledger.findings("limit"))


def _fatal(errors: list[Entry]) -> list[Entry]:
    return [entry for entry in errors if not getattr(entry.about, "passed_over", False)]


def _ended_by_a_hidden_error(run: Run) -> bool:
    return not run.ledger.findings("crash") and any(
        each in run.seen.waived for each in _fatal(run.ledger.findings("error"))
    )


def _endings(runs: Runs, failed: Run | None) -> list[str]:
    if any(run.interrupted for run in runs.all):
        return ["the rehearsal was interrupted"]
    if failed:
        subject = "the resumed job" if failed.options.resuming else "the job"
        if crashes := failed.ledger.findings("crash"):
            return [f"{subject} raised {harmless(crashes[0].text)}"]
        if _ended_by_a_hidden_error(failed):
            return [f"{subject} could not go on after an error that is hidden"]
        name = _SIGNALS.get(failed.ending.status)
        return [f"{subject} was ended by {name}" if name else f"{subject} exited with status {failed.ending.status}"]
    stops = [f"the job had not ended at {run.ending.stopped_by}" for run in runs.all if run.ending.stopped_by]
    # A resumed job with nothing left to do need not touch a GPU.
    return stops + [
        doubt for run in runs.all if run is runs.first or run.steps or run.failed for doubt in run.seen.doubts
    ]


def _failure(run: Run) -> str:
    if _ended_by_a_hidden_error(run):
        return ""
    words = next(iter(run.ledger.notes("traceback").values()), run.last_words)
    lines = [line.rpartition("\r")[2] for line in words.replace("\r\n", "\n").strip().split("\n")]
    shown = harmless_lines("\n".join(f"  {line}".rstrip() for line in lines[-_LINES_OF_A_FAILURE:]))
    suspects = {
        "shortened": "it was shortened (try --no-shortening)",
        "skipped": "a command was skipped",
        "refused": "an upload was refused",
        "invented": "it read an invented value (try --values)",
    }
    causes = [text for topic, text in suspects.items() if run.ledger.notes(topic)]
    if run.ending.status == 128 + getattr(signal, "SIGKILL", 0):
        causes.append("this machine ran out of RAM (--gpu-memory holds large tensors without values)")
    if run.options.is_hollow and _SIGNALS.get(run.ending.status) in ("SIGSEGV", "SIGBUS"):
        causes.append("compiled code wrote to a tensor without values (try --values)")
    title = f"The {'resumed ' * run.options.resuming}job failed, and not with a device error"
    suspicion = f"The cause may be that {', or that '.join(causes)}." if causes else ""
    return "\n".join(filter(None, [title, shown, suspicion]))


def _whereabouts(run: Run) -> str:
    waiting = sorted(entry.text for entry in run.ledger.findings("waiting"))
    return "\n  ".join(["The stop found the job here", *waiting]) if waiting and run.ending.stopped_by else ""


def _closing(status: int, findings: list[Finding], doubts: list[str], waived: list[Entry], runs: Runs) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    counts = [
        counted(number, noun) for number, noun in ((errors, "error"), (len(findings) - errors, "warning")) if number
    ]
    word = {0: "passed", 1: "failed", verdict.INCONCLUSIVE: "inconclusive"}[status]
    gpus = counted(runs.first.options.gpus or 0, "simulated GPU")
    sentences = [f"devlint: {word}, with {' and '.join(counts) or 'no findings'}, on {gpus}"]
    if doubts:
        reasons = "; ".join(doubts).rstrip(".")
        sentences.append(reasons[0].upper() + reasons[1:])
    if waived:
        sentences.append(verdict.left_aside(waived))
    return ". ".join(sentences) + "."
