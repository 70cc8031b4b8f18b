import io
import json
import os
import sys
from xml.etree import ElementTree

import pytest

from devlint import report
from devlint.knowledge import catalog
from devlint.report.finding import Finding, Place, Related
from devlint.report.progress import ProgressBar
from devlint.report.style import Style
from tests.check.samples import HELPER, LOAD, SCRIPT, notebook


@pytest.fixture
def sample(work):
    for name, content in {
        "helper.py": HELPER,
        "load, é.py": LOAD,
        "n.ipynb": notebook(LOAD),
        "script.py": SCRIPT,
    }.items():
        work.write(name, content)
    return work


def test_full_labels_the_cause_and_underlines_by_width(work):
    here, there = str(work.root / "train.py"), str(work.root / "n.ipynb")
    related = (
        Related(Place(here, 0, 7, 2, 8, 4, ("\tload(", "\tx)")), "loaded here"),
        Related(Place(there, 2, 1, 1, 1, 4, ("opt = 1",)), "built here"),
    )
    place = Place(here, 0, 16, 6, 16, 20, ("模型 = net.to(device)",))
    finding = Finding("DVL004", "error", "state is stranded", place, "moves it", related, "move first")
    assert report.render("full", [finding], Style()).split("\n") == [
        "error[DVL004]: state is stranded",
        "  --> train.py:16:6",
        "   |",
        " 7 |     load(",
        "   |     -----",
        " 8 |     x)",
        "   |     -- loaded here",
        "...",
        "16 | 模型 = net.to(device)",
        "   |        ^^^^^^^^^^^^^^ moves it",
        "   |",
        "  ::: n.ipynb:cell 2:1:1",
        "   |",
        " 1 | opt = 1",
        "   | --- built here",
        "   |",
        "help: move first",
        "",
        "",
    ]


def test_a_long_line_is_cut_around_the_finding(work):
    work.write("a.py", "import torch\nx = [" + "1, " * 500 + "torch.load(p)" + ", 1" * 500 + "]\n")
    excerpt, underline = work.check().stdout.split("\n")[3:5]
    assert len(excerpt) < 200 and excerpt.index("torch.load") == underline.index("^")


def test_concise_and_the_summary(work):
    work.write("a.py", LOAD)
    first, *rest = work.check("--output-format", "concise").stdout.splitlines()
    assert first.startswith("a.py:2:9: DVL002 ") and "[*]" not in first
    assert rest[0] == "Found 1 warning." and "--unsafe-fixes" in rest[1]
    marked = work.check("--output-format", "concise", "--unsafe-fixes").stdout.splitlines()
    assert marked[0].startswith("a.py:2:9: DVL002 [*] ") and marked[-2].startswith("[*] 1 fixable")
    assert work.check("--output-format", "concise", "-q").stdout == first + "\n"


def test_json(sample):
    load, in_notebook, script = sample.findings()
    end = {"row": 2, "column": 26}
    assert load | {"message": "", "help": "", "related": []} == {
        "code": "DVL002",
        "name": "load-without-map-location",
        "severity": "warning",
        "message": "",
        "help": "",
        "filename": "load, é.py",
        "cell": None,
        "location": {"row": 2, "column": 9},
        "related": [],
        "end_location": {"row": 2, "column": 27},
        "fix": {
            "applicability": "unsafe",
            "message": 'add `map_location="cpu"`',
            "edits": [
                {"content": ', map_location="cpu"', "filename": "load, é.py", "cell": None}
                | {"location": end, "end_location": end}
            ],
        },
    }
    assert in_notebook["cell"] == 1
    assert (script["related"][0]["filename"], script["related"][0]["location"]) == (
        "helper.py",
        {"row": 5, "column": 12},
    )


def test_github(sample):
    load, in_notebook, script = sample.check("--output-format", "github").stdout.splitlines()
    assert load.startswith("::warning title=devlint (DVL002),file=load%2C é.py,line=2,col=9,endLine=2,endColumn=27::")
    assert "file=n.ipynb::n.ipynb:cell 1:2:9" in in_notebook
    assert script.startswith("::error ") and "%0Ahelper.py:5:12: " in script


def test_gitlab_fingerprints_are_unique_and_survive_new_lines(work):
    def issues(text):
        work.write("a.py", text)
        return json.loads(work.check("--output-format", "gitlab").stdout)

    before, after = issues(LOAD + LOAD), issues("\n" + LOAD + LOAD)
    assert before[0]["location"]["positions"]["begin"] == {"line": 2, "column": 9}
    assert before[0]["fingerprint"] == after[0]["fingerprint"] != before[1]["fingerprint"] == after[1]["fingerprint"]


def test_sarif_carries_rules_related_places_and_fixes(sample):
    (run,) = json.loads(sample.check("--output-format", "sarif").stdout)["runs"]
    load, _, script = run["results"]
    assert run["tool"]["driver"]["rules"][script["ruleIndex"]]["id"] == script["ruleId"] == "DVL012"
    assert load["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "load%2C%20%C3%A9.py"},
        "region": {"startLine": 2, "startColumn": 9, "endLine": 2, "endColumn": 27},
    }
    assert load["fixes"][0]["artifactChanges"][0]["replacements"][0]["insertedContent"]["text"].endswith('"cpu"')
    assert script["relatedLocations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "helper.py"


def test_junit_and_an_output_file(sample):
    assert sample.check("--output-format", "junit", "-o", "reports/out.xml").stdout == ""
    failures = ElementTree.parse("reports/out.xml").findall("testsuite/testcase/failure")
    assert [failure.get("type") for failure in failures] == ["warning", "warning", "error"]


def test_statistics(sample):
    lines = sample.check("--statistics", "-q").stdout.splitlines()
    assert lines == ["2\tDVL002\tload-without-map-location", "1\tDVL012\ttensor-made-without-device"]
    assert [(row["code"], row["count"]) for row in sample.findings("--statistics")] == [("DVL002", 2), ("DVL012", 1)]


def test_colour(sample, monkeypatch):
    assert "\x1b[" not in sample.check().stdout
    assert "\x1b[" in sample.check("--color", "always").stdout
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[" in sample.check().stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in sample.check().stdout


@pytest.mark.skipif(os.name != "posix", reason="needs such file names")
@pytest.mark.parametrize("flags", [*(f"--output-format {name}" for name in report.FORMATS), "--diff", "--show-files"])
def test_source_and_names_stay_text(work, flags):
    text = 'import torch\n"""\n::error::a\n"""\ntorch.load("\x1b[2J\x9b\u202e ##[error]")  # devlint: ignore[\x1b]\n'
    for name in ("::error::b.py", "c\n::error::d\x1b[0m.py"):
        work.write(name, text)
    result = work.check("--unsafe-fixes", *flags.split())
    assert "b.py" in result.stdout
    assert not any(danger in result.output for danger in ("\x1b", "\x9b", "\u202e", "##["))
    assert not any(line.strip().startswith("::error::") for line in result.output.split("\n"))


def test_the_progress_bar_waits_and_then_clears_itself():
    now, stream = [0.0], io.StringIO()
    bar = ProgressBar(stream, lambda: now[0])
    bar.update(1, 4)
    assert stream.getvalue() == ""
    now[0] = 5
    bar.update(2, 4)
    bar.close()
    drawn, cleared = filter(None, stream.getvalue().split("\r"))
    assert drawn.endswith("#---------------] 2/4 files") and cleared == " " * len(drawn)


def test_rule(work):
    assert len(work.devlint("rule").stdout.splitlines()) == len(catalog.rules())
    page = catalog.rules()["DVL001"].page
    assert work.devlint("rule", "dvl001").stdout == work.devlint("rule", "optimizer-before-move").stdout == page
    unknown = work.devlint("rule", "optimiser-before-move")
    assert unknown.exit_code == 2 and "did you mean `optimizer-before-move`" in unknown.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs such file names")
@pytest.mark.parametrize("name", ["\uffff", "\ufffe", "\udcff", "\x01", "]]><&\"'", "\U0001f600"])
def test_a_report_is_well_formed_for_any_name(work, name):
    work.write(f"{name}.py", LOAD)
    work.write("n.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": f"# devlint: ignore[{name}a]"}]}))
    assert len(ElementTree.fromstring(work.check("--output-format", "junit").stdout_bytes)) == 2
    for output_format in ("json", "gitlab", "sarif"):
        document = json.loads(work.check("--output-format", output_format).stdout_bytes)
        assert b"DVL002" in json.dumps(document, ensure_ascii=False).encode()  # Half a character would raise.


INPUTS = {
    "script.py": SCRIPT,
    "other.py": LOAD,
    "n.ipynb": notebook(LOAD),
    "bin/tool": LOAD,
    "helper.txt": HELPER,
    "ci.toml": "",
    "pyproject.toml": "[project]\n",
    ".gitignore": "out\n",
    ".git/info/exclude": "old\n",
    "../settings/git/ignore": "older\n",
    "b.json": '{"version": 2, "findings": []}',
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_output_never_overwrites_an_input(work, name, link):
    work.git("init")
    paths = {name: work.write(name, content) for name, content in INPUTS.items()}
    os.symlink("helper.txt", "helper.py")
    before = paths[name].read_bytes()
    if link:
        link(name, "report")
    target = "report" if link else f"bin/../{name}"
    result = work.check("--config", "ci.toml", "--baseline", "b.json", "-o", target, ".", "bin/tool")
    assert result.exit_code == 2 and "would overwrite" in result.stderr and paths[name].read_bytes() == before


@pytest.mark.parametrize("name", ["index", "config", "HEAD"])
def test_the_output_never_overwrites_what_git_reads(sample, name):
    sample.git("init")
    sample.commit()
    assert sample.check("-o", f".git/{name}").exit_code == 2
    assert sample.git("status", "--short") == ""


def test_the_output_replaces_a_report_but_no_swallowed_path_or_new_baseline(sample):
    sample.write("report", "old")
    assert sample.check("-o", "report").exit_code == 1 and "DVL002" in sample.read("report")
    assert sample.check("-o", "script.py", "helper.py").exit_code == 2 and sample.read("script.py") == SCRIPT
    assert sample.check("-o", "b.json", "--baseline", "b.json", "--update-baseline").exit_code == 2
