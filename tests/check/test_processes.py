"""What shows only in a process of its own: workers, signals, pipes and imports."""

import gc
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import libcst
import pytest

from devlint.cli import main
from devlint.static.driver.deep import run_deep
from tests.check.samples import HELPER, LOAD, SCRIPT

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the workers have to inherit a patch")


def start(*arguments, prelude="", **options):
    script = f"import os, sys, time\n{prelude}\nfrom devlint.cli import main\nmain()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, *arguments], **(pipes | options))


def before_analysing(name, action):
    return (
        "from devlint.static import analysis\nreal = analysis.analyse\n"
        f"def analyse(path, *rest):\n    if path.endswith({name!r}): {action}\n    return real(path, *rest)\n"
        "analysis.analyse = analyse"
    )


@pytest.fixture
def large(work):
    """Enough bytes for workers to be started."""
    work.write("helper.py", HELPER)
    for index in range(8):
        work.write(f"m{index}.py", (SCRIPT if index % 4 == 0 else LOAD) + "#" * 20_000)
    return work


def test_workers_and_two_runs_at_once_give_what_one_process_does(large):
    expected = large.findings("--no-cache", "-j1")
    spawning = "import devlint.static.driver.pool as pool; pool._FORKS = False"
    runs = [start("check", "-j3", "--output-format", "json", prelude=prelude) for prelude in ("", spawning)]
    assert [json.loads(run.communicate()[0]) for run in runs] == [expected, expected]
    assert large.findings() == expected and len(expected) == 7


@linux_only
def test_a_worker_that_dies_costs_only_its_file(large):
    run = start("check", "-j2", "--output-format", "json", prelude=before_analysing("m1.py", "os.kill(os.getpid(), 9)"))
    out, err = run.communicate()
    assert run.returncode == 2 and "while checking m1.py" in err and "signal 9" in err
    assert [finding["filename"] for finding in json.loads(out)] == [f"m{index}.py" for index in (0, 2, 3, 5, 6, 7)]


@linux_only
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_ctrl_c_is_quiet_and_leaves_no_worker(large, jobs):
    stall = before_analysing("m1.py", "print(os.getpid(), flush=True); time.sleep(60)")
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # A background job ignores it.
    run = start("check", "-j", jobs, prelude=f"{handler}\n{stall}", start_new_session=True)
    stalled = int(run.stdout.readline())
    os.killpg(run.pid, signal.SIGINT)
    assert (run.communicate(), run.returncode) == (("", ""), 130)
    assert not os.path.exists(f"/proc/{stalled}")


def test_a_closed_pipe_is_quiet(work):
    work.write("a.py", LOAD)
    reader, writer = os.pipe()
    os.close(reader)
    run = start("check", stdout=writer)
    os.close(writer)
    assert (run.communicate()[1], run.returncode) == ("", 1)


def test_output_survives_an_ascii_terminal(work):
    work.write("模型.py", LOAD)
    out, err = start("check", env=os.environ | {"PYTHONIOENCODING": "ascii"}).communicate()
    assert "\\u6a21\\u578b.py:2:9" in out and err == ""


@pytest.mark.parametrize(
    ("arguments", "loaded"), [("--version", []), ("--help", []), ("check", []), ("check --no-cache", ["libcst"])]
)
def test_only_what_is_needed_is_imported(work, arguments, loaded):
    work.write("a.py", LOAD)
    start("check").communicate()
    prelude = "import atexit; atexit.register(lambda: print(sorted({'libcst', 'torch'} & set(sys.modules))))"
    out, err = start(*arguments.split(), prelude=prelude).communicate()
    assert (out.splitlines()[-1], err) == (str(loaded), "")


@pytest.mark.parametrize(
    ("stream", "path", "status"), [("stdin", "-", 2), ("stdout", "a.py", 1), ("stderr", "no.py", 2)]
)
def test_a_closed_stream_changes_no_exit_status(work, monkeypatch, capsys, stream, path, status):
    work.write("a.py", LOAD)
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
        patch.setattr(sys, stream, None)
        patch.setattr(sys, f"__{stream}__", None)
        main(["check", path])
    assert stopped.value.code == status and "internal error" not in capsys.readouterr().err


def test_a_check_beside_other_threads_leaves_their_process_as_it_is():
    before, seen = (gc.isenabled(), libcst.CSTNode.__post_init__), []
    limit = sys.getrecursionlimit()

    def look():
        seen.append((gc.isenabled(), libcst.CSTNode.__post_init__))
        assert sys.getrecursionlimit() > limit

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_deep, [look] * 40))
    assert set(seen) == {before} and sys.getrecursionlimit() == limit
