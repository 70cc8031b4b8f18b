"""Devices for tests that must pass unchanged on real CUDA and on the simulator, child processes, and tidiness."""

import contextlib
import gc
import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests import preloading

gc.set_threshold(20_000)


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """What is alive between test files is mostly torch and the tests. Walking it takes a full collection 0.3 s."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_environment():
    """Libraries set variables on import. With one of Lightning's, `is_available()` no longer starts the driver."""
    before = os.environ.copy()
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before.items() - os.environ.items())


@contextlib.contextmanager
def _devices(count):
    torch = pytest.importorskip("torch")
    from devlint.simulator import simulate

    is_real = torch.cuda.device_count() >= count
    with contextlib.nullcontext() if is_real else simulate(gpus=count):
        yield tuple(torch.device("cuda", index) for index in range(count))


@pytest.fixture
def gpus():
    """cuda:0 and cuda:1: real where the machine has two GPUs, else simulated for the length of the test."""
    with _devices(2) as devices:
        yield devices


@pytest.fixture
def gpu():
    """cuda:0: real where the machine has a GPU, else simulated for the length of the test."""
    with _devices(1) as (device,):
        yield device


@pytest.fixture
def quick_start(monkeypatch):
    """Child processes collect garbage rarely, and not at exit. Walking torch's objects is much of a short run's time.

    Not for tests of how Python starts or ends. Ask for it before `gpus`, whose start-up hook must be first on the path.
    """
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "quick_start"), prepend=os.pathsep)


@pytest.fixture(scope="session")
def fork_server():
    with contextlib.closing(preloading.Server()) as server:
        yield server


@pytest.fixture
def python(request, tmp_path):
    """Write `files` to a folder of the test's own, and run Python there. `start` returns the running process.

    In a test that is marked `preloaded`, the process has imported torch already: see preloading.py.
    """

    def python(*arguments, files=(), env=(), input="", start=False):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback, **dict(env)}
        if request.node.get_closest_marker("preloaded") and sys.platform == "linux":
            assert not input and not start
            return request.getfixturevalue("fork_server").run(arguments, cwd=tmp_path, env=environment, timeout=300)
        options = {"cwd": tmp_path, "env": environment, "text": True}
        if start:
            return subprocess.Popen([sys.executable, *arguments], stdout=-1, stderr=-1, **options)
        return subprocess.run([sys.executable, *arguments], input=input, capture_output=True, timeout=300, **options)

    return python


@pytest.fixture
def torchrun():
    """The arguments that start two ranks on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
