import re

import pytest

import devlint

pytestmark = pytest.mark.usefixtures("quick_start")

PROJECT = {
    "pytest.ini": "[pytest]\nfilterwarnings = error",
    "conftest.py": "import torch\nassert torch.cuda.device_count() == 2",
    "test_graphs.py": "import torch\ntorch.cuda.CUDAGraph()",
    "test_project.py": """
        import pytest, torch
        @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
        def test_sound():
            assert torch.ones(2, device="cuda:1").sum().item() == 2
        def test_expected_error():
            with pytest.raises(RuntimeError, match="same device"):
                torch.ones(2).cuda() + torch.ones(2)
        def test_bug():
            offsets = torch.ones(2)
            torch.ones(2).cuda() + offsets
        def test_graph():
            torch.cuda.CUDAGraph()
        def test_fallback_with_a_bug_of_its_own():
            try:
                torch.cuda.CUDAGraph()
            except RuntimeError:
                {}["own"]
        def test_own_failure_after_reading_a_memory_count():
            assert torch.cuda.memory_allocated() + torch.zeros(1).sum().item() > 0
        def test_guarded(devlint_guard):
            model = torch.nn.Linear(2, 1)
            optimizer = torch.optim.Adagrad(model.parameters())
            model.cuda()(torch.ones(2).cuda()).backward()
            optimizer.step()
        def test_explained(devlint_guard):
            torch.nn.Sequential(torch.nn.Linear(2, 1)).cuda()(torch.ones(2))
        def test_guard_is_off_again():
            assert not hasattr(torch.nn.Module.load_state_dict, "__wrapped__")
    """,
}


@pytest.mark.parametrize("workers", ["0", pytest.param("2", marks=pytest.mark.preloaded)])
def test_a_projects_gpu_tests_run(python, workers):
    result = python("-m", "pytest", "--devlint-simulate", "2", "-rsf", "--tb=short", "-n", workers, files=PROJECT)
    assert "5 failed, 3 passed, 2 skipped" in result.stdout
    assert len(re.findall(r"SKIPPED .* devlint cannot simulate", result.stdout)) == 2
    assert re.search(r"`offsets` is on cpu.*\n.*test_project.py:9", result.stdout)
    assert "DeviceMismatchError: DVL001" in result.stdout
    assert "- devlint guard -" in result.stdout
    assert "devlint: simulated 2 GPUs; skipped 2 that cannot be simulated (-rs gives the reasons)\n" in result.stdout


def test_does_nothing_unless_asked(python):
    test = """
        import sys
        def test_quiet():
            assert sorted(m for m in sys.modules if m.startswith(("torch", "devlint"))) == ["devlint", "devlint.pytest_plugin"]
    """  # noqa: E501
    result = python("-m", "pytest", files={"pytest.ini": "[pytest]", "test_quiet.py": test})
    assert result.returncode == 0
    assert "devlint:" not in result.stdout


@pytest.mark.parametrize(
    ("gpus", "status", "expected"), [("1", 0, "nothing touched a GPU"), ("-1", 4, "between 0 and")]
)
@pytest.mark.preloaded
def test_says_so(python, gpus, status, expected):
    files = {"pytest.ini": f"[pytest]\naddopts = --devlint-simulate={gpus}", "test_a.py": "def test_a(): pass"}
    result = python("-m", "pytest", "-q", files=files)
    assert expected in result.stdout + result.stderr
    assert result.returncode == status


def test_the_fixture_takes_what_guard_takes(gpu, devlint_guard):
    import torch

    with pytest.raises(devlint.DeviceMismatchError, match="expected cuda"):
        devlint_guard(torch.nn.Linear(2, 1), device=gpu)
