"""Python that a notebook runs elsewhere or in another dialect is checked, and what is passed over is named."""

import pytest

from tests.check.samples import HELPER, LOAD, LOAD_FIXED, SCRIPT, notebook

ON_GPU = "import torch\nz = torch.ones(2).cuda()"
DATABRICKS = "application/vnd.databricks.v1+notebook"
APART = ["%%writefile train.py", "%%file '/content/a b.py'", "%%px --block", "%%python3", "%%script /usr/bin/python -u"]


def places(work):
    return [(found["code"], found["cell"], found["location"]["row"]) for found in work.findings("--ignore", "DVL021")]


@pytest.mark.parametrize("magic", APART)
def test_a_cell_that_runs_elsewhere_is_checked_fixed_and_suppressed_in_place(work, magic):
    path = work.write("n.ipynb", notebook("x = 1", f"{magic}\n{LOAD}"))
    assert places(work) == [("DVL002", 2, 3)]
    work.check("--fix", "--unsafe-fixes")
    assert path.read_bytes() == notebook("x = 1", f"{magic}\n{LOAD_FIXED}")
    work.write("n.ipynb", notebook("x = 1", f"{magic}\n{LOAD}"))
    work.check("--add-ignore")
    assert work.check().stdout.startswith("All checks passed!\n") and "devlint: ignore" in work.read("n.ipynb")


@pytest.mark.parametrize("magic", APART)
def test_such_a_cell_shares_no_names_with_the_notebook(work, magic):
    work.write("n.ipynb", notebook(f"{magic}\n{ON_GPU}", "z.numpy()"))
    work.write("m.ipynb", notebook(ON_GPU, f"{magic}\nz.numpy()"))
    assert places(work) == []


@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        ("%%px", "%%px", [("DVL016", 3, 2)]),
        ("%%writefile a.py", "%%writefile -a ./a.py", [("DVL016", 3, 2)]),
        ("%%writefile a.py", "%%writefile a.py", []),
        ("%%python", "%%python", []),
    ],
)
def test_which_cells_continue_one_another(work, first, second, found):
    work.write("n.ipynb", notebook(f"{first}\n{ON_GPU}", "z = 1", f"{second}\nz.numpy()"))
    assert places(work) == found


@pytest.mark.parametrize("user", ["", "%%writefile train.py\n"])
@pytest.mark.parametrize("module", ["helper", "pkg.helper"])
def test_a_written_file_can_be_imported(work, user, module):
    name = module.replace(".", "/") + ".py"
    work.write("n.ipynb", notebook(f"%%writefile {name}\n{HELPER}", user + SCRIPT.replace("helper", module)))
    (finding,) = work.findings("--select", "DVL012")
    assert [(place["filename"], place["cell"]) for place in (finding, finding["related"][0])] == [
        ("n.ipynb", 2),
        ("n.ipynb", 1),
    ]


@pytest.mark.parametrize("indent", ["", "  "])
@pytest.mark.parametrize(
    ("declaration", "found"), [("pass", [("DVL016", 2, 4)]), ("global z", [("DVL016", 2, 4), ("DVL016", 3, 2)])]
)
def test_names_that_timeit_binds_stay_in_its_cell(work, indent, declaration, found):
    timed = f"\n{indent}".join(["%%timeit -n 10 -r2", declaration, "z = y.cuda()", "z.numpy()"])
    work.write("n.ipynb", notebook("import torch\ny = z = torch.ones(2)", timed, "time = !date\nz.numpy()"))
    assert places(work) == found
    assert work.check().stderr == ""


def test_a_written_script_with_no_suffix_is_python_if_it_says_so(work):
    work.write("n.ipynb", notebook(f"%%writefile a\n#!/usr/bin/env python3\n{LOAD}", "%%writefile b\n#!/bin/sh\nfi )"))
    assert places(work) == [("DVL002", 1, 4)]


def test_no_fix_changes_what_another_cell_imports(work):
    work.write("n.ipynb", notebook(f"%%writefile saved.py\n{LOAD}", "from saved import state"))
    assert [finding["fix"] for finding in work.findings()] == [None]


def test_a_file_that_is_written_twice_is_unknown_to_its_importers(work):
    mended = HELPER.replace("(3)", "(3).cuda()")
    work.write("n.ipynb", notebook(f"%%writefile helper.py\n{mended}", SCRIPT, f"%%writefile helper.py\n{HELPER}"))
    assert places(work) == []


@pytest.mark.parametrize(
    "cell", ["%sql SELECT *\nFROM t t", "%md # A title\nSome words.", "%run\n./setup", "%sh\nls -l"]
)
def test_a_databricks_cell_in_another_language(work, cell):
    work.write("n.ipynb", notebook(cell, LOAD, **{DATABRICKS: {"language": "python"}}))
    assert places(work) == [("DVL002", 2, 2)]


def test_python_in_spark_notebooks(work):
    work.write("a.ipynb", notebook(LOAD, language_info={"name": "pyspark"}))
    work.write("b.ipynb", notebook("val x = 1", f"%python\n{LOAD}", **{DATABRICKS: {"language": "scala"}}))
    assert places(work) == [("DVL002", 1, 2), ("DVL002", 2, 3)]


def test_an_exported_databricks_notebook(work):
    def exported(code):
        cells = [
            "# MAGIC %md\n# MAGIC Some words.",
            "!pip install torch\nimport torch",
            "# DBTITLE 1,Load\n# MAGIC %python\n# MAGIC\n# MAGIC if resume:\n# MAGIC   " + code,
            "# MAGIC %pip install numpy",
            "# MAGIC %python\nprint(s)",
        ]
        return "# Databricks notebook source\n" + "\n\n# COMMAND ----------\n\n".join(cells) + "\n"

    work.write("n.py", exported('s = torch.load("a.pt")'))
    assert work.spots() == ["n.py:16:15 DVL002"]
    work.check("--fix", "--unsafe-fixes")
    assert work.read("n.py") == exported('s = torch.load("a.pt", map_location="cpu")')


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (notebook("x = 1", f"%%mine\n{LOAD}"), "cell 2:1:1: not checked: devlint does not know how `%%mine` runs"),
        (notebook(f"%%writefile $path\n{LOAD}"), "cell 1:1:1: not checked"),
        (notebook("%%writefile -a a.py\n    return 1"), "continues a block"),
        (notebook("x = 1\n%px y = x.numpy()"), "cell 1:2:1: not checked"),
        (notebook("%time for x in y: x.numpy()"), "cell 1:1:1: not checked"),
        (notebook("%timeit x += 1"), "cell 1:1:1: not checked"),
        (notebook("x <- function(a) {", "}", kernelspec={"language": "R"}), "the notebook's language is R"),
        (notebook("%%timeit -n 5 y = x.numpy()\ny"), "cell 1:1:1: not checked"),
        (notebook("x = 1\ntime x.numpy()"), "cell 1:2:1: not checked"),
    ],
    ids=range(9),
)
def test_python_that_is_passed_over_is_named(work, data, warning):
    work.write("n.ipynb", data)
    result = work.check()
    assert result.exit_code == 0
    assert result.stdout.startswith("No findings in what was checked.\n1 place was not checked.\n")
    assert warning in result.stderr and work.check("-q").stderr == result.stderr
