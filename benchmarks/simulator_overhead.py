"""The cost of a training step under the simulator, against the same step on the plain CPU.

    python benchmarks/simulator_overhead.py [--rounds N] [--only REGEX]

A step is zero_grad, forward, backward and Adam, on one thread. Origins are recorded, as they always are.
The plain step is always in float32, since the speed of half precision differs a hundredfold between CPUs. DDP has one
rank, on Gloo for the plain step. The two take turns, and a figure is the median of the rounds' ratios of CPU time.
"""

import argparse
import contextlib
import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from devlint.simulator import simulate


class Workload(NamedTuple):
    name: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    steps: int  # In a round.
    has_limits: bool = True


class Way(NamedTuple):
    name: str
    limit: float
    ddp: bool = False
    autocast: torch.dtype | None = None
    dtype: torch.dtype = torch.float32


def mlp(*widths):
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def conv_net():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(32, 10)),
    )


WORKLOADS = [
    Workload("MLP 16-32-10, batch 16", lambda: mlp(16, 32, 10), (16, 16), 50, has_limits=False),
    Workload("MLP 784-256-128-10, batch 64", lambda: mlp(784, 256, 128, 10), (64, 784), 25),
    Workload("Two convolutions with batch norm, 32x3x32x32", conv_net, (32, 3, 32, 32), 4),
]
WAYS = [
    Way("float32", 1.3),
    Way("DDP", 2, ddp=True),
    Way("autocast float16", 2, autocast=torch.float16),
    Way("autocast bfloat16", 2, autocast=torch.bfloat16),
    Way("float16", 3, dtype=torch.float16),
    Way("bfloat16", 3, dtype=torch.bfloat16),
]


def seconds_per_step(workload, way, device):
    torch.manual_seed(0)
    model = workload.build().to(device, way.dtype)
    inputs = torch.randn(workload.shape).to(device, way.dtype)
    labels = torch.randint(10, workload.shape[:1]).to(device)
    if way.ddp:
        dist.init_process_group("gloo" if device == "cpu" else "nccl", store=dist.HashStore(), rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-4)  # The default is zero in float16.

    def train(count):
        for _ in range(count):
            optimizer.zero_grad()
            with torch.autocast(device, way.autocast) if way.autocast else contextlib.nullcontext():
                loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()

    train(3)
    start = time.process_time()
    train(workload.steps)
    seconds = time.process_time() - start
    if way.ddp:
        dist.destroy_process_group()
    return seconds / workload.steps


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--only", default="", help="a regular expression on 'model: way'")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}\n{'':64}{'plain':>10}{'simulated':>12}{'ratio':>8}{'limit':>7}")
    is_within_limits = True
    for workload, way in itertools.product(WORKLOADS, WAYS):
        if not re.search(options.only, name := f"{workload.name}: {way.name}"):
            continue
        plain, simulated = [], []
        for _ in range(options.rounds):
            plain.append(seconds_per_step(workload, way._replace(autocast=None, dtype=torch.float32), "cpu"))
            with simulate(gpus=1):
                simulated.append(seconds_per_step(workload, way, "cuda"))
        ratio = statistics.median(ours / theirs for ours, theirs in zip(simulated, plain, strict=True))
        times = [statistics.median(values) * 1e3 for values in (plain, simulated)]
        limit = f"{way.limit:6.1f}x" * workload.has_limits
        print(f"{name:64}{times[0]:7.2f} ms{times[1]:9.2f} ms{ratio:7.2f}x{limit}", flush=True)
        is_within_limits &= ratio <= way.limit or not workload.has_limits
    return int(not is_within_limits)


if __name__ == "__main__":
    sys.exit(main())
