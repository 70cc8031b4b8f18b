import json

import pytest

from devlint.static.source.magics import mask_magics
from tests.check.samples import notebook

LOADS = 's = torch.load("a.pt")'


def places(work):
    return [(f["code"], f["cell"], f["location"]["row"], f["location"]["column"]) for f in work.findings()]


def test_cells_are_one_module_and_findings_are_placed_by_cell(work):
    work.write("n.ipynb", notebook("md:# Title", "import torch as T", "", "x = 1\nawait go()\ns = T.load('a.pt')"))
    assert places(work) == [("DVL002", 4, 3, 5)]
    assert work.check("--output-format", "concise").stdout.startswith("n.ipynb:cell 4:3:5: DVL002")


@pytest.mark.parametrize(
    "cell",
    [
        "%matplotlib inline\n!pip install 'torch \\\n  numpy",
        "for name in names:\n    !rm {name}",
        "files = !ls (\nt = %timeit -o f()\nnn.Linear?\n??torch.zeros",
        "%%bash\nfor f in *; do echo $f; done",
        "%%writefile other.txt\nimport torch\ntorch.load('x')",
        "%%script false --no-raise-error\ntorch.load('x')",
        "%sql\nSELECT * FROM t",
        "%sql SELECT * FROM t\nx = 1",
        "%timeit x = f(a=1)",
        "pip install torch==2.6",
        "cd ../data",
        "ls *.py\nautoreload 2\ntensorboard --logdir runs",
        "found['a b'] = !ls\nnames: list = !ls",
        ">>> for x in y:\n...     print(x)\n>>> z = 1",
        "  x = 1\n  y = 2",
        "%time for i in range(3): pass",
        "# Comment\n%%capture\nx = 1;",
    ],
)
def test_ipython_syntax_is_tolerated(work, cell):
    work.write("n.ipynb", notebook("import torch", cell, LOADS))
    assert places(work) == [("DVL002", 3, 1, 5)]


@pytest.mark.parametrize(
    ("cell", "row", "column"),
    [
        (f"%%time\n{LOADS}", 2, 5),
        (f"%time {LOADS}", 1, 11),
        ('s = %time torch.load("a.pt")', 1, 11),
        (f"%timeit -n 10 -r2 {LOADS}", 1, 23),
        (f"%%pyspark\n{LOADS}", 2, 5),
        (f"%python\n{LOADS}", 2, 5),
        (f"%python {LOADS}", 1, 13),
        (f"  {LOADS}", 1, 7),
        (f">>> {LOADS}", 1, 9),
    ],
)
def test_python_under_a_magic_is_checked_and_fixed(work, cell, row, column):
    path = work.write("n.ipynb", notebook("import torch", cell))
    assert places(work) == [("DVL002", 2, row, column)]
    work.check("--fix", "--unsafe-fixes")
    assert path.read_bytes() == notebook("import torch", cell.replace('")', '", map_location="cpu")'))


@pytest.mark.parametrize(
    "cell", ["x = (a\n  % b\n  != c)", 'x = """\n!important\n%d\n"""', "x = a \\\n  % b", "env = 1\nls [0]\ntime -= 1"]
)
def test_python_that_looks_like_a_magic_is_left(cell):
    assert mask_magics(cell.split("\n")) == cell.split("\n")


@pytest.mark.parametrize("layout", [{"indent": 4}, {"separators": (",", ":")}, {"indent": "\t", "ensure_ascii": False}])
@pytest.mark.parametrize("as_string", [False, True])
def test_a_fix_changes_only_the_source(work, layout, as_string):
    def saved(code):
        document = json.loads(notebook("import torch  # é", f"# é\n{code}\nprint(s)"))
        if as_string:
            document["cells"][1]["source"] = "".join(document["cells"][1]["source"])
        return json.dumps(document, **layout).replace("\n", "\r\n").encode()

    path = work.write("n.ipynb", saved(LOADS))
    assert "+++ n.ipynb:cell 2" in work.check("--diff", "--unsafe-fixes").stdout
    work.check("--fix", "--unsafe-fixes")
    assert path.read_bytes() == saved('s = torch.load("a.pt", map_location="cpu")')


def test_suppressions_work_in_cells(work):
    work.write("n.ipynb", notebook("import torch\n# devlint: ignore[DVL002]", LOADS))
    assert places(work) == [("DVL901", 1, 2, 19), ("DVL002", 2, 1, 5)]
    work.check("--add-ignore")
    work.check("--fix")
    assert work.read("n.ipynb") == notebook("import torch\n", f"{LOADS}  # devlint: ignore[DVL002]").decode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (notebook("x")[:-20], "not valid JSON"),
        (b"[]", "no list of `cells`"),
        (b'{"worksheets": []}', "format 3"),
        (b'{"cells": [3]}', "cell 1"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "is not text"),
        (b'{"cells": "\xff"}', "UTF-8"),
        (b"[" * 200_000, "not valid JSON"),
        (notebook("x = 1", "def f(:"), "n.ipynb:cell 2:1:7"),
        (notebook("x = f(", "y = 1\nimport z"), "n.ipynb:cell 1:1:1"),
        (b'{"cells": [{"cell_type": "Code", "source": ""}]}', "unknown `cell_type`"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=range(12),
)
def test_a_broken_notebook_is_a_finding(work, data, cause):
    work.write("n.ipynb", data)
    result = work.check()
    assert result.exit_code == 1 and "DVL900" in result.stdout and cause in result.stdout
