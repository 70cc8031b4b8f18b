"""Devices for tests that must pass unchanged on real CUDA and on the simulator, child processes, and tidiness."""

import contextlib
import gc
import os
from pathlib import Path

import pytest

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

    Not for tests of how Python starts or ends.
    """
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "quick_start"), prepend=os.pathsep)
