"""Bugs restated from public reports, each with its repair, and correct programs that look suspicious."""

import json
import shutil
from pathlib import Path

import pytest

from devlint.static.driver import check_paths
from tests.rules.checking import places

FOLDER = Path(__file__).parent / "known_bugs"
PAIRS = sorted((FOLDER / "pairs").iterdir())
CORRECT = [*(next(pair.glob("good*")) for pair in PAIRS), *sorted((FOLDER / "clean").glob("*.py"))]
FRAGILE_ORDER = ("DVL001", "warning")  # It may be said of a program that works, and does not explain a crash.
RELATED_COUNTED = 3


def findings(program, root):
    if program.is_dir():
        shutil.copytree(program, root, dirs_exist_ok=True)
    else:
        shutil.copyfile(program, root / "main.py")
    return check_paths([root])


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_the_bug_is_found(pair, tmp_path):
    facts = json.loads((pair / "case.json").read_text(encoding="utf-8"))
    wanted = {(name or "main.py", int(row)) for name, _, row in (str(line).rpartition(":") for line in facts["lines"])}
    reported = {
        place
        for finding in findings(next(pair.glob("bad*")), tmp_path)
        if facts["effect"] != "crash" or (finding.code, finding.severity) != FRAGILE_ORDER
        for place in places(finding, tmp_path)[: 1 + RELATED_COUNTED]
    }
    assert wanted & reported


@pytest.mark.parametrize("program", CORRECT, ids=lambda program: f"{program.parent.name}/{program.stem}")
def test_correct_code_is_silent(program, tmp_path):
    found = findings(program, tmp_path)
    assert [(f.code, f.place.row, f.message) for f in found if (f.code, f.severity) != FRAGILE_ORDER] == []
