"""Unrelated branches neither hide a bug nor break the link between two tests of one option."""

import pytest

from devlint.static.driver import check_paths

START = """\
import argparse
import torch

args = argparse.ArgumentParser().parse_args()
total, names = 0, []
model = torch.nn.Linear(4, 2)
x = torch.ones(4)
"""
BRANCHES = {
    "numbers": "if args.flag{i}:\n    total += {i}\n",
    "lists": "if args.size > {i}:\n    names.append('{i}')\nelse:\n    name{i} = total\n",
    "tensors": "if args.scale{i}:\n    x = x * {i}\n",
    "exits": "if args.bad{i} and total:\n    raise SystemExit({i})\n",
}


def codes(folder, branch, before, after):
    noise = "".join(branch.format(i=i) for i in range(200))
    (folder / "main.py").write_text(START + before + noise + after, encoding="utf-8")
    return [finding.code for finding in check_paths([folder])]


@pytest.mark.parametrize("branch", BRANCHES.values(), ids=BRANCHES)
def test_a_bug_after_200_branches_is_found(branch, tmp_path):
    before = """\
opt = torch.optim.Adam(model.parameters())
if args.resume:
    opt.load_state_dict(torch.load(args.resume, map_location="cpu"))
"""
    after = "model.cuda()\nmodel(x.cuda()).sum().backward()\nopt.step()\n"
    assert codes(tmp_path, branch, before, after) == ["DVL004"]


@pytest.mark.parametrize("branch", BRANCHES.values(), ids=BRANCHES)
@pytest.mark.parametrize(("move", "expected"), [("cuda", []), ("float", ["DVL011"])])
def test_an_option_is_remembered_across_200_branches(branch, move, expected, tmp_path):
    after = f"if args.cuda:\n    x = x.{move}()\nmodel(x)\n"
    assert codes(tmp_path, branch, "if args.cuda:\n    model.cuda()\n", after) == expected
