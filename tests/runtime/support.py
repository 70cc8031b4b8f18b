"""Small models and every optimizer, for the guard's tests."""

import inspect
import re
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from torch import nn

CPU = torch.device("cpu")


def network(device="cpu"):
    return nn.Sequential(OrderedDict(encoder=nn.Linear(4, 4), act=nn.Tanh(), head=nn.Linear(4, 2))).to(device)


def backward(model):
    loss = model(torch.ones(3, 4, device=next(model.parameters()).device)).square().mean()
    loss.backward()
    return loss


def train(model, opt, steps=1):
    def closure():
        opt.zero_grad()
        return backward(model)

    losses = []
    for _ in range(steps):
        if isinstance(opt, torch.optim.LBFGS):
            losses.append(opt.step(closure).item())
        else:
            losses.append(closure().item())
            opt.step()
    return losses


def trained(device="cpu", kind=torch.optim.Adam, **options):
    model = network(device)
    opt = kind(model.parameters(), **options)
    train(model, opt)
    return model, opt


def names(error):
    return [mismatch.name for mismatch in error.mismatches]


def blamed(message, label):
    """The source of the line that a message gives under this label, read from the file and not from the message."""
    path, line = re.search(rf"{re.escape(label)} +(\S+\.py):(\d+)", str(message)).groups()
    return Path(path).read_text().splitlines()[int(line) - 1].strip()


class Lookup(nn.Module):
    """Has sparse gradients."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 3, sparse=True)

    def forward(self, batch):
        return self.table(batch.long())


def pair_for(kind, options, device):
    """A model that this optimizer can train, and the optimizer."""
    torch.manual_seed(0)
    if kind is torch.optim.SparseAdam:
        model = Lookup().to(device)
    elif kind.__name__ == "Muon":
        model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 2, bias=False)).to(device)
    else:
        model = network(device)
    return model, kind(model.parameters(), **options)


def _modes():
    extras = {"momentum": 0.9, "amsgrad": True, "centered": True, "max_iter": 2}
    for name, kind in vars(torch.optim).items():
        if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer":
            accepted = inspect.signature(kind).parameters
            base = {key: value for key, value in extras.items() if key in accepted}
            yield pytest.param(kind, base, id=name)
            for mode, value in (("foreach", False), ("foreach", True), ("fused", True), ("capturable", True)):
                if mode in accepted:
                    yield pytest.param(kind, {**base, mode: value}, id=f"{name}-{mode}={value}")


every_optimizer = pytest.mark.parametrize(("kind", "options"), list(_modes()))


def skip_if_torch_refuses(kind, options, device):
    try:
        train(*pair_for(kind, options, device))
    except (RuntimeError, AssertionError) as error:
        if "supported devices" not in str(error):
            raise
        pytest.skip(f"torch has no such mode on {device}")
