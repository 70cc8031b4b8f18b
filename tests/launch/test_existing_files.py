"""A simulated run leaves every existing file as it was, and the program cannot tell."""

import os
import random
import re
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from tests.launch import file_operations

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs links, signals and fork"),
    pytest.mark.usefixtures("quick_start"),
]

SIMULATED = ["-m", "devlint", "run", "--simulate", "0"]
TREES = int(os.environ.get("DEVLINT_TEST_TREES", 24))


def state(paths):
    """Contents, permissions and times. A folder's time moves when it gets a new file."""
    found = {}
    for path in paths:
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path] = (content, status.st_mode, status.st_ino, stat.S_ISDIR(status.st_mode) or status.st_mtime_ns)
    return found


def scratch_of(result, root):
    return root / re.search(r"scratch folder (\S+)\.$", result.stderr.splitlines()[-1])[1]


def test_random_operations_look_as_they_do_under_python_and_change_nothing(python, tmp_path):
    for side in ("plain", "simulated"):
        for number in range(TREES):
            file_operations.populate(tmp_path / side / str(number))
    before = state((tmp_path / "simulated").rglob("*"))
    plain, simulated = (
        python(*how, file_operations.__file__, "0", "40", *(f"{side}/{number}" for number in range(TREES)))
        for side, how in (("plain", []), ("simulated", SIMULATED))
    )
    assert (plain.returncode, simulated.returncode) == (0, 0), simulated.stderr
    for expected, got in zip(plain.stdout.splitlines(), simulated.stdout.splitlines(), strict=True):
        assert got == expected
    done = {line.split()[0] for line in plain.stdout.splitlines() if " refused " not in line}
    assert done == set(file_operations.OPERATIONS)
    assert state(before) == before


@pytest.mark.parametrize("seed", range(6))
def test_a_run_that_is_killed_at_a_random_moment_has_changed_nothing(python, tmp_path, seed):
    chance = random.Random(seed)
    for number in range(20):
        file_operations.populate(tmp_path / str(number))
    before = state(tmp_path.rglob("*"))
    # It has more to print than a pipe holds, so it cannot finish first.
    arguments = [file_operations.__file__, str(seed * 100), "30", *map(str, [*range(20)] * 10)]
    with python(*SIMULATED, *arguments, start=True) as process:
        for _ in range(chance.randrange(20, 300)):
            assert process.stdout.readline()
        time.sleep(chance.random() / 100)
        process.kill()
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == -signal.SIGKILL
    assert "scratch folder" in stderr
    assert state(before) == before


WRITERS = """
    import os, sqlite3, subprocess, sys, warnings
    import numpy as np, safetensors.torch, torch, torch.distributed.checkpoint as dcp
    warnings.simplefilter("ignore")
    value = float(sys.argv[1])
    tensor, array = torch.full((2,), value), np.full(2, value)
    layer = torch.nn.Linear(2, 1)
    layer.bias.data.fill_(value)
    def twice(x): return x * tensor

    torch.save(tensor, "last.pt")
    torch.save(tensor, "légacy.pt", _use_new_zipfile_serialization=False)
    torch.jit.script(layer).save("script.pt")
    torch.jit.save(torch.jit.trace(twice, torch.ones(1)), "function.pt")
    dcp.save({"t": tensor}, checkpoint_id="sharded")
    safetensors.torch.save_file({"t": tensor}, "model.safetensors")
    np.save("array.npy", array)
    np.savez("arrays.npz", a=array)
    np.savetxt("array.txt", array)
    array.tofile("array.bin")
    np.memmap("mapped.bin", "float64", "r+" if os.path.exists("mapped.bin") else "w+", shape=2)[:] = value
    torch.from_file("shared.bin", shared=True, size=2).fill_(value)
    with sqlite3.connect("runs.db") as database:
        database.execute("create table if not exists runs (value)")
        database.execute("insert into runs values (?)", [value])
    if os.path.exists("store"): os.remove("store")
    store = torch.distributed.FileStore("store", 2)
    assert store.add("ranks", 1) == 1
    open("settings.py", "w").write(f"VALUE = {value}  # {'-' * int(value)}")
    code = "import sys; open('log', 'a').write(sys.argv[1] + ' ')"
    subprocess.run([sys.executable, "-c", code, sys.argv[1]], env={}, check=True)

    import settings
    loaded = {"t": torch.zeros(2)}
    dcp.load(loaded, checkpoint_id="sharded")
    read = [
        torch.load("last.pt")[0], torch.load("last.pt", mmap=True)[0], torch.load("légacy.pt")[0],
        torch.jit.load("script.pt").bias[0], torch.jit.load("function.pt")(torch.ones(1))[0], loaded["t"][0],
        safetensors.torch.load_file("model.safetensors")["t"][0],
        np.load("array.npy")[0], np.load("arrays.npz")["a"][0],
        np.loadtxt("array.txt")[0], np.fromfile("array.bin")[0], np.fromfile("mapped.bin")[0],
        torch.from_file("shared.bin", size=2)[0], settings.VALUE,
    ]
    runs = sqlite3.connect("file:runs.db?mode=ro", uri=True).execute("select * from runs").fetchall()
    print({float(each) for each in read}, runs, open("log").read())
"""


def test_libraries_that_write_in_compiled_code(python, tmp_path):
    first = python(*SIMULATED, "main.py", "1", files={"main.py": WRITERS})
    assert first.stdout == "{1.0} [(1.0,)] 1 \n", first.stderr
    assert "scratch" not in first.stderr and (tmp_path / "last.pt").exists()
    before = state(path for path in tmp_path.rglob("*") if "__pycache__" not in path.parts)
    second = python(*SIMULATED, "main.py", "2")
    assert second.stdout == "{2.0} [(1.0,), (2.0,)] 1 2 \n", second.stderr
    assert state(before) == before
    assert len(list(scratch_of(second, tmp_path).rglob("last.pt"))) == 1


# The C library opens the file, as in pyarrow, so Python's own `open` does not see it.
PYARROW = """
    import ctypes, os
    def memory_map(path, mode="r"):
        descriptor = ctypes.CDLL(None).open(os.fsencode(path), os.O_RDONLY if mode == "r" else os.O_RDWR)
        return os.fdopen(descriptor, mode)
"""


def test_pyarrow_maps_what_the_job_has_written(run, tmp_path):
    source = """
        import pyarrow
        open("cache.arrow", "w").write("new")
        with pyarrow.memory_map(path="table.arrow", mode="r+") as table: table.write("O")
        print(*(pyarrow.memory_map(name).read() for name in ("cache.arrow", "table.arrow", "other.arrow")))
    """
    tables = dict.fromkeys(["cache.arrow", "table.arrow", "other.arrow"], "old")
    result = run("--simulate 0", source, files={"pyarrow.py": PYARROW, **tables})
    assert result.stdout == "new Old old\n", result.stderr
    assert {name: (tmp_path / name).read_text() for name in tables} == tables


def test_new_files_are_real_and_a_replaced_folder_is_not(run, tmp_path):
    source = """
        import os, shutil, tempfile
        open("new.tmp", "w").write("first"); os.rename("new.tmp", "new"); open("new", "a").write(" second")
        shutil.rmtree("logs"); os.mkdir("logs"); open("logs/today", "w").write("real")
        os.mkdir("staging"); open("staging/shard", "w").write("untrained")
        shutil.rmtree("checkpoint"); os.rename("staging", "checkpoint")
        os.rename("old", "backup")
        os.link("linked", "second-name"); open("second-name", "w").write("changed")
        with tempfile.TemporaryDirectory() as folder:
            os.system(f"echo made by a shell > {folder}/file"); os.remove(f"{folder}/file"); print(folder)
        print(*sorted(os.listdir()), *os.listdir("checkpoint"))
    """
    files = dict.fromkeys(["logs/yesterday", "checkpoint/weights", "old", "linked"], "kept")
    result = run("--simulate 0", source, files=files)
    folder, listing = result.stdout.splitlines()
    assert listing == "backup checkpoint linked logs main.py new second-name shard"
    assert not os.path.exists(folder)
    scratch = scratch_of(result, tmp_path)
    real = {str(path.relative_to(tmp_path)): path for path in tmp_path.rglob("*") if scratch not in path.parents}
    contents = {name: path.read_text() for name, path in real.items() if path.is_file() and name != "main.py"}
    assert contents == {**files, "new": "first second", "logs/today": "real"}


def test_devices_pipes_and_caches_are_left_alone(run, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    source = """
        import os, threading
        open(os.devnull, "w").write("nothing")
        threading.Thread(target=lambda: open("pipe", "w").write("through the pipe")).start()
        with open("/dev/stdout", "w") as out:
            out.write(open("pipe").read())
        for name in ("cache/torch/hub/index", "disk/models--a/refs/main", "cache/project/last.pt", "disk/last.pt"):
            open(name, "w").write("changed")
    """
    names = ["cache/torch/hub/index", "disk/models--a/refs/main", "cache/project/last.pt", "disk/last.pt"]
    files = dict.fromkeys(names, "kept")
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TORCH_HOME": "", "HF_HUB_CACHE": "disk", "MPLCONFIGDIR": "disk"}
    assert run("--simulate 0", source, files=files, env=env).stdout == "through the pipe"
    assert [(tmp_path / name).read_text() for name in files] == ["changed", "changed", "kept", "kept"]


def test_the_replaced_functions_behave_like_the_originals(python, run):
    source = """
        import concurrent.futures, io, os, pathlib, pickle, shutil
        class Storage:
            delete = os.remove
        class Counting(io.FileIO): pass
        Storage().delete("one")
        pickle.loads(pickle.dumps(os.remove))("two")
        with Counting("three", "w") as file, open("three") as text:
            print(isinstance(text.buffer.raw, io.FileIO), isinstance(text.buffer.raw, Counting), text.name)
        print(shutil.rmtree.avoids_symlink_attacks, os.stat in os.supports_fd, open is io.open, os.stat.__name__)
        print(sorted(pathlib.Path().glob("t*")), os.path.exists("one"), os.path.exists("a\\0b"))
        open("one")
    """
    files = dict.fromkeys(["one", "two", "three"], "kept")
    simulated, plain = run("--simulate 0", source, files=files), python("main.py")
    assert simulated.stdout == plain.stdout
    assert simulated.stderr.splitlines()[-2] == plain.stderr.splitlines()[-1]


HABITS = """
    import importlib, os, runpy, shelve, sqlite3, subprocess, sys, tempfile
    from unittest import mock
    os.rename("package", "renamed"); os.remove("gone.py"); importlib.invalidate_caches()
    import renamed.module
    print(importlib.util.find_spec("gone"), flush=True)
    with tempfile.NamedTemporaryFile(dir="renamed"): pass
    open("job.py", "w").write("import sys; print('rewritten', __name__, sys.argv, sys.path[0][-4:], flush=True)")
    runpy.run_path("job.py")
    subprocess.run([sys.executable, "-u", "job.py", "-x"], check=True)
    subprocess.run([sys.executable, "module.py"], cwd="renamed", check=True)
    for name in ("os.getcwd", "os.open", "shutil.copy2"):
        with mock.patch(name, return_value="/"), open(name, "a") as file: file.write("+")
        print(open(name).read())
    with open("private") as file: os.fchmod(file.fileno(), 0o600)
    with shelve.open("shelf") as shelf: shelf["runs"] += 1
    with shelve.open("shelf", "r") as shelf: print(dict(shelf), oct(os.stat("private").st_mode))
    print(sqlite3.connect("crashed.db").execute("select * from runs").fetchall())
    if sys.platform == "linux":
        os.mkdir("doomed"); os.chdir("doomed"); os.rmdir("../doomed")
        print(os.listdir(), open("../private").read())
"""
DATABASES = """
    import os, shelve, sqlite3
    for side in ("plain/work", "simulated/work"):
        with shelve.open(f"{side}/shelf") as shelf: shelf["runs"] = 1
        database = globals()[side] = sqlite3.connect(f"{side}/crashed.db")
        database.executescript("pragma journal_mode=wal; create table runs (loss); insert into runs values (1)")
    os._exit(0)  # So that the rows are only in the log.
"""


def test_imports_children_databases_and_mocks_see_what_they_would_under_python(python, tmp_path):
    names = ["package/module.py", "gone.py", "job.py", "os.getcwd", "os.open", "shutil.copy2", "private"]
    files = {f"{side}/work/{name}": "print('original')" for side in ("plain", "simulated") for name in names}
    for side in ("plain", "simulated"):
        files[f"{side}/work/main.py"] = f"    import os; os.chdir('{side}/work'){HABITS}"
    assert python("databases.py", files={**files, "databases.py": DATABASES}).returncode == 0
    before = state((tmp_path / "simulated").rglob("*"))
    plain = python("plain/work/main.py")
    simulated = python(*SIMULATED, "simulated/work/main.py")
    assert (plain.returncode, simulated.returncode) == (0, 0), plain.stderr + simulated.stderr
    assert simulated.stdout == plain.stdout.replace("plain/", "simulated/")
    assert state(before) == before


def test_ranks_that_append_at_once_see_one_file(run, tmp_path):
    source = """
        import multiprocessing
        def work(barrier, rank):
            barrier.wait()
            for number in range(20):
                with open(f"{number}.log", "a") as log:
                    log.write(f"{rank}")
        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            barrier = context.Barrier(3)
            ranks = [context.Process(target=work, args=(barrier, rank)) for rank in range(3)]
            [rank.start() for rank in ranks], [rank.join() for rank in ranks]
            print({"".join(sorted(open(f"{number}.log").read())) for number in range(20)})
    """
    result = run("--simulate 0", source, files={f"{number}.log": "-" for number in range(20)})
    assert result.stdout == "{'-012'}\n"
    assert {path.read_text() for path in tmp_path.glob("*.log")} == {"-"}


@pytest.mark.parametrize("options", ["--simulate 0 --overwrite", ""])
def test_writing_in_place(run, tmp_path, options):
    result = run(options, "open('last.pt', 'w').write('new')", files={"last.pt": "old"})
    assert (tmp_path / "last.pt").read_text() == "new"
    assert "written in place" in result.stderr and not (tmp_path / ".devlint_scratch").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_scratch_folder_is_private_stays_out_of_git_and_is_cleaned(python, run, tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    scratch = scratch_of(run("--simulate 0", "open('last.pt', 'w').write('new')", files={"last.pt": "old"}), tmp_path)
    assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
    untracked = subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=tmp_path, text=True)
    assert untracked.split() == ["??", "last.pt", "??", "main.py"]
    cleaned = python("-m", "devlint", "clean", env={"TMPDIR": str(tmp_path)})  # Not this machine's own.
    assert Path(cleaned.stdout.split()[1]) == scratch.relative_to(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".git", "last.pt", "main.py"]
