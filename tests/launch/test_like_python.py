"""Python itself is the oracle: each program runs under both, and must not be able to tell them apart."""

import os
import signal
import sys

import pytest
from click.testing import CliRunner

from devlint.cli import main

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals or fork")

INTROSPECTION = """
    import pickle, sys
    class Local: pass
    print(sys.argv, sys.orig_argv[1:], sys.path, input(), sys.modules["__main__"].__dict__ is globals())
    print(sorted(globals()), __name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__))
    print(type(pickle.loads(pickle.dumps(Local()))), "torch" in sys.modules, "click" in sys.modules)
"""


def visible(result):
    stderr = [line for line in result.stderr.splitlines() if not line.startswith("devlint: ")]
    return result.returncode, result.stdout, stderr


@pytest.mark.parametrize("target", ["app/__main__.py", "app", "-m app", "-m missing"])
def test_ways_to_name_a_program(python, target):
    arguments = [*target.split(), "--simulate", "-m", "--", "--help", "a b"]
    options = {"files": {"app/__main__.py": INTROSPECTION}, "input": "typed\n"}
    expected = visible(python(*arguments, **options))
    assert visible(python("-m", "devlint", "run", "--simulate", "0", *arguments, **options)) == expected


@pytest.mark.parametrize(
    "source",
    [
        "import sys; sys.exit(7)",
        "raise SystemExit('a message')",
        "def f():\n    raise ValueError('mine')\nf()",
        "def broken(:",
        "import atexit, sys\natexit.register(print, 'last')\nclass A:\n    def __del__(self): print('freed')\n"
        "def f(held): sys.exit()\nf(A())",
        "import os; os._exit(5)",
        "import sys; sys.excepthook = lambda *a: print('hooked', a[1]); 1 / 0",
        "import sys; sys.stderr.close(); sys.stdout = None",
        "import atexit, threading; atexit.register(print, 'last'); threading.Timer(0.2, print, ['late']).start()",
        pytest.param("import os, sys\nif os.fork(): os.wait()\nelse: sys.exit(3)", marks=posix_only),
    ],
)
def test_ways_to_end(python, run, source):
    result = run("", source)
    assert visible(result) == visible(python("main.py"))
    assert result.stderr.count("never imported torch") == 1


def test_a_spawned_worker_returns_an_instance_of_the_scripts_class(run):
    source = """
        import multiprocessing
        class Result: pass
        def work(pipe): pipe.send(Result())
        if __name__ == "__main__":
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("spawn").Process(target=work, args=[theirs]).start()
            print(type(ours.recv()) is Result)
    """
    assert run("", source).stdout == "True\n"


def test_a_file_left_open_is_flushed(run, tmp_path):
    run("", "log = open('log', 'w'); log.write('kept')")
    assert (tmp_path / "log").read_text() == "kept"


@posix_only
def test_ctrl_c(run):
    source = """
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        try:
            print("ready", flush=True)
            time.sleep(600)
        finally:
            print("cleaned up")
    """
    with run("", source, start=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout, stderr.count("KeyboardInterrupt")) == (-signal.SIGINT, "cleaned up\n", 1)
    assert stderr.splitlines()[-1].startswith("devlint: no findings")


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_killed_program_still_gets_its_closing_line_and_leaves_nothing(run, tmp_path, name):
    source = f"""
        import os, signal
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        try:
            os.wait()
        except ChildProcessError:
            os.kill(os.getpid(), signal.{name})
    """
    (tmp_path / "tmp").mkdir()
    result = run("", source, env={"TMPDIR": str(tmp_path / "tmp")})
    assert result.returncode == -getattr(signal, name)
    assert "no findings in 0 steps" in result.stderr and "was killed" in result.stderr
    assert list((tmp_path / "tmp").iterdir()) == []


def test_nothing_is_left_in_the_temporary_folder(run, tmp_path):
    (tmp_path / "tmp").mkdir()
    assert run("", "pass", env={"TMPDIR": str(tmp_path / "tmp")}).returncode == 0
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a script"),
        (["absent.py"], "no such file"),
        (["python", "train.py"], "leave out `python`"),
        (["--simulate", "-1", __file__], "--simulate"),
        (["--max-steps", "0", __file__], "--max-steps"),
        (["--ignore", "DVL002,DVL777", __file__], "no rule DVL777"),
        (["--device", "cuda:x", __file__], "not a device"),
    ],
)
def test_bad_usage(arguments, cause):
    result = CliRunner().invoke(main, ["run", *arguments])
    assert result.exit_code == 2
    assert cause in result.output


@pytest.mark.parametrize("arguments", [["run", __file__], ["doctor"]])
def test_without_torch(monkeypatch, arguments):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert "pip install torch" in result.output
