"""`--fix` and `--diff` as a whole: what is written, and when nothing is."""

import os
import stat

import pytest

from devlint.static import fixes
from devlint.static.driver import rewrite
from tests.check.samples import LOAD, LOAD_FIXED, notebook

FIX = ("--fix", "--unsafe-fixes")


def test_nothing_is_written_without_fix_and_an_unsafe_fix_has_to_be_asked_for(work):
    work.write("a.py", LOAD)
    for flags in (["--unsafe-fixes"], ["--fix"], [*FIX, "--diff"]):
        assert work.check(*flags).exit_code == 1
        assert work.read("a.py") == LOAD
    assert work.check(*FIX).stdout == "Applied 1 fix.\nAll checks passed!\nLooked at 1 file.\n"
    assert work.read("a.py") == LOAD_FIXED


def test_a_load_that_only_feeds_load_state_dict_is_fixed_safely(work):
    work.write("a.py", "import torch\nnet = torch.nn.Linear(1, 1)\nnet.load_state_dict(torch.load(p))\n")
    assert work.check("--fix", "--exit-non-zero-on-fix").exit_code == 1
    assert 'torch.load(p, map_location="cpu")' in work.read("a.py")
    assert work.check("--fix", "--exit-non-zero-on-fix").exit_code == 0


def test_diff(work):
    work.write("a.py", LOAD.rstrip())
    assert work.check("--diff").exit_code == 0
    assert work.check("--diff", "--unsafe-fixes").stdout.splitlines() == [
        *("--- a.py", "+++ a.py", "@@ -1,3 +1,3 @@", " import torch"),
        '-state = torch.load("a.pt")',
        '+state = torch.load("a.pt", map_location="cpu")',
        *(" print(state)", "\\ No newline at end of file"),
    ]


def test_fixes_on_one_line_are_all_made_and_suppressed_or_deselected_ones_are_not(work):
    kept = "torch.load(q)  # devlint: ignore[DVL002]\n"
    work.write("a.py", f"import torch\ntorch.load(o); torch.load(p)\n{kept}")
    assert "Applied" not in work.check(*FIX, "--select", "DVL001").stdout
    work.check(*FIX)
    assert (
        work.read("a.py")
        == f'import torch\ntorch.load(o, map_location="cpu"); torch.load(p, map_location="cpu")\n{kept}'
    )


def test_a_fix_that_would_bring_an_error_is_neither_counted_nor_made(work):
    text = """\
        import torch
        a = torch.load(p{0})
        torch.save(torch.nn.Linear(3, 3).cuda(), "m.pt")
        net = torch.load("m.pt", weights_only=False)
        b = torch.load(q{0})
        net(torch.ones(3, device="cuda"))
        """
    expected = work.write("a.py", text.format(', map_location="cpu"')).read_text()
    work.write("a.py", text.format(""))
    assert [bool(finding["fix"]) for finding in work.findings()] == [True, False, True]
    for _ in range(2):
        result = work.check(*FIX, "--output-format", "concise", "--select", "DVL002")
        assert result.stdout.startswith("a.py:4:7: DVL002 ") and "[*]" not in result.stdout
        assert work.read("a.py") == expected


@pytest.mark.parametrize(
    "text",
    [
        "w = torch.ones(3, requires_grad=True)\nw.to('cuda')\ntorch.optim.SGD([w])\nprint(x * w)\n",
        "net = torch.nn.Linear(3, 1)\nopt = torch.optim.Adagrad(net.parameters())\nold = copy.deepcopy(net)\n"
        "net.cuda()\nnet(x).backward()\nopt.step()\nold(torch.ones(3, device='cpu'))\n",
    ],
)
def test_an_error_is_not_traded_for_another(work, text):
    opening = "import copy, torch\nx = torch.ones(3, device='cuda')\nprint(x + torch.ones(\n    3,\n{}))\n"
    work.write("a.py", opening.format("") + text)
    for _ in range(2):
        assert work.check(*FIX).exit_code == 1
        assert work.read("a.py") == opening.format("    device=x.device,\n") + text


@pytest.mark.parametrize(
    ("use", "applicability"),
    [
        ("a = x.numpy()\nprint(a[0])", "safe"),
        ("print(np.asarray(x))", "unsafe"),
        ("a = x.numpy()\na[0] = 1", None),
        ("nn.Linear(1, 1).load_state_dict(torch.load(p)['net'])", "safe"),
        ("net = Net()\nnet.parameters()\nnet.load_state_dict(torch.load(p))", "unsafe"),
        ("print(torch.load(p))", "unsafe"),
        ("try: nn.Linear(1, 1).load_state_dict(torch.load(p))\nexcept RuntimeError: print('afresh')", "unsafe"),
    ],
)
def test_a_fix_is_safe_only_if_nothing_can_tell_the_difference(work, use, applicability):
    opening = "import numpy as np, torch\nfrom torch import nn\nfrom lib import Net\nx = torch.ones(3, device='cuda')\n"
    work.write("a.py", opening + use)
    assert [finding["fix"] and finding["fix"]["applicability"] for finding in work.findings()] == [applicability]


NET = """\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)
        self.scale = torch.ones(3)

    def forward(self, x):
        return self.linear(x) * self.scale
"""


@pytest.mark.parametrize(
    ("text", "others", "is_fixed"),
    [
        (LOAD, {"b.py": "import a\nprint(a.torch)"}, True),
        (LOAD, {"b.py": "state = 1"}, True),
        (LOAD, {"b.py": "from a import state"}, False),
        (LOAD, {"b.py": "from a import *", "c.py": "import b\nb.state"}, False),
        (LOAD, {"b.ipynb": notebook("from a import *\nstate")}, False),
        (NET, {"b.py": "from a import Net\nNet()", "c.py": "other.scale"}, True),
        (NET, {"b.py": "from a import Net\nNet().scale.numpy()"}, False),
        (NET, {"b.py": "from a import Net\nNet().half()"}, False),
        (NET, {"b.py": "import a, c\nc.reset(a.Net().cuda())", "c.py": "def reset(net): net.scale = 0"}, False),
    ],
)
def test_a_fix_is_withheld_where_a_file_that_is_not_being_checked_could_notice(work, text, others, is_fixed):
    for name, content in {"a.py": text, **others}.items():
        work.write(name, content)
    for _ in ("checked", "from the cache"):
        assert [bool(finding["fix"]) for finding in work.findings("a.py")] == [is_fixed]


@pytest.mark.parametrize("line", ["%time torch.load(p)", "state = %time torch.load(p)"])
def test_a_suppression_goes_above_a_magic_and_not_into_it(work, line):
    path = work.write("n.ipynb", notebook("import torch", line))
    assert work.check("--add-ignore").exit_code == 0
    assert path.read_bytes() == notebook("import torch", f"# devlint: ignore[DVL002]\n{line}")


def test_a_fix_at_a_cause_in_another_file_is_made_only_if_that_file_is_named(work):
    before = work.write("net.py", NET).read_bytes()
    work.write("main.py", 'import torch\nfrom net import Net\nNet().cuda()(torch.ones(3, device="cuda"))\n')
    result = work.check(*FIX, "main.py")
    assert result.exit_code == 1 and "[*]" not in result.stdout and work.read("net.py").encode() == before
    assert work.check(*FIX).exit_code == 0 and "register_buffer" in work.read("net.py")


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_the_file_is_replaced_with_its_mode_and_a_link_stays_a_link(work):
    real = work.write("elsewhere/real.py", LOAD)
    real.chmod(0o750)
    os.symlink(real, "link.py")
    with open(real) as old:
        work.check(*FIX, "link.py")
        assert old.read() == LOAD
    assert os.path.islink("link.py") and real.read_text() == LOAD_FIXED
    assert stat.S_IMODE(real.stat().st_mode) == 0o750 and os.listdir("elsewhere") == ["real.py"]


def test_a_read_only_file_is_left_and_named(work):
    work.write("a.py", LOAD).chmod(0o444)
    work.write("b.py", LOAD)
    result = work.check(*FIX)
    assert result.exit_code == 2 and "a.py was not changed" in result.stderr and "a.py:2:9" in result.stdout
    assert (work.read("a.py"), work.read("b.py")) == (LOAD, LOAD_FIXED)


def test_a_full_disk_loses_nothing(work, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    work.write("a.py", LOAD)
    monkeypatch.setattr(os, "fsync", full)
    assert "no space left" in work.check(*FIX, "--no-cache").stderr
    assert os.listdir() == ["a.py"] and work.read("a.py") == LOAD


def test_an_edit_made_during_the_run_is_not_overwritten(work, monkeypatch):
    work.write("a.py", LOAD)
    write = rewrite.Rewriter.write
    monkeypatch.setattr(rewrite.Rewriter, "write", lambda self: (work.write("a.py", "saved = 1\n"), write(self)))
    assert "edited during the run" in work.check(*FIX).stderr
    assert work.read("a.py") == "saved = 1\n"


@pytest.mark.parametrize(("content", "complaint"), [(", = ", "could not be checked"), (" ", "had not settled")])
def test_a_fix_that_breaks_the_file_or_never_settles_is_not_written(work, monkeypatch, content, complaint):
    plan = fixes.plan

    def faulty(*arguments):
        fix = plan(*arguments)
        return fix._replace(edits=(fix.edits[0]._replace(content=content),))

    monkeypatch.setattr(fixes, "plan", faulty)
    work.write("a.py", LOAD)
    result = work.check(*FIX)
    assert result.exit_code == 2 and complaint in result.stderr and work.read("a.py") == LOAD


def test_a_suppression_keeps_an_exported_cell_whole(work):
    top = "# Databricks notebook source\n# MAGIC %python\n# MAGIC import torch\n"
    work.write(
        "n.py",
        top + '# MAGIC torch.load(p)\n# MAGIC s = """\n# MAGIC """; torch.load("""\n# MAGIC """); """\n# MAGIC """\n',
    )
    assert work.check("--add-ignore").exit_code == 0
    assert all(row.startswith("# MAGIC ") for row in work.read("n.py").splitlines()[1:])


@pytest.mark.parametrize(
    ("cells", "is_fixed"),
    [
        (["%%writefile a.py\n" + LOAD, "import a"], True),
        (["%%writefile a.py\n" + LOAD, "from a import state"], False),
        (["%%px\n" + LOAD, LOAD], True),
        (["import torch\nt = torch.ones(3)", "t.cuda()\nt + torch.ones(3).cuda()"], True),
        (["import torch\nt = torch.ones(3)", "%%timeit\nt.cuda()\nt + torch.ones(3).cuda()"], False),
    ],
)
def test_a_fix_in_a_cell_with_names_of_its_own(work, cells, is_fixed):
    work.write("n.ipynb", notebook(*cells))
    assert {bool(finding["fix"]) for finding in work.findings()} == {is_fixed}
