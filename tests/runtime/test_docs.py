"""The code in docs/save-and-resume.md, run as it stands."""

import re
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import devlint
from tests.runtime.support import network

PAGE = Path(__file__).parents[2] / "docs" / "save-and-resume.md"
TRAIN, MOVE, RESCUE = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_script(monkeypatch, capsys):
    def run(epochs):
        monkeypatch.setattr(sys, "argv", ["train.py", str(epochs)])
        exec(TRAIN, {})
        return capsys.readouterr().out.splitlines()

    return run


def assert_resumes(run):
    unbroken = run(4)
    Path("last.pt").unlink()
    assert len(unbroken) == 4 and run(2) + run(4) == unbroken


def test_with_no_gpu(run_script):
    with devlint.simulate(gpus=0):
        assert_resumes(run_script)


def test_with_a_gpu(gpu, run_script):
    assert_resumes(run_script)
    assert torch.load("last.pt")["opt"]["state"][0]["exp_avg"].is_cpu


@pytest.mark.preloaded
def test_with_several_gpus_and_then_with_one_process(run_script, python, torchrun, quick_start):
    def run(epochs):
        simulate = [] if torch.cuda.device_count() >= 2 else ["--simulate", "2", "--overwrite"]
        command = ["-m", "devlint", "run", *simulate, *torchrun.split(), "train.py", str(epochs)]
        result = python(*command, files={"train.py": TRAIN})
        assert result.returncode == 0 and "DVL" not in result.stderr, result.stderr
        return result.stdout.splitlines()

    assert_resumes(run)
    assert [line.split()[0] for line in run_script(5)] == ["4"]


def test_moving_an_optimizer(gpu):
    variables = {}
    with devlint.guard():
        exec(MOVE, variables)
    assert {(state["sum"].device, state["step"].item()) for state in variables["opt"].state.values()} == {(gpu, 1)}


def test_the_rescue(gpus):
    model = network(gpus[0])
    torch.save(nn.DataParallel(model), "old.pt")
    exec(RESCUE, {})
    rescued = network()
    rescued.load_state_dict(torch.load("weights.pt"))
    assert rescued.head.bias.tolist() == model.head.bias.tolist()
