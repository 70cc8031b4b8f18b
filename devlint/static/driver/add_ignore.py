"""`--add-ignore`: the suppression comments that would silence a list of findings."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from devlint.report.finding import INVALID_SUPPRESSION, UNREADABLE, UNUSED_SUPPRESSION, Edit, Finding, Fix
from devlint.static.driver.disk import Disk
from devlint.static.driver.suppression import Suppressions
from devlint.static.source.decode import read_source
from devlint.static.source.file import Source
from devlint.static.source.scan import STRING

_TO_BE_MENDED = (UNREADABLE, UNUSED_SUPPRESSION, INVALID_SUPPRESSION)
_EXPORTED = "# MAGIC "  # Each row of such a cell in a Databricks export has it.
_BEFORE_PYTHON = (">>>", "...", "%python", "%pyspark", _EXPORTED)  # The rest of the row is plain Python.


def suppressions_for(findings: list[Finding], disk: Disk) -> Iterator[Fix]:
    """Two for one line conflict, so the second is added to the first's comment in the next round."""
    wanted = (finding for finding in findings if finding.code not in _TO_BE_MENDED)
    for path, group in itertools.groupby(wanted, key=lambda finding: finding.place.path):
        source = read_source(path, disk.read(path))
        existing = Suppressions(source)
        for finding in group:
            offset, content = _insertion(source, existing, finding)
            yield Fix(f"suppress {finding.code}", True, (Edit(source.place(offset, offset), content),))


def _insertion(source: Source, existing: Suppressions, finding: Finding) -> tuple[int, str]:
    start, end = source.offsets(finding.place)
    comment = f"# devlint: ignore[{finding.code}]"
    for row in (source.row(start), source.row(end)):
        if _is_magic(source, row):
            break
        if directive := existing.extendable(row):
            return directive.start("codes") + len(directive["codes"].rstrip(", \t")), f", {finding.code}"
        row_end = source.row_starts[row + 1] - 1
        in_string = source.scan.code.startswith(STRING, row_end)
        if not in_string and not source.scan.code.endswith("\\", 0, row_end) and not _in_field(source, row_end):
            return source.row_starts[row] + len(source.written_lines[row].rstrip()), "  " + comment
    statement = source.scan.lines[source.line_at(start)][0]
    row_start = source.row_starts[source.row(statement)]
    indent = source.text[row_start:statement]
    if source.written_lines[source.row(statement)].startswith(_EXPORTED):
        indent = _EXPORTED + indent[len(_EXPORTED) :]
    return row_start, f"{indent}{comment}\n"


def _is_magic(source: Source, row: int) -> bool:
    """A magic or a shell would be given the comment as an argument."""
    return source.is_masked(row) and not source.written_lines[row].lstrip().startswith(_BEFORE_PYTHON)


def _in_field(source: Source, offset: int) -> bool:
    """Within the braces of an f-string, where a comment is an error before Python 3.12."""
    code, depth = source.scan.code, 0
    line_start = source.scan.lines[source.line_at(offset)][0]
    for at in reversed(range(line_start, offset)):
        depth += {")": 1, "(": -1}.get(code[at], 0)
        if depth < 0:
            if source.text[at] == "{" and code[at - 1] in (STRING, ")"):
                return True
            depth = 0
    return False
