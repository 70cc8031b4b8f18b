import os
import socket
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Write `files` to a folder of the test's own, and run Python there. `start` returns the running process."""

    def python(*arguments, files=(), env=(), input="", start=False):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback, **dict(env)}
        options = {"cwd": tmp_path, "env": environment, "text": True}
        if start:
            return subprocess.Popen([sys.executable, *arguments], stdout=-1, stderr=-1, **options)
        return subprocess.run([sys.executable, *arguments], input=input, capture_output=True, timeout=300, **options)

    return python


@pytest.fixture
def run(python):
    """`devlint run OPTIONS main.py`."""

    def run(options, source, **more):
        files = {"main.py": source, **more.pop("files", {})}
        return python("-m", "devlint", "run", *options.split(), "main.py", files=files, **more)

    return run


@pytest.fixture
def torchrun():
    """The arguments that start two ranks on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
