"""DDP, ZeroRedundancyOptimizer and FSDP2 under torchrun: on two GPUs where there are such, else over gloo."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no torch.distributed")


@pytest.fixture(scope="module")
def job():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return subprocess.run(
        [sys.executable, *torchrun, "-m", "tests.runtime.distributed_job"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize("scenario", ["ddp", "ddp_cast_and_back", "zero", "fsdp2"])
def test_scenario(job, scenario):
    if scenario == "fsdp2" and torch.cuda.device_count() < 2 and not hasattr(torch.cpu.Stream, "record_event"):
        pytest.skip("this torch runs FSDP2 only on GPUs")
    assert {f"{scenario} on rank {rank}" for rank in range(2)} <= set(job.stdout.splitlines()), job.stderr
    assert "devlint failed internally" not in job.stderr
