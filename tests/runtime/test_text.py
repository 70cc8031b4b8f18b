"""Names, keys and source lines stay text: neither a terminal nor a CI runner acts on a report."""

import json
import re
import struct

import pytest
import torch
from click.testing import CliRunner
from torch import nn

import devlint
from devlint.cli.inspect import command as inspect
from devlint.simulator import report_for
from tests.runtime.support import trained

HOSTILE = "::error::a\x1b]0;title\x07\n::error::b\r##[error]\u202e"


def assert_is_text(report):
    assert "error::b" in report
    assert not re.search(r"[\x1b\x07\r\u202e]|##\[|^\s*::", report, re.MULTILINE)


def hostile_model():
    model = type(HOSTILE, (nn.Module,), {})()
    model.register_parameter(HOSTILE, nn.Parameter(torch.ones(2)))
    return model


def test_the_guard_and_audit(gpu):
    model = hostile_model()
    assert_is_text(str(devlint.audit(model, device=gpu)))
    with pytest.raises(devlint.DeviceMismatchError) as caught, devlint.guard(model, device=gpu):
        pass
    assert_is_text(str(caught.value))
    assert caught.value.mismatches[0].name == HOSTILE


@pytest.mark.parametrize("prefix", ["module.", HOSTILE + "."])
def test_keys_in_the_guards_words_and_in_torchs(prefix):
    model = hostile_model()
    with pytest.raises(devlint.DeviceMismatchError) as caught, devlint.guard(model):
        model.load_state_dict({prefix + HOSTILE: torch.ones(2)}, strict=prefix == "module.")
    assert_is_text(str(caught.value))


def test_source_lines(gpu, tmp_path):
    path = tmp_path / "job.py"
    path.write_text("model.to(gpu)  # \x1b[2J ##[error] ::error::b\nopt.step()\n")
    model, opt = trained()
    with pytest.raises(devlint.DeviceMismatchError) as caught, devlint.guard(model, opt):
        exec(compile(path.read_text(), path, "exec"), {"model": model, "opt": opt, "gpu": gpu})
    assert_is_text(str(caught.value))


def test_the_simulator():
    job = compile("next(model.parameters()) + torch.ones(2, device='cuda')", HOSTILE, "exec")
    with devlint.simulate(gpus=1), pytest.raises(RuntimeError) as caught:
        exec(job, {"model": hostile_model(), "torch": torch})
    assert_is_text(report_for(caught.value))


def test_inspect(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = json.dumps({HOSTILE: {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    (tmp_path / HOSTILE).write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    assert_is_text(CliRunner().invoke(inspect, [HOSTILE, HOSTILE + ".missing"]).output)
