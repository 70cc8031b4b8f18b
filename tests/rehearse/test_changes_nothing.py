import http.server
import os
import threading

import pytest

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
