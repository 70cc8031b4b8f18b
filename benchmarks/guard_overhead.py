"""The cost of a whole training step (forward, backward, Adam; batch 32; one CPU thread) under the guard.

    python benchmarks/guard_overhead.py

With torch-audit 0.3.0 installed, it is measured in the same run, checking every step. The contenders take turns in
short rounds on the same model, in changing order. A figure is the median, over the rounds, of a contender's CPU time
divided by the unguarded time of that round. `again` is the unguarded step measured twice, and shows the noise.
Exits 1 if the guard costs more than 1.05x with default Adam.
"""

import argparse
import contextlib
import gc
import importlib.util
import random
import statistics
import sys
import time

import torch
from torch import nn

import devlint

LIMIT = 1.05
WARM_UP_STEPS = 2
MODES = {"default": {}, "foreach": {"foreach": True}, "fused": {"fused": True}}


def small_mlp():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))


def deep_stack():
    # Normalised, since gradients that fade to denormals would make the step slow and the guard look cheap.
    return nn.Sequential(*(layer for _ in range(75) for layer in (nn.Linear(64, 64), nn.LayerNorm(64))))


MODELS = {"small MLP": (small_mlp, 5), "300 tensors": (deep_stack, 1)}


@contextlib.contextmanager
def torch_audit(model, opt):
    from torch_audit import autopatch

    auditor = autopatch(model, optimizer=opt, every_n_steps=1, reporters=[], run_static=False, run_init=False)
    try:
        yield
    finally:
        auditor.unpatch()


def contenders():
    found = {
        "plain": lambda model, opt: contextlib.nullcontext(),
        "again": lambda model, opt: contextlib.nullcontext(),
        "guard(model, opt)": devlint.guard,
        "guard()": lambda model, opt: devlint.guard(),
    }
    if importlib.util.find_spec("torch_audit"):
        found["torch-audit"] = torch_audit
    return found


def measure(build, steps, mode, seconds):
    """The plain step's time, and each other contender's ratio to it."""
    torch.manual_seed(0)
    model, batch = build(), torch.randn(32, 64)
    target = torch.randn_like(model(batch))
    opt = torch.optim.Adam(model.parameters(), lr=1e-5, **mode)

    def train(count):
        for _ in range(count):
            opt.zero_grad()
            nn.functional.mse_loss(model(batch), target).backward()
            opt.step()

    train(10)
    entries = list(contenders().items())
    times = {name: [] for name, _ in entries}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or not times["plain"]:
        random.shuffle(entries)
        for name, context in entries:
            with context(model, opt):
                train(WARM_UP_STEPS)
                start = time.process_time()
                train(steps)
                times[name].append((time.process_time() - start) / steps)
    plain = times.pop("plain")
    ratios = {name: statistics.median(a / b for a, b in zip(own, plain, strict=True)) for name, own in times.items()}
    return statistics.median(plain), ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=25, help="for each of the six rows")
    seconds = parser.parse_args().seconds
    torch.set_num_threads(1)
    # guard() searches the heap for models once when it starts. Hiding torch's own objects allows many more rounds.
    measure(small_mlp, 1, {}, 0.1)
    gc.freeze()
    names = [name for name in contenders() if name != "plain"]
    print(f"{'model':<13}{'Adam':<9}{'step':>9}" + "".join(f"{name:>19}" for name in names))
    worst = 0.0
    for title, (build, steps) in MODELS.items():
        for mode, options in MODES.items():
            step, ratios = measure(build, steps, options, seconds)
            print(f"{title:<13}{mode:<9}{step * 1e3:>6.2f} ms" + "".join(f"{ratios[name]:>18.3f}x" for name in names))
            if mode == "default":
                worst = max(worst, ratios["guard(model, opt)"], ratios["guard()"])
    if "torch-audit" not in names:
        print("torch-audit is not installed, so it was not measured: pip install torch-audit==0.3.0")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
