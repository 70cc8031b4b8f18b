"""Real training libraries: each trains, saves, and resumes with new objects, under `devlint run --simulate`.

Importing a library takes far longer than training, so one process does all three.
"""

import importlib.util
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("quick_start")

# transformers would otherwise look on its hub for kernels, on seeing a GPU.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture(params=["transformers", "accelerate", "lightning"])
def train_and_resume(request, python):
    if importlib.util.find_spec(request.param) is None:
        pytest.skip(f"{request.param} is not installed: it is in the `trainers` extra")
    script = Path(__file__).parent / "trainers" / f"with_{request.param}.py"

    def train_and_resume(launcher, folder, **env):
        result = python(*launcher.split(), str(script), folder, env={**OFFLINE, **env})
        assert result.returncode == 0, result.stderr
        if launcher:
            assert re.match(r"devlint: no findings in [1-9]", result.stderr.splitlines()[-1])
        started, resumed = re.findall(r"RESULT (\w+) (\[.+\])", result.stdout)
        return [started, resumed]

    train_and_resume.library = request.param
    return train_and_resume


@pytest.mark.preloaded
def test_losses_equal_a_plain_cpu_run(train_and_resume):
    expected = [("cuda", losses) for _, losses in train_and_resume("", "plain", CUDA_VISIBLE_DEVICES="")]
    assert train_and_resume("-m devlint run --simulate 1", "simulated") == expected


@pytest.mark.preloaded
def test_two_gpus(train_and_resume, torchrun):
    # The Trainer chooses DataParallel, and Lightning starts its own ranks.
    ranks = torchrun if train_and_resume.library == "accelerate" else ""
    results = train_and_resume(f"-m devlint run --simulate 2 {ranks}", "simulated")
    assert [device for device, _ in results] == ["cuda", "cuda"]
