"""A run skips what git ignores, and the hook judges a commit."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

from tests.check.samples import CLEAN, HELPER, LOAD, SCRIPT, notebook

FOLDERS = ["a", "b", "data", "é x"]
FILES = ["m.py", "n.py", "test_m.py", "#x.py", "[a].py"]
WORDS = [*FOLDERS, *FILES, "*", "**", "*.py", "?.py", "[m-n].py", "test_*", r"\#x.py", r"\[a].py", "[!a]", "M.py", "a "]
MENDED = HELPER.replace("zeros(3)", "zeros(3).cuda()")
HOOK = re.search(r"entry: devlint check (.*)", (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())[1]


def patterns(rng):
    def pattern():
        path = "/".join(rng.choices(WORDS, k=rng.choice([1, 1, 1, 2, 3])))
        return rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + path + rng.choice(["", "", "/"])

    return rng.choice(["", "", "", "*\n!*/\n!*.py\n"]) + "".join(pattern() + "\n" for _ in range(rng.randint(0, 4)))


def kept_by_git(work, folder="."):
    """With the files of submodules, and of repositories that merely lie within."""
    names = work.git("ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=folder).split("\0")
    for path in (os.path.normpath(os.path.join(folder, name)) for name in names if name):
        yield from kept_by_git(work, path) if os.path.isdir(path) else [path] * path.endswith(".py")


@pytest.mark.parametrize("seed", range(25))
def test_exactly_what_git_ignores_is_skipped(work, seed):
    rng = random.Random(seed)
    folders = sorted({"/".join(rng.choices(FOLDERS, k=rng.randint(1, 3))) for _ in range(10)})
    names = sorted({f"{rng.choice(['.', *folders])}/{rng.choice(FILES)}" for _ in range(40)})
    for name in [*names, "a/sub/m.py", "a/sub/data/n.py"]:
        work.write(name, "")
    for repository in (".", "a/sub"):
        work.git("init", folder=repository)
    work.git("commit", "--allow-empty", "--message", "Start", folder="a/sub")
    work.git("--literal-pathspecs", "add", *rng.sample(names, 3), *["a/sub"] * (seed % 2))
    lists = [f"{folder}/.gitignore" for folder in [".", "a", "a/sub", *rng.sample(folders, 3)]]
    for name in [*lists, ".git/info/exclude", "../settings/git/ignore"]:
        work.write(name, patterns(rng).encode())
    kept = sorted(kept_by_git(work))
    assert work.files() == kept
    if kept:
        folder = os.path.dirname(rng.choice(kept))
        assert work.files(folder or ".") == [path for path in kept if path.startswith(os.path.join(folder, ""))]


def test_a_repository_that_git_will_not_open_keeps_its_tracked_files(work):
    for name in ("data/tracked.py", "data/other.py", "mine.py"):
        work.write(name, CLEAN)
    work.git("init")
    work.git("add", "data/tracked.py")
    work.write(".gitignore", "data/\n")
    work.write(".git/info/exclude", "mine.py\n")
    work.write(".git/config", "[broken")
    assert work.files() == ["data/tracked.py"]


def test_without_git_nothing_is_skipped(work, monkeypatch):
    work.write("a.py", CLEAN)
    work.write(".gitignore", "*\n")
    monkeypatch.setenv("PATH", "")
    assert work.files() == ["a.py"]


@pytest.mark.skipif(os.name != "posix", reason="needs a shell")
def test_no_program_that_the_repository_names_is_run(work):
    work.write("a.py", CLEAN)
    work.git("init")
    work.commit()
    work.git("config", "core.fsmonitor", "touch ran")
    assert work.check().exit_code == work.check("--changed", "a.py").exit_code == 0
    assert not os.path.exists("ran")


@pytest.fixture
def repository(work):
    work.git("init")
    work.write("helper.py", MENDED)
    work.write("unrelated.py", LOAD)
    return work


def hook(work, *names):
    return [f"{found['filename']} {found['code']}" for found in work.findings(*HOOK.split(), *names)]


@pytest.mark.parametrize(
    "files",
    [
        {"train.py": SCRIPT},
        {"train.py": SCRIPT.replace("helper import", "helper \\\n  import")},
        {"train.ipynb": notebook(SCRIPT)},
        {"train.py": SCRIPT.replace("helper", "middle"), "middle.py": "from helper import *\n"},
        {"p/train.py": SCRIPT.replace("helper", "."), "p/__init__.py": "from helper import (\n  offsets,\n)\n"},
    ],
)
def test_the_hook_fails_a_commit_that_breaks_an_importer(repository, files):
    for name, text in files.items():
        repository.write(name, text)
    repository.commit()
    assert hook(repository, "helper.py") == []
    repository.write("helper.py", HELPER)
    assert hook(repository, "helper.py") == [f"{next(iter(files))} DVL012"]
    assert hook(repository, "helper.py", "--exclude", "helper.py") == [f"{next(iter(files))} DVL012"]
    assert repository.check(*HOOK.split(), "helper.py").exit_code == 1


@pytest.mark.parametrize(
    ("link", "target", "module"),
    [
        ("helper.py", "../shared/helper.py", "helper"),
        ("b.py", "../shared/helper.py", "b"),
        ("s", "../shared", "s.helper"),
    ],
)
def test_the_hook_follows_an_import_through_a_link(repository, link, target, module):
    repository.write("shared/helper.py", MENDED)
    repository.write("recipe/train.py", SCRIPT.replace("helper", module))
    os.symlink(target, f"recipe/{link}")
    repository.commit()
    repository.write("shared/helper.py", HELPER)
    assert hook(repository, "shared/helper.py") == ["recipe/train.py DVL012"]
    repository.commit()
    assert hook(repository, "shared/helper.py") == []


def test_the_hook_passes_over_old_findings_and_scratch_files(repository):
    repository.write("helper.py", HELPER)
    repository.write("train.py", SCRIPT + LOAD + "x = 1  # devlint: ignore[DVL001]\n")
    repository.write("broken.py", "import helper\nx = = 1\n")
    repository.commit()
    repository.write("helper.py", "# A comment.\n" + HELPER)
    repository.write("scratch.py", SCRIPT)
    assert hook(repository, "helper.py") == []
    assert "train.py DVL012" in hook(repository, "train.py")


def test_the_hook_sees_what_a_deletion_uncovers(repository):
    repository.write("helper/__init__.py", MENDED)
    repository.write("helper.py", HELPER)
    repository.write("train.py", SCRIPT)
    repository.commit()
    shutil.rmtree("helper")
    repository.write("other.py", "")
    repository.git("add", "--all")
    assert hook(repository, "other.py") == ["train.py DVL012"]


def test_the_hook_checks_the_whole_project_if_it_is_given_no_names(repository):
    repository.write("helper.py", HELPER)
    repository.write("train.py", SCRIPT)
    repository.commit()
    assert hook(repository) == ["train.py DVL012", "unrelated.py DVL002"]


def test_the_hook_judges_a_range_of_commits_and_honours_the_settings(repository, monkeypatch):
    repository.write("train.py", SCRIPT)
    repository.commit()
    repository.write("helper.py", HELPER)
    repository.commit()
    assert hook(repository, "helper.py") == []
    monkeypatch.setenv("PRE_COMMIT_FROM_REF", "HEAD~")
    assert hook(repository, "helper.py") == ["train.py DVL012"]
    assert hook(repository, "helper.py", "--ignore", "DVL012") == hook(repository, "helper.py", "--exclude", "t*") == []
    repository.check("--baseline", "b.json", "--update-baseline")
    assert hook(repository, "helper.py", "--baseline", "b.json") == []
