import json
import re
import shutil
from pathlib import Path

import pytest

from devlint.knowledge import catalog

pytestmark = [pytest.mark.usefixtures("quick_start"), pytest.mark.preloaded]

PROJECT = Path(__file__).parent / "project"
LIBRARY = (PROJECT / "shapes/__init__.py").read_text(encoding="utf-8")
EXPECTED = {
    (row, found[1]) for row, line in enumerate(LIBRARY.splitlines(), 1) if (found := re.search(r"# (DVL\d+)$", line))
}
SMALL = {
    "pytest.ini": "[pytest]\npythonpath = .",
    "tiny.py": """
        import torch
        def shift(x: torch.Tensor):
            return x + torch.ones(2)
        def blank(x):
            return torch.zeros(2)
    """,
    "idle.py": "",
    "test_tiny.py": """
        import idle, tiny, torch
        def test_both():
            tiny.shift(torch.ones(2)), tiny.blank(torch.ones(2))
    """,
}


@pytest.fixture
def run(python):
    def run(*options, **more):
        result = python("-m", "pytest", "-p", "no:cacheprovider", *options, **more)
        return result.returncode, result.stdout + result.stderr

    return run


def places(path):
    return {(record["location"]["row"], record["code"]) for record in json.loads(path.read_text())}


@pytest.mark.parametrize(("folder", "workers"), [(".", "0"), ("site-packages", "1")])
def test_the_marked_lines_are_reported_and_no_test_changes_its_outcome(run, tmp_path, folder, workers):
    shutil.copytree(PROJECT / "shapes", tmp_path / folder / "shapes")
    shutil.copytree(PROJECT / "checks", tmp_path / "checks")
    files = {"pytest.ini": f"[pytest]\npythonpath = {folder}\npython_files = check_*.py\nfilterwarnings = error"}
    options = ["--devlint-gpu-inputs=shapes", "--devlint-report=out/found.json", "-n", workers, "-v"]
    status, output = run(*options, files=files, env={"CUDA_VISIBLE_DEVICES": ""})
    assert places(tmp_path / "out/found.json") == EXPECTED, output
    assert status == 1
    assert re.search(r"= 2 failed, 28 passed, 1 xfailed(, \d subtests passed)? in", output), output
    assert "FAILED checks/check_shapes.py::test_that_fails" in output
    assert "shown by: checks/check_shapes.py::test_results_compare_with_cpu_tensors[shift]\n" in output
    assert "4 tests stopped early with GPU inputs, and ran again without them:" in output
    assert "ValueError: only the CPU is supported" in output
    assert re.search(r"These did not:\n(  .*\n)*  \S+  return x \+ torch.zeros\(2\)\n", output)
    assert re.search(rf"devlint: {len(EXPECTED) - 2} errors and 2 warnings in \d+ calls .*; 1 supp", output)


def test_only_an_error_fails_a_run_whose_tests_pass(run):
    status, output = run("--devlint-gpu-inputs=tiny", files=SMALL)
    assert (status, "1 passed" in output) == (1, True)
    assert "2 of 2 lines that make or move a tensor ran with GPU inputs\n" in output
    settings = '[tool.devlint]\nignore = ["DVL012"]\nfail-on = "error"'
    status, output = run("--devlint-gpu-inputs=tiny", files={"pyproject.toml": settings})
    assert (status, "devlint: 1 warning in 2 calls" in output) == (0, True)


def test_a_failure_that_a_first_run_may_have_caused_says_so(run, tmp_path):
    files = {
        "pytest.ini": SMALL["pytest.ini"],
        "tiny.py": "def save(x):\n    assert not x.is_cuda, 'only the CPU'",
        "test_tiny.py": """
            import os, tiny, torch
            def test_in_its_own_folder(tmp_path):
                os.mkdir(tmp_path / "out"), tiny.save(torch.ones(2))
            def test_in_a_shared_folder():
                os.mkdir("out"), tiny.save(torch.ones(2))
            def test_that_always_fails():
                assert False
            def test_that_passes():
                with open("log", "a") as log:
                    log.write("ran")
        """,
    }
    _, output = run("--devlint-gpu-inputs=tiny", files=files)
    assert "2 failed, 2 passed" in output, output
    assert output.count("this test ran twice") == 1, output
    assert re.search(r"FileExistsError\n-+ devlint: this test ran twice -+\n.*tiny.py:2 .*only the CPU", output), output
    assert (tmp_path / "log").read_text() == "ran"


def test_the_example_of_a_result_on_the_cpu_is_reported_as_its_page_says(run, tmp_path):
    page = catalog.rules()["DVL031"].page
    assert "**Reported by:** `devlint check`, `pytest --devlint-gpu-inputs`" in page
    wrong, right = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    files = {
        "pytest.ini": SMALL["pytest.ini"],
        "peaks/__init__.py": "",
        "peaks/wrong.py": wrong,
        "peaks/right.py": right,
        "peaks/excused.py": wrong.replace("(len(rows))", "(len(rows))  # devlint: ignore[DVL031]"),
        "test_peaks.py": """
            import torch
            from peaks import excused, right, wrong
            def test_all():
                for module in (excused, right, wrong):
                    module.row_peaks(torch.ones(2, 2))
        """,
    }
    _, output = run("--devlint-gpu-inputs=peaks", "--devlint-report=found.json", files=files)
    assert places(tmp_path / "found.json") == {(5, "DVL031")}, output
    assert "1 warning in 3 calls with GPU inputs; 1 suppressed" in output


def test_what_is_in_the_baseline_of_check_is_not_reported(run, python):
    files = {**SMALL, "pyproject.toml": '[tool.devlint]\nbaseline = "known.json"\nignore = ["DVL031"]'}
    assert python("-m", "devlint", "check", "--update-baseline", files=files).returncode == 0
    status, output = run("--devlint-gpu-inputs=tiny")
    assert (status, "no findings in 2 calls with GPU inputs; 1 in the baseline" in output) == (0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--devlint-gpu-inputs=tiny --devlint-gpu-inputs=tinny", "the tests import no package named tinny"),
        ("--devlint-gpu-inputs=idle", "no test called idle"),
        ("--devlint-gpu-inputs=src/tiny", "not a path"),
        ("--devlint-gpu-inputs=tiny --devlint-report=tiny.py", "would overwrite"),
        ("--devlint-gpu-inputs=tiny --devlint-simulate=1", "make two runs"),
        ("--devlint-report=found.json", "which is not given"),
    ],
)
def test_a_mistake_in_the_command_is_an_error(run, options, message):
    status, output = run(*options.split(), files=SMALL)
    assert (status, message in output) == (4, True), output
