"""Devices for tests that must pass unchanged on real CUDA and on the simulator."""

import contextlib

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
