import os
import shutil
import stat

import pytest

from devlint.static import analysis
from devlint.static.diagnostic import Analysis, Label, Site
from devlint.static.driver import cache, disk, workspace
from tests.check.samples import HELPER, LOAD, SCRIPT

MENDED = HELPER.replace("zeros(3)", "zeros(3).cuda()")


@pytest.fixture
def project(work):
    for name, text in {"script.py": SCRIPT, "helper.py": HELPER, "load.py": LOAD}.items():
        work.write(name, text)
    assert work.codes() == ["DVL002", "DVL012"]
    return work


def record(monkeypatch, module, name):
    """The file names that a function is called for, from now on."""
    calls, real = [], getattr(module, name)

    def spy(first, *rest):
        calls.append(os.path.basename(getattr(first, "path", first)))
        return real(first, *rest)

    monkeypatch.setattr(module, name, spy)
    return calls


def test_a_second_run_checks_nothing_and_prints_the_same_under_any_settings(project, monkeypatch):
    expected = [project.check("--no-cache", *flags).stdout for flags in ([], ["--output-format", "json"])]
    analysed = record(monkeypatch, analysis, "analyse")
    assert [project.check(*flags).stdout for flags in ([], ["--output-format", "json"])] == expected
    assert project.codes("--select", "DVL002") == ["DVL002"]
    assert analysed == []
    assert {".gitignore", "CACHEDIR.TAG"} < set(os.listdir(".devlint_cache"))


def test_only_the_edited_file_is_parsed_again(project, monkeypatch):
    project.write("script.py", "\n" + SCRIPT)
    parsed = record(monkeypatch, workspace, "parse")
    assert project.codes() == ["DVL002", "DVL012"]
    assert parsed == ["script.py"]


def test_an_edit_to_an_import_is_seen_though_its_size_and_time_are_the_same(project):
    project.write("helper.py", HELPER + " " * (len(MENDED) - len(HELPER)))
    assert project.codes("script.py") == ["DVL012"]
    before = os.stat("helper.py")
    project.write("helper.py", MENDED)
    os.utime("helper.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.codes("script.py") == []


def test_every_user_of_a_shared_import_depends_on_it(project):
    project.write("second.py", SCRIPT)
    project.write("third.py", SCRIPT)
    project.check()
    project.write("helper.py", MENDED)
    assert project.codes() == ["DVL002"]


def test_an_import_that_appears_or_goes_is_seen(project):
    os.unlink("helper.py")
    assert project.codes("script.py") == []
    project.write("helper/__init__.py", HELPER)
    assert project.codes("script.py") == ["DVL012"]


def test_another_installation_does_not_use_the_results(project, monkeypatch):
    monkeypatch.setattr(cache, "_installation", lambda: "newer")
    analysed = record(monkeypatch, analysis, "analyse")
    project.check()
    assert len(analysed) == 3


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"DVL002", b"DVL003"), os.fsencode]
)
def test_a_broken_cache_is_only_a_miss(project, damage):
    entries = sorted((project.root / ".devlint_cache").glob("*.*[rt]"))
    contents = [entry.read_bytes() for entry in entries]
    for entry, data in zip(entries, contents[::-1] if damage is os.fsencode else contents, strict=True):
        entry.write_bytes(damage(data))
    assert project.codes() == ["DVL002", "DVL012"]


def test_a_cache_that_cannot_be_made_is_done_without(project):
    shutil.rmtree(".devlint_cache")
    project.write(".devlint_cache", "a file")
    assert project.codes() == ["DVL002", "DVL012"]


def test_verbose_gives_the_notes_also_after_a_quiet_run(project, monkeypatch):
    def analyse(path, sources, given):
        return Analysis((), (Label(Site(path, sources.module(path).body[1].id), "lost track"),))

    monkeypatch.setattr(analysis, "analyse", analyse)
    for cached in (0, 1):
        notes = project.check("-v", "load.py").stderr
        assert notes == f"note: load.py:2:1: lost track\nnote: checked 1 file, {cached} from the cache\n"


def test_forgetting_files_to_save_memory_changes_no_finding(project, monkeypatch):
    monkeypatch.setattr(workspace, "_KEPT_CHARACTERS", 1)
    assert project.codes("--no-cache") == ["DVL002", "DVL012"]


def test_clean_deletes_the_cache_and_nothing_else(project, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # It also deletes the scratch folders there.
    mine = "0" * 32 + ".result"
    project.write(f"shared/{mine}", "mine")
    project.check("--cache-dir", "shared")
    assert sorted(os.listdir("shared")) == [".devlint_cache", mine]
    assert project.devlint("clean", "--cache-dir", "shared").exit_code == 0
    assert project.devlint("clean").stdout == "Removed .devlint_cache\n"
    assert project.codes("--no-cache") and project.devlint("clean").stdout == "There is no cache.\n"
    assert os.listdir("shared") == [mine] and not os.path.exists(".devlint_cache")


def test_giving_up_is_reported_also_from_the_cache_and_when_quiet(project, monkeypatch):
    def analyse(path, sources, given):
        return Analysis((), (), (Label(Site(path, sources.module(path).body[0].id), "too complex"),))

    project.write("new.py", LOAD)
    with monkeypatch.context() as patch:
        patch.setattr(analysis, "analyse", analyse)
        assert project.check("new.py").stdout.startswith("No findings in what was checked.\n1 place was not checked.\n")
    for flags in (["-q"], ["--output-format", "json"]):
        assert project.check("new.py", *flags).stderr == "warning: new.py:1:1: not checked: too complex\n"
    assert "Found 1 warning.\n1 place was not checked.\n" in project.check("new.py", "load.py").stdout


def holding(work, text):
    return [path for path in work.root.rglob(".devlint_cache/*") if text.encode() in path.read_bytes()]


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
@pytest.mark.parametrize("folder", [".devlint_cache", "shared"])
def test_only_its_owner_can_read_the_cache_even_one_of_format_1(work, folder):
    work.write("a.py", LOAD)
    old = work.write(f"{folder}/{'0' * 32}.ir", "0" * 32 + '\n{"t":["secret"]}')
    os.chmod(folder, 0o755)
    work.check("--cache-dir", folder)
    entries = holding(work, "a.pt")
    assert {stat.S_IMODE(path.stat().st_mode) for path in entries} == {0o600}
    assert stat.S_IMODE(entries[0].parent.stat().st_mode) == 0o700 and not old.exists()
    assert folder != "shared" or stat.S_IMODE(os.stat(folder).st_mode) == 0o755


def test_what_a_deleted_file_held_goes_from_every_entry(project):
    assert len(holding(project, "zeros")) > 1
    os.unlink("helper.py")
    project.check("load.py")
    assert holding(project, "zeros") == [] and holding(project, "a.pt")


@pytest.mark.parametrize("writes", range(4))
def test_the_cache_stays_out_of_git_whichever_write_fails(work, monkeypatch, writes):
    left, replace = iter(range(writes)), os.replace

    def fill_up(*names):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")
        replace(*names)

    work.git("init")
    work.write("a.py", LOAD)
    with monkeypatch.context() as patch:
        patch.setattr(disk.os, "replace", fill_up)
        assert work.codes() == ["DVL002"]
    assert work.git("status", "--short") == "?? a.py\n"
    work.write(".devlint_cache/.gitignore", "")
    work.write(".devlint_cache/.DS_Store", "")
    work.check()
    assert work.git("status", "--short") == "?? a.py\n"
