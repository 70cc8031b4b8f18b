"""Discovery, configuration and the selection of rules."""

import os

import pytest

from tests.check.samples import CLEAN, HELPER, LOAD, SCRIPT

TWO_RULES = LOAD + "x = 1  # devlint: ignore[nonsense]\n"


def create(work, *names):
    for name in names:
        work.write(name, CLEAN)


def test_python_files_and_notebooks_are_found_but_not_environments(work):
    create(work, "a.py", "b.ipynb", "c.txt", "dist/d.py", ".hidden/e.py", ".venv/f.py", "env/pyvenv.cfg", "env/g.py")
    assert work.files() == [".hidden/e.py", "a.py", "b.ipynb", "dist/d.py"]
    assert work.files("c.txt", ".venv", "a.py", "./a.py") == [".venv/f.py", "a.py", "c.txt"]


def test_a_suffix_has_any_case_and_what_editors_leave_is_no_source(work):
    create(work, "A.PY", ".#a.py", "._a.py")
    assert work.files() == ["A.PY"]


def test_braces_in_a_glob_are_a_choice(work):
    create(work, "a.py", "docs/b.py", "src/tests/c.py", "src/d.ipynb", "{{name}}/e.py")
    work.write("pyproject.toml", '[tool.devlint]\nextend-exclude = ["**/{tests,docs}/*", "{{name}}"]\n')
    assert work.files() == ["a.py", "src/d.ipynb"]
    assert work.files("--extend-exclude", "d.{py,ipynb},none") == ["a.py"]


def test_gitignore(work, monkeypatch):
    create(work, "a.py", "out/b.py", "src/gen_c.py", "src/gen_keep.py", "src/out/d.py", "src/mine.py")
    work.write(".gitignore", "/out/\ngen_*\n!\n")
    work.write("src/.gitignore", b"\xef\xbb\xbf!gen_keep.py\r\n")
    work.write(".git/info/exclude", "mine.py\n")
    assert work.files() == ["a.py", "src/gen_keep.py", "src/out/d.py"]
    assert work.files("out", "src/gen_c.py") == ["out/b.py", "src/gen_c.py"]
    assert len(work.files("--no-respect-gitignore")) == 6
    monkeypatch.chdir("src")
    assert work.files() == ["gen_keep.py", "out/d.py"]


def test_excludes(work, monkeypatch):
    create(work, "a.py", "venv/b.py", "old/c.py", "src/old/d.py", "src/e_pb2.py")
    work.write("pyproject.toml", '[tool.devlint]\nextend-exclude = ["./old", "[z-a]", "*_pb2.py"]\n')
    assert work.files() == ["a.py", "src/old/d.py"]
    assert work.files("--exclude", "a.py,src") == ["venv/b.py"]
    assert work.files("--extend-exclude", "old") == ["a.py"]
    assert work.files("old", "src/e_pb2.py") == ["old/c.py", "src/e_pb2.py"]
    assert work.files("--force-exclude", "old/c.py", "old", "src/e_pb2.py", "venv/b.py", "a.py") == ["a.py"]
    monkeypatch.chdir("src")
    assert work.files() == ["old/d.py"]


@pytest.mark.parametrize("flags", ["", "-q", "--exit-zero", "--force-exclude", "--output-format junit"])
def test_a_run_with_no_files_does_not_pass(work, flags):
    work.write("src/notes.txt", "")
    for path, complaint in (("nowhere.py", "nowhere.py"), ("src", "nothing was checked"), (".", "nothing was checked")):
        result = work.check(path, *flags.split())
        assert (result.exit_code, result.stdout) == (2, "") and complaint in result.stderr


def test_a_folder_with_no_files_is_named_beside_one_that_has_some(work):
    create(work, "src/a.py", "submodule/.keep")
    result = work.check("src", "submodule")
    assert result.stdout.startswith("No findings in what was checked.\n1 place was not checked.\n")
    assert result.exit_code == 0 and "submodule: not checked" in work.check("-q", "src", "submodule").stderr


def test_only_excluded_files_pass_but_not_as_checked(work):
    create(work, "old/a.py")
    for path in ("old/a.py", "old"):
        result = work.check("-q", "--force-exclude", "--exclude", "old", path)
        assert result.exit_code == 0 and "nothing was checked" in result.stderr
        assert work.check("--force-exclude", "--exclude", "old", path).stdout == ""


@pytest.mark.parametrize(
    ("table", "flags", "codes"),
    [
        ("", "", ["DVL002", "DVL902"]),
        ("", "--select DVL0", ["DVL002"]),
        ("", "--select dvl001,invalid-suppression", ["DVL902"]),
        ("", "--select DVL002 --ignore DVL", ["DVL002"]),
        ("", "--select DVL002 --ignore load-without-map-location", []),
        ('select = ["DVL9"]', "", ["DVL902"]),
        ('select = ["DVL9"]', "--extend-select DVL002", ["DVL002", "DVL902"]),
        ('ignore = ["DVL002"]', "--ignore DVL9", []),
        ('ignore = ["DVL002"]', "--select ALL", ["DVL002", "DVL902"]),
        ('ignore = ["ALL"]', "--isolated", ["DVL002", "DVL902"]),
        ('per-file-ignores = { "src/*" = ["DVL002"] }', "", ["DVL902"]),
        ('per-file-ignores = { "a.py" = ["DVL9"], "lib" = ["ALL"] }', "", ["DVL002"]),
        ('per-file-ignores = { "!lib/**" = ["DVL002"] }', "", ["DVL902"]),
    ],
)
def test_selection(work, table, flags, codes):
    work.write("src/deep/a.py", TWO_RULES)
    work.write("pyproject.toml", f"[tool.devlint]\n{table}\n")
    assert work.codes(*flags.split()) == codes


def test_the_nearest_table_wins_with_no_merging(work):
    for folder in ("", "own/", "other/"):
        work.write(f"{folder}a.py", LOAD)
    work.write("pyproject.toml", '[tool.devlint]\nignore = ["DVL002"]\n')
    work.write("own/pyproject.toml", "[tool.devlint]\n")
    work.write("other/pyproject.toml", "[project]\nname = {{ template }}\n")
    work.write("ci.toml", 'extend-exclude = ["/own"]\n')
    assert work.spots() == ["own/a.py:2:9 DVL002"]
    assert work.spots("--config", "ci.toml") == ["a.py:2:9 DVL002", "other/a.py:2:9 DVL002"]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ("per_file_ignores = {}", "unknown key `per_file_ignores` (did you mean `per-file-ignores`?)"),
        ('select = "DVL001"', "`select`: expected a list of strings"),
        ('ignore = ["DVL777"]', "`ignore`: there is no rule `DVL777`"),
        ('per-file-ignores = { "a" = ["E501"] }', "`per-file-ignores`: for `a`: there is no rule `E501`"),
        ('fail-on = "note"', '`fail-on`: expected one of "error", "warning"'),
        ("jobs = true", "`jobs`: expected a whole number"),
        ("select = [", "not valid TOML"),
    ],
)
def test_bad_configuration_names_the_file_and_the_key(work, table, complaint):
    work.write("pyproject.toml", f"[tool.devlint]\n{table}\n")
    result = work.check("--exit-zero")
    assert result.exit_code == 2 and f"pyproject.toml: {complaint}" in result.stderr


@pytest.mark.parametrize(
    "flags", ["--select D", "--ignore DVL7", "--config none.toml", "--update-baseline", "--fix --add-ignore", "- a.py"]
)
def test_bad_usage(work, flags):
    work.write("a.py", LOAD)
    result = work.check(*flags.split())
    assert (result.exit_code, result.stdout) == (2, "") and result.stderr.startswith("error: ")


def test_an_empty_selection_is_bad_usage_and_a_dash_is_standard_output(work):
    work.write("a.py", LOAD)
    assert work.check("--select", "").exit_code == 2
    assert work.codes("-o", "-") == ["DVL002"]


@pytest.mark.skipif(os.name != "posix", reason="a folder in use cannot be deleted")
@pytest.mark.parametrize("command", ["check", "clean"])
def test_a_deleted_working_directory_is_named(work, command):
    work.root.rmdir()
    result = work.devlint(command)
    assert result.exit_code == 2 and result.stderr.startswith("error: the working directory")


def test_exit_status(work):
    for name, text in {"clean": CLEAN, "warning": LOAD, "error": SCRIPT, "helper": HELPER}.items():
        work.write(f"{name}.py", text)

    def statuses(*flags):
        return [work.check(f"{name}.py", *flags).exit_code for name in ("clean", "warning", "error")]

    assert statuses() == [0, 1, 1]
    assert statuses("--exit-zero") == [0, 0, 0]
    work.write("pyproject.toml", '[tool.devlint]\nfail-on = "error"\n')
    assert statuses() == [0, 0, 1]
    assert statuses("--fail-on", "warning") == [0, 1, 1]
