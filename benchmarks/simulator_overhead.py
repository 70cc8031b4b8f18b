"""The cost of a training step under the simulator, against the same step on the plain CPU.

    python benchmarks/simulator_overhead.py [--rounds N]

A step is zero_grad, forward, backward and default Adam, on one thread. Origins are recorded, as they always are.
The two contenders take turns, and the figure is the median of the rounds' ratios of CPU time.
"""

import argparse
import itertools
import statistics
import sys
import time

import torch
from torch import nn

from devlint.simulator import simulate


def mlp(*widths):
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def conv_net():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(32, 10)),
    )


# Name, model, input shape, steps in a round, the most that is allowed.
WORKLOADS = [
    ("MLP 16-32-10, batch 16", lambda: mlp(16, 32, 10), (16, 16), 200, 5.0),
    ("MLP 784-256-128-10, batch 64", lambda: mlp(784, 256, 128, 10), (64, 784), 50, 1.5),
    ("Two convolutions with batch norm, 32x3x32x32", conv_net, (32, 3, 32, 32), 10, 1.5),
]


def seconds_per_step(build, shape, steps, device):
    torch.manual_seed(0)
    model = build().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.randn(shape).to(device), torch.randint(10, shape[:1]).to(device)

    def train(count):
        for _ in range(count):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()

    train(3)
    start = time.process_time()
    train(steps)
    return (time.process_time() - start) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}\n{'':46}{'plain':>10}{'simulated':>12}{'ratio':>8}{'limit':>7}")
    is_within_limits = True
    for name, build, shape, steps, limit in WORKLOADS:
        plain, simulated = [], []
        for _ in range(rounds):
            plain.append(seconds_per_step(build, shape, steps, "cpu"))
            with simulate(gpus=1):
                simulated.append(seconds_per_step(build, shape, steps, "cuda"))
        ratio = statistics.median(ours / theirs for ours, theirs in zip(simulated, plain, strict=True))
        times = [statistics.median(values) * 1e3 for values in (plain, simulated)]
        print(f"{name:46}{times[0]:7.2f} ms{times[1]:9.2f} ms{ratio:7.2f}x{limit:6.1f}x")
        is_within_limits &= ratio <= limit
    return int(not is_within_limits)


if __name__ == "__main__":
    sys.exit(main())
