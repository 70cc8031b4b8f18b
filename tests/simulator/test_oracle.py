"""A seeded sample of the verdicts of torch's CUDA host code, replayed under the simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the calls are made in a fork")
@pytest.mark.skipif(not torch.__version__.startswith(("2.13.", "2.14.")), reason="the verdicts are of another release")
def test_no_new_disagreement():
    # In a process of its own, since importing torch's samples changes its global settings.
    command = [sys.executable, "-m", "benchmarks.oracle", "replay"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
