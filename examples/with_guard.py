"""The guard stops a step whose optimizer state was left behind, and `move_optimizer` repairs it.

    python examples/with_guard.py

It runs on a simulated GPU, so any machine with torch will do.
"""

import torch
from torch import nn

import devlint


def step(model, optimizer):
    inputs = torch.randn(8, 16, device=model.weight.device)
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()


def main():
    model = nn.Linear(16, 4)
    optimizer = torch.optim.Adam(model.parameters())
    with devlint.guard(model, optimizer):
        step(model, optimizer)  # A warm-up on the CPU gives Adam its state.
        # devlint: ignore[DVL004] the mistake that this example shows
        model.to("cuda")
        try:
            step(model, optimizer)
        except devlint.DeviceMismatchError as error:
            print(error)

        devlint.move_optimizer(optimizer)
        step(model, optimizer)
        print("\nAfter devlint.move_optimizer(optimizer), the step succeeds.")


if __name__ == "__main__":
    with devlint.simulate(gpus=1):
        main()
