"""The generated tables are what probing the simulator gives today."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TABLES = sorted((ROOT / "devlint/knowledge/torch_api").glob("probed_*.py"))
PINNED = re.search(r"torch==([\d.]+)", (ROOT / "scripts/test").read_text())[1]


def test_they_come_from_the_torch_that_ci_pins():
    assert {re.search(r"on torch ([\d.]+\d)", table.read_text())[1] for table in TABLES} == {PINNED}


def test_they_are_not_stale(tmp_path, quick_start):
    torch = pytest.importorskip("torch")
    if torch.__version__.partition("+")[0] != PINNED:
        pytest.skip(f"the tables are generated on torch {PINNED}")
    # In a process of its own, because importing torch's test samples changes its global settings.
    subprocess.run([sys.executable, "-m", "scripts.probe_tables", tmp_path], cwd=ROOT, check=True)
    fresh = {table.name: table.read_text() for table in tmp_path.iterdir()}
    assert {table.name: table.read_text() for table in TABLES} == fresh, "run `python -m scripts.probe_tables`"
