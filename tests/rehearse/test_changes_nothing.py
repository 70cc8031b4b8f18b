import http.server
import os
import signal
import sys
import threading
import time

import psutil
import pytest

from devlint.live.writes import scratch
from devlint.rehearse.commands import calls_in, only_reads

pytest.importorskip("torch")


def test_files_and_commands_leave_the_disk_as_it_was(rehearse, tmp_path, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    source = """
        import os, shutil, subprocess, tempfile, helper
        os.system("mkdir -p runs/a")
        os.chdir("runs/a")
        open("log.txt", "w").write("new")
        print(os.getcwd(), os.listdir())
        os.chdir("../..")
        open("old.txt", "a").write(" and new")
        shutil.rmtree("data")
        open(os.path.join(tempfile.mkdtemp(), "left"), "w").close()
        subprocess.run(["rm", "helper.py", "SECRET"], check=True)
        os.system("echo gone > old.txt")
        print(subprocess.check_output("echo read | tr r R", shell=True), open("old.txt").read())
    """
    files = {"old.txt": "old", "data/x": "", "helper.py": ""}
    result = rehearse("", source, files=files, env={"TMPDIR": str(temporary), "PYTHONDONTWRITEBYTECODE": ""})
    assert result.stdout.splitlines()[:2] == [f"{tmp_path}/runs/a ['log.txt']", "b'Read\\n' old and new"]
    assert "`rm` at main.py:10" in result.stdout
    assert "SECRET" not in result.stdout
    assert sorted(os.listdir(tmp_path)) == ["data", "helper.py", "main.py", "old.txt"]
    assert (tmp_path / "old.txt").read_text() == "old"
    assert os.listdir(temporary) == []


@pytest.mark.skipif(sys.platform != "linux", reason="fork")
def test_a_command_is_held_back_however_it_is_started(rehearse, tmp_path):
    source = """
        import multiprocessing, os, subprocess, sys, tempfile
        from concurrent.futures import ThreadPoolExecutor
        sys.path.append("site-packages")
        import library
        ThreadPoolExecutor().submit(subprocess.run, ["rm", "a"]).result()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(os.system, ["rm b"])
        os.spawnlp(os.P_WAIT, "rm", "rm", "c")
        os.system(f"PYTHONPATH=. {sys.executable} remove.py")
        subprocess.run("mkdir -m 755 x && mkdir y && rm a", shell=True, cwd="site-packages")
        print(sorted(set(os.listdir("site-packages")) - {"__pycache__"}), library.asked)
        print(os.path.basename(tempfile.mkdtemp(dir=".")) in subprocess.getoutput("ls"))
        os.execvp("rm", ["rm", "a"])
    """
    library = """
        import subprocess
        asked = subprocess.getoutput("expr 1 + 1")
        subprocess.run(["./sbatch", "job.sh"])
    """
    files = {**dict.fromkeys("abcd", ""), "remove.py": "import os; os.remove('d')", "site-packages/library.py": library}
    result = rehearse("", source, files=files)
    assert result.stdout.splitlines()[:2] == ["['library.py', 'x', 'y'] 2", "False"], result.stdout
    assert "`sbatch` at main.py:4" in result.stdout
    assert "`rm` at main.py:13" in result.stdout
    assert sorted(os.listdir(tmp_path)) == [*"abcd", "main.py", "remove.py", "site-packages"]


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
@pytest.mark.parametrize("is_killed", [False, True])
def test_no_process_or_file_outlives_it(rehearse, tmp_path_factory, is_killed):
    temporary = tmp_path_factory.mktemp("temporary")
    source = """
        import os, sys, tempfile, time
        tempfile.mkdtemp()
        os.system(f"{sys.executable} stray.py &")
        while not os.path.exists("end"):
            time.sleep(0.05)
    """
    stray = """
        import os, signal, time
        signal.signal(signal.SIGUSR1, lambda *_: open("end", "w"))
        print(os.getpid())
        time.sleep(100)
    """
    process = rehearse("", source, files={"stray.py": stray}, env={"TMPDIR": str(temporary)}, start=True)
    stray = psutil.Process(int(process.stdout.readline()))
    assert scratch.remove_all(str(temporary)) == []  # As `devlint clean` does.
    family = [stray, *psutil.Process(process.pid).children()]
    process.kill() if is_killed else stray.send_signal(signal.SIGUSR1)
    process.communicate()
    deadline = time.monotonic() + 60
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (list(filter(is_alive, family)), os.listdir(temporary)) == ([], [])


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(sys.platform == "win32", reason="permissions")
def test_a_read_only_copy_is_cleared_and_what_it_links_to_is_not(tmp_path):
    (tmp_path / "data").mkdir(mode=0o555)
    (copy := tmp_path / "scratch/copy").mkdir(parents=True)
    (copy / "link").symlink_to(tmp_path / "data")
    copy.chmod(0o555)
    scratch.remove(str(tmp_path / "scratch"))
    assert (os.listdir(tmp_path), (tmp_path / "data").stat().st_mode & 0o200) == (["data"], 0)


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("nvidia-smi -L 2>/dev/null | wc -l", True),
        ("git -C src rev-parse HEAD 2>&1", True),
        ("CUDA_VISIBLE_DEVICES=0 python3 eval.py && echo 'a; b'", True),
        (["bash", "-c", "ls\npwd"], True),
        ("ls\nrm x", False),
        ("ls; rm x", False),
        ("ls&rm x", False),
        ("git diff > patch", False),
        ("git diff --output=patch", False),
        ("git commit -am x", False),
        ('echo "$(rm x)"', False),
        ("cat <(rm x)", False),
        ("echo 'open", False),
        ("nvidia-smi --query-gpu=memory.used --format=csv -i 0", True),
        ("nvidia-smi -pl 200", False),
        ("nvcc --version", True),
        ("nvcc -o kernel kernel.cu", False),
        ("python2 convert.py", False),
        (["sbatch", "job.sh"], False),
    ],
)
def test_which_commands_run(command, runs):
    assert all(map(only_reads, calls_in(command))) == runs


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.command)
            self.send_response(204)
            self.end_headers()

        do_POST = do_GET

        def log_message(self, *_):
            pass

    requests = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{listening.server_port}", requests
        listening.shutdown()


@pytest.mark.parametrize(
    ("options", "sent", "mode"), [("", ["GET"], "disabled"), ("--allow uploads", ["GET", "POST"], "online")]
)
def test_nothing_is_sent(rehearse, server, options, sent, mode):
    address, requests = server
    source = f"""
        import urllib.request, wandb
        open(wandb.init(mode="online").dir + "/last.pt", "w").close()
        urllib.request.urlopen("{address}")
        urllib.request.urlopen("{address}/TOKEN", b"data")
    """
    wandb = """
        class init:
            def __init__(self, mode):
                print(mode)
                self.dir = "." if mode == "online" else "never/made"
    """
    result = rehearse(options, source, files={"wandb.py": wandb}, env={"no_proxy": "*"})
    assert (requests, result.stdout.split()[0]) == (sent, mode)
    assert ("an HTTP POST at main.py:4" in result.stdout) == (not options)


def test_uploads_to_the_hub_seem_to_work(rehearse, server):
    pytest.importorskip("huggingface_hub")
    address, requests = server
    source = """
        from huggingface_hub import HfApi, create_repo, upload_folder
        name = create_repo("me/net").repo_id
        print(name, len(upload_folder(repo_id=name, folder_path=".", run_as_future=True).result().oid))
        HfApi().upload_file(path_or_fileobj="main.py", path_in_repo="main.py", repo_id=name)
    """
    result = rehearse("", source, env={"HF_ENDPOINT": address, "no_proxy": "*"})
    assert result.stdout.startswith("me/net 40\n"), result.stdout
    assert "uploads to the Hugging Face Hub" in result.stdout
    assert "raised" not in result.stdout
    assert requests == []


@pytest.mark.preloaded
def test_torchs_downloads_are_kept_and_the_jobs_own_files_among_them_are_not(rehearse, tmp_path):
    source = """
        import os, pathlib, shutil, torch
        os.makedirs(folder := f"{torch.hub.get_dir()}/checkpoints", exist_ok=True)
        torch.hub.download_url_to_file(pathlib.Path("main.py").resolve().as_uri(), f"{folder}/fetched.pt")
        shutil.copy("main.py", f"{folder}/own.pt")
        shutil.copy("main.py", f"{torch.hub.get_dir()}/old.pt")
        print(sorted(os.listdir(folder)))
    """
    result = rehearse("", source, files={"torch_home/hub/old.pt": "old"}, env={"TORCH_HOME": f"{tmp_path}/torch_home"})
    assert result.stdout.startswith("['fetched.pt', 'own.pt']"), result.stdout
    assert os.listdir(tmp_path / "torch_home/hub/checkpoints") == ["fetched.pt"]
    assert (tmp_path / "torch_home/hub/old.pt").read_text() == "old"
