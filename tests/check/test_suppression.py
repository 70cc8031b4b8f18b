"""Suppression comments and `--add-ignore`."""

import pytest

from tests.check.samples import CLEAN, HELPER, SCRIPT

IGNORE = "# devlint: ignore[DVL002]"


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        (f"torch.load(p)  {IGNORE} trusted", []),
        ("torch.load(p)  #devlint:ignore[ load-without-map-location, ]", []),
        ("torch.load(p)  # devlint: ignore", []),
        (f"torch.load(p)  # noqa: F821 {IGNORE}  # type: ignore", []),
        (f"torch.load(  {IGNORE}\n  p)", []),
        (f"torch.load(\n  p,\n)  {IGNORE}", []),
        (f"{IGNORE}\n\n# More.\nprint(1,\n  torch.load(p))", []),
        (f"print(\n  {IGNORE}\n  torch.load(p),\n  torch.load(q),\n)", ["DVL002"]),
        (f"{IGNORE}\nif torch.load(p):\n  torch.load(q)", ["DVL002"]),
        (f"{IGNORE}\nx = 1\ntorch.load(p)", ["DVL901", "DVL002"]),
        ("torch.load(p)\n# devlint: file-ignore[DVL002]\ntorch.load(q)", []),
        (f"torch.load('{IGNORE}')", ["DVL002"]),
        (f"torch.load(f'{{p:#x}} {IGNORE}')", ["DVL002"]),
        ("torch.load(p)  # noqa", ["DVL002"]),
        ("torch.load(p)  # devlint: ignore[DVL001]", ["DVL002", "DVL901"]),
        ("torch.load(p)  # devlint: ignore[DVL002, DVL777]", ["DVL902"]),
        ("torch.load(p)  # devlint: ignore DVL002", ["DVL002", "DVL902"]),
        ("torch.load(p)  # devlint: ignore[]", ["DVL002", "DVL902"]),
        ("x = 1  # devlint: ignore", ["DVL901"]),
        ("x = 1  # devlint: ignore[DVL012, DVL901]", []),
        ("x = 1  # devlint: a linter", []),
    ],
)
def test_what_a_comment_covers(work, text, codes):
    work.write("a.py", f"import torch\n{text}\n")
    assert work.codes() == codes


def test_a_suppression_of_a_rule_that_is_off_is_not_unused(work):
    work.write("a.py", f"x = 1  {IGNORE}\n")
    assert work.codes("--ignore", "DVL002") == []


def test_a_suppression_at_the_cause_counts_whichever_files_are_named(work):
    work.write("script.py", SCRIPT)
    work.write("helper.py", HELPER.replace("(3)", "(3)  # devlint: ignore[DVL012]"))
    assert [work.codes(name) for name in (".", "script.py", "helper.py")] == [[], [], []]
    work.write("script.py", SCRIPT.replace("x + offsets()", "offsets()"))
    assert [work.codes(name) for name in (".", "script.py", "helper.py")] == [["DVL901"], [], ["DVL901"]]


def test_findings_with_one_cause_are_merged_but_suppressed_one_by_one(work):
    work.write("helper.py", HELPER)
    work.write("one.py", SCRIPT)
    work.write("two.py", SCRIPT)
    (finding,) = work.findings()
    assert [place["filename"] for place in (finding, finding["related"][0], finding["related"][-1])] == [
        "one.py",
        "helper.py",
        "two.py",
    ]
    work.write("one.py", SCRIPT.rstrip() + "  # devlint: ignore[DVL012]\n")
    assert [finding["filename"] for finding in work.findings()] == ["two.py"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"x = 1  {IGNORE}\n", "x = 1\n"),
        (f"x = 1  {IGNORE}  # noqa\n", "x = 1  # noqa\n"),
        (f"if x:\n    {IGNORE}\n    y = 1\n", "if x:\n    y = 1\n"),
        ("torch.load(p)  # devlint: ignore[DVL001, DVL002, DVL003] why\n", f"torch.load(p)  {IGNORE} why\n"),
        (f"x = 1  {IGNORE} a reason\n", f"x = 1  {IGNORE} a reason\n"),
    ],
)
def test_fix_removes_what_is_unused(work, before, after):
    work.write("a.py", CLEAN + before)
    work.check("--fix")
    assert work.read("a.py") == CLEAN + after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("torch.load(p)", f"torch.load(p)  {IGNORE}"),
        ("torch.load(p), torch.load(q)  # noqa", f"torch.load(p), torch.load(q)  # noqa  {IGNORE}"),
        ("torch.load(p)  # devlint: ignore[DVL901] why", "torch.load(p)  # devlint: ignore[DVL901, DVL002] why"),
        ('torch.load("""a\nb""")', f'torch.load("""a\nb""")  {IGNORE}'),
        ("if x:\n  y = torch.load(p) \\\n + 1", f"if x:\n  {IGNORE}\n  y = torch.load(p) \\\n + 1"),
        ('print(f"""\n{torch.load(p)\n}""")', f'{IGNORE}\nprint(f"""\n{{torch.load(p)\n}}""")'),
    ],
)
def test_add_ignore(work, before, after):
    work.write("a.py", CLEAN + before)
    assert work.check("--add-ignore").exit_code == 0
    assert work.read("a.py") == CLEAN + after


def test_a_comment_for_a_rule_that_only_a_run_shows_is_not_unused(work):
    work.write("a.py", "kept = []  # devlint: ignore[DVL041]\n")
    assert work.codes("a.py") == []
