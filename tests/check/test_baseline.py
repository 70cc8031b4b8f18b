import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from devlint.report.finding import Finding, Place
from devlint.static.driver import baseline
from tests.check.samples import CLEAN, LOAD

RELEASED = Path(__file__).parent / "released"
UPDATE = ("--baseline", "b.json", "--update-baseline")


def test_a_baseline_hides_old_findings_through_edits_and_shows_new_ones(work):
    work.write("pyproject.toml", '[tool.devlint]\nbaseline = "ci/baseline.json"\n')
    work.write("a.py", LOAD)
    assert "--update-baseline" in work.check().stderr
    assert work.check("--update-baseline").exit_code == 0
    work.write("a.py", "# New.\nimport torch\nif torch:\n    state = torch.load(\n        'a.pt',\n    )  # Why.\n")
    assert work.check().stdout == "All checks passed! (1 in the baseline)\nLooked at 1 file.\n"
    work.write("a.py", LOAD + LOAD)
    work.write("b.py", LOAD)
    assert work.spots() == ["a.py:5:9 DVL002", "b.py:2:9 DVL002"]


def test_a_baseline_survives_a_row_broken_before_the_finding_and_still_tells_twins_apart(work):
    work.write("a.py", CLEAN + "net.load_state_dict(torch.load(p))\n")
    work.check("--baseline", "b.json", "--update-baseline")
    work.write("a.py", CLEAN + "net.load_state_dict(\n    torch.load(p)\n)\n")
    assert work.spots("--baseline", "b.json") == []
    work.write("a.py", CLEAN + "new = torch.load(p)\nnet.load_state_dict(torch.load(p))\n")
    assert work.spots("--baseline", "b.json") == ["a.py:2:7 DVL002"]


def test_updating_a_baseline_drops_what_was_fixed_and_keeps_what_was_not_checked(work):
    def update(*arguments):
        work.check("--baseline", "b.json", "--update-baseline", *arguments)
        return [entry["path"] for entry in json.loads(work.read("b.json"))["findings"]]

    for name in ("c.py", "b.py", "a.py"):
        work.write(name, LOAD)
    assert update() == update("--select", "DVL001") == ["a.py", "b.py", "c.py"]
    work.write("a.py", CLEAN)
    os.unlink("c.py")
    assert update("a.py") == ["b.py"]


@pytest.mark.parametrize(
    "content",
    [
        "{",
        "[]",
        '{"version": 9, "findings": []}',
        '{"version": 1, "findings": [], "mine": 1}',
        '{"version": 1, "findings": [{}]}',
    ],
)
def test_a_file_that_is_no_baseline_is_refused_and_never_overwritten(work, content):
    work.write("a.py", LOAD)
    work.write("b.json", content)
    assert work.check("--baseline", "b.json", "--update-baseline").exit_code == 2
    assert work.read("b.json") == content


@pytest.mark.parametrize("name", ["pkg/__init__.py", "link.json", "pyproject.toml", "pkg"])
def test_an_empty_input_is_no_baseline(work, name):
    work.write("a.py", LOAD)
    empty = [work.write("pkg/__init__.py", ""), work.write("pyproject.toml", "")]
    os.symlink("pkg/__init__.py", "link.json")
    assert work.check("a.py", "--baseline", name, "--update-baseline").exit_code == 2
    assert [path.read_bytes() for path in empty] == [b"", b""]


@pytest.mark.parametrize("other", ["def g():\n", "class A:\n  def f():\n", "async def g():\n  def f():\n", "if a:\n"])
def test_an_entry_does_not_hide_the_same_mistake_in_another_function(work, other):
    line = "    s = torch.load(p)\n"
    work.write("a.py", f"import torch\ndef f():\n{line}")
    work.check(*UPDATE)
    work.write("a.py", f"import torch\n{other}{line}def f():\n{line}")
    new = [f"a.py:{2 + other.count(chr(10))}:9 DVL002"]
    assert work.spots("--baseline", "b.json") == new
    work.write("a.py", f"import torch\n{other}{line}")
    assert work.spots("--baseline", "b.json") == new


def test_a_baseline_of_version_1_opens_whole_and_migrates_file_by_file(work):
    def scopes():
        document = json.loads(work.read("b.json"))
        assert document["version"] == 2
        return {(entry["path"], entry["scope"]) for entry in document["findings"]}

    source = (RELEASED / "train.py.txt").read_text()
    work.write("b.json", (RELEASED / "baseline-v1.json").read_bytes())
    for name in ("train.py", "other.py"):
        work.write(name, source)
    passed = "All checks passed! (8 in the baseline)\n"
    assert work.check("--baseline", "b.json").stdout.startswith(passed)
    work.write(
        "train.py", source.replace("return x.numpy()", "pass\ndef new():\n    print(torch.ones(1).cuda().numpy())")
    )
    assert work.codes("--baseline", "b.json") == ["DVL016"]
    work.write("train.py", source)
    work.check("train.py", *UPDATE)
    assert scopes() == {("other.py", "*"), ("train.py", ""), ("train.py", "Net.resume"), ("train.py", "old")}
    assert work.check("--baseline", "b.json").stdout.startswith(passed)


def test_updates_at_once_lose_nothing(work):
    paths = [str(work.write(f"m{index}.py", LOAD)) for index in range(8)]
    opened = [baseline.Baseline(str(work.root / "b.json"), may_be_new=True) for _ in paths]

    def update(one, path):
        one.update([Finding("DVL002", "warning", "", Place(path, 0, 1, 1, 1, 2, ("x",)))], lambda at, _: at == path)

    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(update, opened, paths))
    assert len(json.loads(work.read("b.json"))["findings"]) == len(paths)


def test_a_lock_that_was_left_behind_is_named(work, monkeypatch):
    work.write("a.py", LOAD)
    os.mkdir("b.json.lock")
    monkeypatch.setattr(baseline, "_LOCK_SECONDS", 0)
    result = work.check(*UPDATE)
    assert result.exit_code == 2 and "b.json.lock" in result.stderr
