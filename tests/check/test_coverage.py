"""The closing line: how much was looked at."""

from devlint.static.driver import checker

PARTLY_READ = """
    import torch
    import elsewhere

    model = elsewhere.build().to("cuda")
    optimizer = torch.optim.SGD(model.parameters())
    model(torch.ones(2))
    for _ in range(2):
        y = elsewhere.transform(torch.ones(2))
    elsewhere.prepare(torch.nn.Linear(2, 2))
    elsewhere.log(torch.ones(2))
"""


def test_code_that_is_all_followed_gives_only_the_files(work):
    work.write("a.py", "from b import f\nf()\n")
    work.write("b.py", "import torch\ndef f(): return torch.ones(2)\n")
    assert work.check().stdout == "All checks passed!\nLooked at 2 files.\n"
    assert work.check("-q").stdout == ""


def test_the_count_is_the_same_from_the_cache_and_with_workers_and_verbose_lists_it(work, monkeypatch):
    monkeypatch.setattr(checker, "_BYTES_PER_WORKER", 1)
    for name in ("a.py", "b.py"):
        work.write(name, PARTLY_READ)
    closing = "Looked at 2 files; could not follow 4 calls and 2 models (`-v` says where)."
    for flags in (["--no-cache", "--jobs", "2"], ["--jobs", "1"], [], ["-v"]):
        assert work.check(*flags).stdout.splitlines()[-1] == closing
    notes = [line for line in work.check("-v", "a.py").stderr.splitlines() if "not read" in line or "followed" in line]
    assert [line.split(":")[2] for line in notes] == ["7", "9", "10"]


def test_an_import_that_cannot_be_parsed_is_not_followed(work):
    work.write("helper.py", "def get(:\n")
    for name in ("a.py", "b.py"):
        work.write(name, "from helper import get\nget().numpy()\n")
    for _ in range(2):
        result = work.check("-v", "a.py", "b.py")
        assert result.stdout.endswith("Looked at 2 files; could not follow 1 imported file (`-v` says where).\n")
        assert "note: helper.py:1:9: this imported file was not followed: syntax error" in result.stderr
    work.write("helper.py", "def get(): pass\n")
    assert work.check("a.py").stdout == "All checks passed!\nLooked at 1 file.\n"
