"""Memory over 100,000 guarded steps, with a move, a save and a load every 100 steps.

    python benchmarks/guard_memory.py

Prints the blocks that Python's allocator has out, and the process's peak resident size, as the run goes on. One object
kept for each step would add 90,000 blocks after the first row, and one for each save 900. Exits 1 above 500.
"""

import argparse
import gc
import resource
import sys

import torch
from torch import nn

import devlint

ROWS = 10
LIMIT = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000)
    steps = parser.parse_args().steps
    torch.set_num_threads(1)
    model, batch = nn.Linear(4, 2), torch.ones(2, 4)
    opt = torch.optim.Adam(model.parameters())
    blocks = []
    print(f"{'steps':>8}{'Python blocks':>16}{'peak RSS':>14}")
    with devlint.guard(), devlint.guard(model, opt):
        for step in range(1, steps + 1):
            opt.zero_grad()
            model(batch).square().sum().backward()
            opt.step()
            if step % 100 == 0:
                saved = devlint.cpu_state_dict({"model": model, "opt": opt})
                model.double().float().load_state_dict(saved["model"])
                opt.load_state_dict(saved["opt"])
            if step % (steps // ROWS) == 0:
                gc.collect()
                blocks.append(sys.getallocatedblocks())
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
                    2**20 if sys.platform == "darwin" else 2**10
                )
                print(f"{step:>8}{blocks[-1]:>16}{peak:>10.1f} MiB")
    print(f"growth after the first row: {blocks[-1] - blocks[0]} blocks")
    return int(blocks[-1] - blocks[0] > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
