"""Hold `devlint check` to a case's marks. As a script, it lists the cases that disagree: see README.md."""

import re
import sys
import tempfile
from pathlib import Path

from devlint.static.driver import check_paths
from tests.rules.casebook import all_cases, without_git
from tests.rules.revealing import wrong_devices


def places(finding, root):
    """The finding's primary place and its related ones, as (file, row)."""
    spots = [finding.place, *(related.place for related in finding.related)]
    return [(Path(spot.path).resolve().relative_to(root.resolve()).as_posix(), spot.row) for spot in spots]


@without_git()
def disagreements(case, root):
    """One line for each finding that no mark expects, and for each mark that is not met."""
    case.write(root)
    unmet, lines = case.expectations, wrong_devices(case, root)
    for finding in check_paths([root]):
        spots = places(finding, root)
        fitting = [
            mark
            for mark in case.expectations
            if (mark.code, mark.severity) == (finding.code, finding.severity) and (mark.file, mark.row) in spots
        ]
        if met := next((mark for mark in fitting if mark in unmet), None):
            unmet.remove(met)
        else:
            fault = "repeated" if fitting else "unexpected"
            lines.append(f"{case.place(*spots[0])} {fault} {finding.severity} {finding.code}: {finding.message}")
    return lines + [f"{case.place(m.file, m.row)} missing {m.severity} {m.code}" for m in unmet if m.required]


def main(pattern=""):
    cases = [case for case in all_cases() if re.search(pattern, case.id)]
    failed = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                lines = disagreements(case, Path(folder))
            except RuntimeError as error:
                lines = [f"{case.page.name}:{case.row} crash: {' | '.join(str(error).strip().splitlines()[-4:])}"]
        failed += bool(lines)
        for line in lines:
            print(f"{line}  [{case.title}]")
    print(f"{len(cases) - failed} of {len(cases)} cases agree")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
