"""The closing count, and `--statistics`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from devlint.report.finding import Finding
from devlint.report.json import document
from devlint.report.style import Style, rule_name
from devlint.text import counted


class Coverage(NamedTuple):
    """The files that were looked at, and what could not be followed from them."""

    files: int
    calls: int
    models: int
    imports: int


def summary(findings: Sequence[Finding], style: Style, fixed: int, baselined: int, coverage: Coverage) -> str:
    unchecked = len(style.unchecked)
    errors = sum(finding.severity == "error" for finding in findings)
    kinds = [counted(count, noun) for count, noun in ((errors, "error"), (len(findings) - errors, "warning")) if count]
    lines = [f"Applied {counted(fixed, 'fix')}."] if fixed else []
    known = f" ({baselined:,} in the baseline)" if baselined else ""
    if not findings:
        lines.append(f"No findings in what was checked{known}." if unchecked else f"All checks passed!{known}")
    elif fixed:
        lines.append(f"{' and '.join(kinds)} remain{'s' if len(findings) == 1 else ''}{known}.")
    else:
        lines.append(f"Found {' and '.join(kinds)}{known}.")
    if unchecked:
        lines.append(f"{counted(unchecked, 'place')} {'was' if unchecked == 1 else 'were'} not checked.")
    fixable = sum(map(style.would_fix, findings))
    unsafe = sum(map(style._replace(unsafe_fixes=True).would_fix, findings)) - fixable
    if fixable:
        flags = "--fix --unsafe-fixes" if style.unsafe_fixes else "--fix"
        more = f" ({unsafe:,} more with `--unsafe-fixes`)" if unsafe else ""
        lines.append(f"[{style.paint('*', 'cyan')}] {fixable:,} fixable with `{flags}`{more}.")
    elif unsafe:
        lines.append(f"{unsafe:,} fixable with `--fix --unsafe-fixes`; preview with `--diff --unsafe-fixes`.")
    return "".join(line + "\n" for line in (*lines, _looked_at(coverage)))


def _looked_at(coverage: Coverage) -> str:
    counts = {"call": coverage.calls, "model": coverage.models, "imported file": coverage.imports}
    missed = [counted(count, noun) for noun, count in counts.items() if count]
    listed = " and ".join(filter(None, [", ".join(missed[:-1]), *missed[-1:]]))
    rest = f"; could not follow {listed} (`-v` says where)" if missed else ""
    return f"Looked at {counted(coverage.files, 'file')}{rest}."


def statistics(findings: Sequence[Finding], style: Style, as_json: bool) -> str:
    """A count for each rule, the commonest first."""
    counts = sorted(Counter(finding.code for finding in findings).items(), key=lambda item: (-item[1], item[0]))
    fixable = Counter(finding.code for finding in findings if style.would_fix(finding))
    if as_json:
        rows = [
            {
                "code": code,
                "name": rule_name(code),
                "count": n,
                "fixable": fixable[code] == n,
                "fixable_count": fixable[code],
            }
            for code, n in counts
        ]
        return document(rows)
    width = len(str(counts[0][1])) if counts else 0
    lines = []
    for code, count in counts:
        mark = ("[*] " if fixable[code] == count else "[-] " if fixable[code] else "[ ] ") if fixable else ""
        lines.append(f"{count:>{width}}\t{style.paint(code, 'red')}\t{mark}{rule_name(code)}\n")
    return "".join(lines)
