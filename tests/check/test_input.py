"""Files as they really are."""

import os

import pytest

from devlint.knowledge import catalog
from devlint.static import analysis
from devlint.static.source import limits
from tests.check.samples import CLEAN, LOAD, LOAD_FIXED

ACCENTS = '# coding: {}\nimport torch\nname = "{}"; s = torch.load("a.pt")\n'

SAVED_AS = {
    "crlf": (LOAD.replace("\n", "\r\n").encode(), "2:9"),
    "cr": (LOAD.replace("\n", "\r").encode(), "2:9"),
    "mixed line ends": (LOAD.replace("\n", "\r\n", 1).encode(), "2:9"),
    "bom": (b"\xef\xbb\xbf" + b'import torch; torch.load("a.pt")\n', "1:15"),
    "tabs": (b'import torch\nif torch:\n\ts =\ttorch.load("a.pt")\n', "3:6"),
    "form feeds": (b'import torch\n\x0c\nif torch:\n\x0c    s = \x0ctorch.load("a.pt")\n', "4:11"),
    "no final newline": (b'import torch\ns = torch.load("a.pt")', "2:5"),
    "latin-1": (ACCENTS.format("latin-1", "éà").encode("latin-1"), "3:18"),
    "gbk": (ACCENTS.format("gbk", "模型").encode("gbk"), "3:18"),
    "emacs": (b"#!/bin/python\n" + ACCENTS.format("latin-1-unix", "éà").encode("latin-1"), "4:18"),
    "non-ascii names": ('import torch\n模型 = "😀\u2028\x85" and torch.load("a.pt")\n'.encode(), "2:16"),
    "new syntax": (b'import torch\ntype A[T] = T\nprint(t"{f"{A["x"]}"}", torch.load("a.pt"))\n', "3:25"),
}


@pytest.mark.parametrize(("data", "position"), SAVED_AS.values(), ids=SAVED_AS)
def test_the_finding_is_in_the_right_place_and_its_fix_keeps_every_other_byte(work, data, position):
    path = work.write("données/模型.py", data)
    assert work.spots() == [f"données/模型.py:{position} DVL002"]
    assert work.check("--fix", "--unsafe-fixes").exit_code == 0
    assert path.read_bytes() == data.replace(b'"a.pt"', b'"a.pt", map_location="cpu"')


UNREADABLE = {
    "syntax": (b"x = 1\ny = = 2\n", "2:5", "syntax error"),
    "unclosed": (b"x = (1,\n\n", "1:8", "syntax error"),
    "open string": ('é = "é"; y = "a\n'.encode(), "1:14", "closing quote"),
    "python 2": (b'print "hello"\n', "1:7", "Python 2"),
    "binary": (bytes(range(256)), "1:1", "null bytes"),
    "utf-16": (LOAD.encode("utf-16"), "1:1", "UTF-16"),
    "undeclared latin-1": (b"x = 1\n# caf\xe9\n", "2:6", "not valid UTF-8"),
    "unknown coding": (b"# coding: rot13\n", "1:1", "rot13"),
    "brackets": (b"x = " + b"(" * 3000 + b")" * 3000, "1:205", "levels of brackets"),
    "brackets in an f-string": (b'f"{' + b"[" * 3000 + b"]" * 3000 + b'}"', "1:203", "levels of brackets"),
    "elifs": (b"if a: pass\n" + b"elif a: pass\n" * 10_000, "2002:1", "branches"),
    "sum": (b"x = 1" + b"+1" * 50_000, "1:6006", "operations"),
    "sum over lines": (b"x = (1" + b"\n+1" * 50_000 + b")", "3002:1", "operations"),
    "sums within sums": (b"(" * 100 + b"1" + (b"+1" * 2000 + b")") * 100, "1:6101", "operations"),
    "calls": (b"x" + b"()" * 50_000, "1:6003", "operations"),
    "lambdas": (b"lambda a, b: " * 50_000 + b"1", "1:39001", "operations"),
    "indentation": (b"".join(b" " * depth + b"if a:\n" for depth in range(500)), "102:102", "indentation"),
    "size": (b"#" * (limits.MAX_FILE_BYTES + 1), "1:1", "10 MB"),
}


@pytest.mark.parametrize(("data", "position", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_file_that_cannot_be_checked_is_named_with_the_cause(work, data, position, cause):
    work.write("bad.py", data)
    work.write("other.py", LOAD)
    assert work.spots("-j1") == [f"bad.py:{position} DVL900", "other.py:2:9 DVL002"]
    assert cause in work.check("bad.py").stdout


def test_code_just_within_the_limits_is_checked(work):
    lines = [
        "a = " + "[" * limits.MAX_BRACKETS + "]" * limits.MAX_BRACKETS,
        "b = 1" + " + 1" * limits.MAX_OPERATORS,
        "c = [" + "-1.5, " * 5_000 + "]  # " + "(" * 500,
        "d = '" + "(+" * 5_000 + "'",
        "if a: pass" + "\nelif b: pass" * limits.MAX_BRANCHES,
    ]
    work.write("a.py", LOAD + "\n".join(lines))
    assert work.spots() == ["a.py:2:9 DVL002"]


def test_an_unreadable_file_cannot_be_made_to_pass(work):
    work.write("a.py", "# devlint: file-ignore\nx = = 1\n")
    for flags in (
        ["--select", "DVL002"],
        ["--ignore", "ALL"],
        ["--baseline", "b.json", "--update-baseline"],
        ["--diff"],
    ):
        assert work.check(*flags).exit_code == 1


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs POSIX")
def test_links_and_pipes_never_end_the_run(work):
    work.write("real.py", LOAD)
    for name, target in [("loop.py", "loop.py"), ("gone.py", "nowhere"), ("again", "."), ("alias.py", "real.py")]:
        os.symlink(target, name)
    os.mkfifo("pipe.py")
    found = {finding["filename"]: finding["message"] for finding in work.findings()}
    assert list(found) == ["gone.py", "loop.py", "pipe.py", "real.py"]
    assert "broken" in found["gone.py"] and "symbolic links" in found["loop.py"] and "regular" in found["pipe.py"]


def test_what_is_not_permitted_is_named(work, monkeypatch):
    work.write("secret/a.py", CLEAN)
    scandir = os.scandir

    def refuse(path):
        if str(path).endswith("secret"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)  # A mode would not stop root.
    assert [(f["filename"], f["message"]) for f in work.findings()] == [("secret", "cannot be read: permission denied")]


def test_import_cycles_and_broken_imports_spare_the_file(work):
    work.write("a.py", LOAD + "from b import x\nfrom broken import y\nx(y())\n")
    work.write("b.py", "from a import x\n")
    work.write("broken.py", "def y(:\n")
    assert work.spots("a.py") == ["a.py:2:9 DVL002"]


def test_an_internal_error_names_the_file_and_spares_the_rest(work, monkeypatch):
    work.write("a.py", LOAD)
    work.write("b.py", LOAD)
    real = analysis.analyse
    with monkeypatch.context() as patch:
        patch.setattr(analysis, "analyse", lambda path, *rest: 1 / 0 if path.endswith("a.py") else real(path, *rest))
        result = work.check("--exit-zero")
        assert "passed" not in work.check("a.py").stdout
    assert result.exit_code == 2
    assert "internal error while checking a.py" in result.stderr and "ZeroDivisionError" in result.stderr
    assert "b.py:2:9" in result.stdout
    assert work.spots() == ["a.py:2:9 DVL002", "b.py:2:9 DVL002"]


def test_standard_input(work):
    work.write("pkg/a.py", CLEAN)
    assert work.spots("-", stdin=LOAD) == ["-:2:9 DVL002"]
    assert work.spots("--stdin-filename", "pkg/a.py", "-", stdin=LOAD) == ["pkg/a.py:2:9 DVL002"]
    result = work.check("--fix", "--unsafe-fixes", "--stdin-filename", "pkg/a.py", stdin=LOAD)
    assert (result.stdout, result.exit_code) == (LOAD_FIXED, 0)
    assert work.read("pkg/a.py") == CLEAN
    assert sorted(os.listdir()) == ["pkg"]


def test_excluded_standard_input_is_passed_through(work):
    flags = ["--fix", "--unsafe-fixes", "--force-exclude", "--exclude", "a.py", "--stdin-filename", "a.py"]
    assert work.check(*flags, stdin=LOAD).stdout == LOAD


@pytest.mark.parametrize("code", ["DVL900", "DVL901", "DVL902"])
def test_the_examples_on_the_pages_of_these_rules(work, code):
    wrong, right = (part.partition("```")[0] for part in catalog.rules()[code].page.split("```python\n")[1:])
    work.write("wrong.py", wrong)
    work.write("right.py", right)
    assert (work.codes("wrong.py"), work.codes("right.py")) == ([code], [])


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("x =\xa01", "a.py:2:4: DVL900 syntax error: invalid character U+00A0 no-break space"),
        ("x = \u201ca\u201d", "a.py:2:5: DVL900 syntax error: invalid character U+201C left double quotation mark"),
        ("\\\nx = 1", "a.py:2:1: DVL900 syntax error: libcst does not support this"),
    ],
)
def test_a_syntax_error_that_is_hard_to_see_is_spelt_out(work, line, found):
    work.write("a.py", f"import torch\n{line}\n")
    assert work.check("--output-format", "concise").stdout.startswith(found)
