"""The programs in examples/ have the bugs that they say they have."""

import runpy
import shutil
from pathlib import Path

import pytest

from devlint.static.driver import check_paths

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def failure(tmp_path):
    pytest.importorskip("torch")
    from tests.rules import running

    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    return lambda name, **options: running.failure(tmp_path, entry=name, **options)


def test_findings():
    assert [(Path(finding.place.path).name, finding.code) for finding in check_paths([EXAMPLES])] == [
        ("resume_training.py", "DVL004"),
        ("text_encoder.py", "DVL013"),
        ("text_encoder.py", "DVL012"),
        ("validate.py", "DVL016"),
    ]


def test_only_a_resume_on_a_gpu_fails(failure):
    assert failure("resume_training.py", gpus=1) is None
    assert failure("resume_training.py", gpus=0) is None
    assert failure("resume_training.py", gpus=1)


@pytest.mark.parametrize(
    ("name", "then"),
    [
        ("text_encoder.py", "TextEncoder().to(where)(torch.ones(2, 5, dtype=torch.long, device=where))"),
        ("text_encoder.py", "causal_attention(*torch.ones(3, 5, 4, device=where))"),
        ("validate.py", ""),
    ],
)
def test_it_fails_only_on_a_gpu(failure, name, then):
    assert failure(name, gpus=0, then=f"where = 'cpu'\n{then}") is None
    assert failure(name, gpus=1, then=f"where = 'cuda'\n{then}")


def test_the_guard_example(capsys):
    pytest.importorskip("torch")
    runpy.run_path(str(EXAMPLES / "with_guard.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "DVL004" in output
    assert "the step succeeds" in output
