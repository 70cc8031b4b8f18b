"""A stop never leaves a file half written."""

import os
import textwrap
import zipfile

import pytest

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs fork and a shell"),
    pytest.mark.usefixtures("quick_start"),
]

SLOWLY = """
import os, time
def write(name, seconds=2):
    with open(name, "wb") as file:
        file.write(b"first half, "); file.flush()
        time.sleep(seconds)
        file.write(b"second half")
def wait_for(*names):
    while not all(map(os.path.exists, names)): time.sleep(0.01)
"""
# The clock stands still until the file is begun, however busy the machine is.
ON_CUE = "import os, devlint.launch.watchdog as it; it._torch_is_loading = lambda: not os.path.exists('saved')\n"
WHOLE = "first half, second half"
SHELL = "{ printf 'first half, '; sleep 2; printf 'second half'; } > shell"


@pytest.mark.parametrize(
    "source",
    [
        "write('saved'); time.sleep(600)",
        "threading.Thread(target=write, args=['saved'], daemon=True).start(); time.sleep(600)",
        "with multiprocessing.Pool(1) as pool: pool.apply(write, ['saved']); time.sleep(600)",
        f"subprocess.run({SHELL.replace('shell', 'saved') + '; exec sleep 600'!r}, shell=True)",
        "while True: write('saved', 0.2)",
        "def loop():\n    while True: write('saved', 0.2)\nworker = multiprocessing.Process(target=loop)\n"
        "worker.start(); worker.join()",
        "def loop():\n    while True: write('saved', 0.2)\nthreading.Thread(target=loop).start()\n"
        "[thread.join() for thread in threading.enumerate()[1:]]; time.sleep(600)",
    ],
    ids=["main", "daemon thread", "pool", "shell", "file after file", "in a worker", "in a thread"],
)
def test_max_seconds(run, tmp_path, source):
    prelude = ON_CUE + "import logging, multiprocessing, subprocess, threading\nfrom slowly import *\n"
    prelude += "logging.basicConfig(filename='log', filemode='w'); notes = open('notes', 'a')\n"
    result = run("--max-seconds 0.5", prelude + source, files={"slowly.py": SLOWLY})
    assert "Stopped by --max-seconds 0.5" in result.stderr
    assert "incomplete" not in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "saved").read_text() == WHOLE


@pytest.mark.preloaded
def test_max_steps(run, tmp_path):
    source = f"""
        import multiprocessing, subprocess, threading, torch
        from slowly import *
        class Slow:
            def __reduce__(self): time.sleep(2); return int, ()
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        log = open("log", "w")
        worker = multiprocessing.get_context("fork").Process(target=torch.save, args=(Slow(), "last.pt"))
        worker.start()
        threading.Thread(target=write, args=["thread"], daemon=True).start()
        shell = subprocess.Popen({SHELL!r}, shell=True)
        wait_for("last.pt", "thread", "shell")
        try:
            while True: optimizer.step()
        finally:
            worker.kill(); shell.kill()
    """
    result = run("--max-steps 2", source, files={"slowly.py": SLOWLY})
    assert (result.returncode, "incomplete" in result.stderr) == (0, False)
    assert (tmp_path / "thread").read_text() == (tmp_path / "shell").read_text() == WHOLE
    assert zipfile.is_zipfile(tmp_path / "last.pt")


def test_a_file_that_is_never_finished_is_named(run):
    source = """
        import time, devlint.launch.writing
        devlint.launch.writing.PATIENCE = 0.2
        held = open("saved", "wb")
        time.sleep(600)
    """
    result = run("--max-seconds 0.5", ON_CUE + textwrap.dedent(source))
    assert "Still open at the stop, so perhaps incomplete: saved." in result.stderr
