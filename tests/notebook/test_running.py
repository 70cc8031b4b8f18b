"""`.ipynb` files under `devlint run` and `devlint rehearse`."""

import json
import re
import sys

import pytest
from click.testing import CliRunner

from devlint.cli import main
from devlint.notebook import cells

pytest.importorskip("torch")
pytestmark = pytest.mark.preloaded


def notebook(*texts, **metadata):
    """The first cell is a title, so the code starts in cell 2."""
    code = [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in texts]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *code], "metadata": metadata})


SETUP = """%pip install nothing
!TOKEN=secret touch \\
    touched
folder = 'out'
!mkdir -p {folder}/deep
listed = !touch touched
%matplotlib inline
import sys, torch, beside
"""


def test_a_simulated_run_names_cells_and_skips_shell_lines(python, tmp_path):
    text = notebook(
        SETUP,
        "%%bash\ntouch touched",
        "%%writefile kept.txt\nnew",
        "%%capture output\n\nmask = torch.ones(2)\r\nawait __import__('asyncio').sleep(0)",
        "output.show()\n(sys.argv[1:], listed, beside.NAME)",
        "\n\n%time x = torch.ones(2).cuda()\nx * mask",
        "print('never')",
    )
    files = {"work/A.IPYNB": text, "work/beside.py": "NAME = 'beside'", "work/kept.txt": "old"}
    done = python("-m", "devlint", "run", "--simulate", "1", "work/A.IPYNB", "--fast", files=files)
    assert done.returncode == 1, done.stderr
    assert "Out[6]: (['--fast'], [], 'beside')" in done.stdout and "never" not in done.stdout
    assert re.search(r"A.IPYNB:cell 5:3 +mask = torch.ones\(2\)", done.stderr)
    assert re.search(r"A.IPYNB:cell 7:3 +x = torch.ones\(2\).cuda\(\)", done.stderr)
    assert re.findall(r'File ".*/(.*)", line (\d+)', done.stderr) == [("A.IPYNB:cell 7", "4")]
    skipped = re.findall(r"^  `(.*)` at A.IPYNB:cell (.*)", done.stderr, re.MULTILINE)
    assert skipped == [("%pip", "2:1"), ("!touch", "2:2"), ("!touch", "2:6"), ("%%bash", "3:1")]
    assert "secret" not in done.stderr and not (tmp_path / "work/touched").exists()
    assert (tmp_path / "work/out/deep").is_dir()
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_without_simulation_shell_lines_run_and_a_syntax_error_names_its_cell(python, tmp_path):
    done = python("-m", "devlint", "run", "a.ipynb", files={"a.ipynb": notebook("!echo > made", "x = 1\ny = (")})
    assert (tmp_path / "made").exists()
    assert done.returncode == 1
    assert done.stderr.count("SyntaxError") == 1 and 'a.ipynb:cell 3", line 2' in done.stderr


TRAINING = """%%time
for step in range(10**9):
    model(torch.ones(2).cuda()).sum().backward()
    opt.step()
    if (step + 1) % 10**6 == 0:
        model(torch.ones(2))
        model(torch.zeros(2))  # devlint: ignore[DVL011, DVL013]
"""


def test_a_rehearsal_shortens_a_notebook_and_places_its_findings(python, tmp_path):
    setup = "!touch touched\nimport torch\nmodel = torch.nn.Linear(2, 2).cuda()\nopt = torch.optim.SGD([model.bias])"
    files = {"a.ipynb": notebook(setup, TRAINING, "def unused():\n    return torch.ones(3)")}
    done = python("-m", "devlint", "rehearse", "--output-format", "concise", "a.ipynb", files=files)
    assert done.returncode == 1, done.stderr
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [["a.ipynb:cell", "3:6:9:"]]
    assert re.search(r"a.ipynb:cell 3:6 +model\(torch.ones\(2\)\)", done.stderr)
    assert re.search(r"Never ran: 1 of .*\n +a.ipynb:cell 4:2 +return torch.ones\(3\)", done.stderr)
    assert "`!touch` at a.ipynb:cell 2:1" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("version https://git-lfs.example", "Git LFS pointer"),
        (notebook("x <- 1", kernelspec={"language": "R"}), "language is R"),
    ],
    ids=range(3),
)
def test_a_notebook_that_cannot_run_is_refused(tmp_path, text, cause):
    (tmp_path / "a.ipynb").write_text(text)
    result = CliRunner().invoke(main, ["rehearse", str(tmp_path / "a.ipynb")])
    assert result.exit_code == 2 and cause in result.output


def test_without_ipython_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", None)
    (tmp_path / "a.ipynb").write_text(notebook())
    assert "devlint[notebook]" in CliRunner().invoke(main, ["rehearse", str(tmp_path / "a.ipynb")]).output


@pytest.mark.parametrize(
    ("written", "code"),
    [
        ("if a:\n    %time f()", "if a:\n    f()"),
        ("%time x.zero_()", "x.zero_()"),
        ("%timeit -n 9 f()", "_ =          f()"),
        ("!a \\\nb \\\nc\nx", "!a  b  c\n\n\nx"),
        ("# Why\n%%time\nx", "\n\nx"),
        ("%%timeit x = 1\nx", "%%timeit x = 1\nx"),
        ("s = '''\n%time f()\n'''", "s = '''\n%time f()\n'''"),
    ],
)
def test_each_statement_keeps_its_row(tmp_path, written, code):
    (tmp_path / "a.ipynb").write_text(notebook(written))
    assert [cell.code for cell in cells.read(str(tmp_path / "a.ipynb"))] == [code]


def test_a_notebook_that_was_written_for_a_kernel(python, tmp_path):
    saved = json.loads(
        notebook(
            "raise SystemExit('tagged')",
            "%load_ext devlint\n%devlint simulate 2\nimport torch\nx = torch.ones(2).cuda()\n%devlint off",
            "%%timeit\nx = torch.ones(2)",
            "%%capture output\n  print(x.device, torch.cuda.device_count())",
            "%run ends.py\n%run fails.py",
            "print('never')",
        )
    )
    saved["cells"][1]["metadata"] = {"tags": ["skip-execution"]}
    files = {"a.ipynb": json.dumps(saved), "ends.py": "raise SystemExit(0)", "fails.py": "raise ValueError('mine')"}
    done = python("-m", "devlint", "run", "--simulate", "1", "a.ipynb", files=files)
    assert done.stdout.endswith("the command line gives 1 GPU.\ncuda:0 1\n"), done.stderr
    assert "a.ipynb:cell 2 is left out" in done.stderr
    assert done.returncode == 1 and "ValueError: mine" in done.stderr
