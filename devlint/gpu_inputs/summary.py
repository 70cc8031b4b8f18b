"""The closing summary, and the records for `--devlint-report`."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from devlint.gpu_inputs.results import Results
from devlint.live.frames import Place
from devlint.report.finding import Finding, in_order
from devlint.reporting.placing import placing_lines
from devlint.reporting.policy import Policy
from devlint.reporting.records import as_record
from devlint.text import counted, harmless

_ERRORS_SHOWN = 5


class Summary(NamedTuple):
    lines: list[str]
    records: list[Finding]
    fails: bool


def summarise(results: Results, policy: Policy, verbose: bool) -> Summary:
    lines: list[str] = []
    records, fails, tally = [], False, Counter[str]()
    for finding, test in sorted(results.findings.values(), key=lambda pair: pair[0].to_edit or pair[0].stack[0]):
        fate = policy.fate(finding)
        tally[finding.severity if fate == "reported" else fate] += 1
        if fate == "reported":
            lines += [*finding.report.splitlines(), f"shown by: {harmless(test)}", ""]
            records.append(as_record(finding, policy.path))
            fails |= policy.fails(finding)
    lines += [*_repeated(results.repeated, verbose), *_coverage(results, verbose)]
    found = [counted(tally[severity], severity) for severity in ("error", "warning") if tally[severity]]
    hidden = [f"{tally[fate]} {fate}" for fate in ("suppressed", "in the baseline") if tally[fate]]
    verdict = f"devlint: {' and '.join(found) or 'no findings'} in {counted(results.calls, 'call')} with GPU inputs"
    return Summary([*lines, "; ".join([verdict, *hidden])], sorted(records, key=in_order), fails)


def _repeated(tests: dict[str, str], verbose: bool) -> Iterator[str]:
    if tests:
        yield f"{counted(len(tests), 'test')} stopped early with GPU inputs, and ran again without them:"
    first_test = {error: test for test, error in sorted(tests.items(), reverse=True)}
    errors = sorted(first_test.items())
    for error, test in errors if verbose else errors[:_ERRORS_SHOWN]:
        yield from (f"  {harmless(error)}", f"    in {harmless(test)}")
    if not verbose and len(errors) > _ERRORS_SHOWN:
        yield f"  ... and {counted(len(errors) - _ERRORS_SHOWN, 'other error')} (-v lists them)"


def _coverage(results: Results, verbose: bool) -> Iterator[str]:
    ran = defaultdict(set)
    for place in results.lines:
        ran[os.path.abspath(place.filename)].add(place.line)
    every = [(path, placing) for path in sorted(results.files) for placing in placing_lines(path)]
    missed = [Place(path, placing.line) for path, placing in every if not placing.ran(ran[path])]
    line = (
        f"{len(every) - len(missed):,} of {counted(len(every), 'line')} that make or move a tensor ran with GPU inputs"
    )
    yield line + ("" if not missed else ". These did not:" if verbose else " (-v lists the others)")
    yield from (f"  {place}  {harmless(place.source())}" for place in missed if verbose)
