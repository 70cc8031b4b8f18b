"""Devices for tests that must pass unchanged on real CUDA and on the simulator, and cheaper child processes."""

import contextlib
import os
from pathlib import Path

import pytest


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
