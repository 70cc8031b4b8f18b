"""The examples on the pages in rules/ do what the pages say."""

import re

import pytest

import devlint
from devlint.knowledge import catalog
from devlint.static.driver import check_paths

RULES = {code: rule for code, rule in catalog.rules().items() if code < "DVL900"}

# The wrong examples that crash, and the machine and command line that it takes.
CRASHES = {
    **{f"DVL{number:03}": {} for number in (1, 4, 5, 6, 7, 9, *range(11, 20), 23, 24, 25, 27)},
    "DVL021": {"gpus": 0},
    "DVL022": {"args": ["--gpu", "1"]},
}


def write_example(code, heading, folder):
    example = re.search(rf"## {heading}\n\n```python\n(.*?)```", RULES[code].page, re.DOTALL)
    (folder / "main.py").write_text(example[1], encoding="utf-8")


def run_twice(code, folder, guarded=False):
    """The second run is the one that resumes."""
    pytest.importorskip("torch")
    from tests.rules.running import failure

    options = {"guard": devlint.guard() if guarded else None, **CRASHES.get(code, {})}
    return failure(folder, **options) or failure(folder, **options)


def reported_by(tool):
    """A condition in brackets after the tool is one that the page's example does not meet."""
    return [code for code, rule in RULES.items() if re.search(rf"\*\*Reported by:\*\* .*{tool}(?! \()", rule.page)]


@pytest.mark.parametrize("code", RULES)
def test_the_page_has_every_section(code):
    page = RULES[code].page
    assert re.findall(r"^## (.+)", page, re.MULTILINE) == ["Why it matters", "Wrong", "Right", "Fix", "Limits"]
    assert set(re.findall(r"DVL\d{3}", page)) <= set(catalog.rules())


@pytest.mark.parametrize("code", RULES)
def test_check_reports_the_wrong_example_if_the_page_says_so(code, tmp_path):
    write_example(code, "Wrong", tmp_path)
    promised = code in reported_by("devlint check")
    assert [finding.code for finding in check_paths([tmp_path])] == ([code] if promised else [])


@pytest.mark.parametrize("code", RULES)
def test_check_passes_the_right_example(code, tmp_path):
    write_example(code, "Right", tmp_path)
    assert check_paths([tmp_path]) == []


@pytest.mark.parametrize("code", RULES)
def test_the_wrong_example_crashes_only_if_the_mistake_does(code, tmp_path, recwarn):
    write_example(code, "Wrong", tmp_path)
    assert (run_twice(code, tmp_path) is not None) == (code in CRASHES)


@pytest.mark.parametrize("code", RULES)
def test_the_right_example_runs(code, tmp_path):
    write_example(code, "Right", tmp_path)
    assert run_twice(code, tmp_path) is None


@pytest.mark.parametrize(
    ("code", "tool"),
    # DVL008's example is a function for several ranks. The guard's own tests run that mistake.
    [(code, tool) for tool in ("guard", "simulator") for code in reported_by(tool) if code != "DVL008"],
)
def test_the_tools_that_the_page_names_give_the_same_code(code, tool, tmp_path, recwarn):
    write_example(code, "Wrong", tmp_path)
    said = [run_twice(code, tmp_path, guarded=tool == "guard") or "", *(str(warning.message) for warning in recwarn)]
    codes = re.findall(r"(?<!error\[)DVL\d{3}" if tool == "guard" else r"DVL\d{3}", " ".join(said))
    assert codes[:1] == [code]
