"""A library. Each line that must be reported ends with the rule's code, and no other line may be."""

import contextlib
import dataclasses
import functools

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

AXES = torch.eye(2)
UNIT = torch.ones(2)


def shift(x):
    return x + torch.ones(2)  # DVL012


def shift_again(x):
    return shift(x) * 2


def rotate(x):
    return x @ AXES  # DVL011


def scale(x):
    return x * torch.ones(2, device=x.device) * UNIT.to(x.device) * torch.tensor(2.0)


def unit_as_array(x):
    return UNIT.numpy() * x.sum().item()


def on_first_gpu(x):
    ones = torch.ones(2)
    if x.is_cuda:
        ones = ones.cuda()  # DVL022
    return x + ones


def as_array(x):
    return x.numpy()  # DVL016


def as_array_carefully(x):
    try:
        return x.numpy()
    except TypeError:
        return x.cpu().numpy()


def peaks(rows):
    found = torch.zeros(len(rows))  # DVL031
    for at, row in enumerate(rows):
        found[at] = row.max()
    return found


def for_logging(x):
    return x.cpu(), torch.zeros(2, device="cpu")


def in_batch(batch):
    return batch["pairs"][0][1] + torch.ones(2)  # DVL012


@dataclasses.dataclass(frozen=True, slots=True)
class Ray:
    start: torch.Tensor


def advance(ray):
    return ray.start + torch.ones(2)  # DVL012


def from_callback(make):
    return make() + torch.ones(2)  # DVL012


def with_callback(x, make):
    made = make(x)
    return x + made + torch.ones(2, device=made.device)


def on_cpu_with_callback(change):
    start = torch.ones(2)
    return start + change(start)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def grid(size, device=None):
    return torch.arange(size, device=device)


@logged
def add_grid(x, device="cpu"):
    return x + grid(2, device)


def add_default_grid(x):
    return x + grid(2)  # DVL020


def blank(size, device=None):
    return torch.zeros(size)  # DVL031


def configured(x, config):
    return x + torch.ones(2, device=config["device"])


def make_adder(x):
    def add(y):
        return x + y + torch.ones(2)  # DVL012

    return add


def steps(x):
    device = x.device
    for _ in range(10):
        yield x + torch.ones(2, device=device)


def encode(x, lengths):
    mask = torch.arange(x.shape[0])[:, None] < lengths
    return pad_packed_sequence(pack_padded_sequence(x, lengths))[0] * mask.to(x.device)


def encode_by_mask(x):
    return pack_padded_sequence(x, (x != 0).sum(0))  # DVL016


def noise(x, generator):
    return x + torch.randn(2, device=x.device, generator=generator)


def converted(x):
    return x + torch.as_tensor(x, dtype=torch.float64)


def cpu_only(x):
    if x.is_cuda:
        raise ValueError("only the CPU is supported")
    return x


def checked(x):
    ones = torch.ones(2)  # DVL011
    if ones.device != x.device:
        raise ValueError("the devices differ")
    return x + ones


def needs_cuda(x):
    return x.cuda().cpu()


def filled(values):
    found = torch.zeros(2)  # DVL012
    found[torch.tensor([0, 1])] = values
    return found.to(values.device)


def long_loop(x):
    x = x + torch.ones(2)  # DVL012
    return sum(x.dim() for _ in range(70_000))


def where_is(x):
    return x.device


def total(loader, start):
    return sum((batch.sum(0) for batch in loader), start)


def never_called(x):
    return x + torch.zeros(2)


def hushed(x):
    return x + torch.ones(2)  # devlint: ignore[DVL012]


@contextlib.contextmanager
def quietly(x):
    yield x.new_ones(2)


def on_each_device(test):
    @functools.wraps(test)
    def wrapper():
        with torch.device("cpu"):
            test()

    return wrapper


def under_decorator(x):
    return x + torch.ones(2)  # DVL012


class Table(nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.register_buffer("count", weights * torch.ones(2))
        self.table = torch.zeros(2)  # DVL013
        self.weights = weights  # DVL013

    def forward(self, x):
        self.count += 1
        return (self.linear(x) + self.table) * self.weights


class Collected(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = [nn.Linear(2, 2)]  # DVL013

    def forward(self, x):
        return self.layers[0](x)


class Stale(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.device = nn.Linear(2, 2), torch.device("cpu")

    def forward(self, x):
        return self.linear(x + torch.ones(2, device=self.device))  # DVL011


class Applies(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.history = torch.zeros(2), []

    def _apply(self, move):
        self.table = move(self.table)
        return super()._apply(move)

    def forward(self, x):
        self.history.append(x.cpu())
        return x + self.table + sum(each.numpy().sum() for each in self.history)


class Placed(nn.Module):
    def __init__(self, device="cpu"):
        super().__init__()
        self.device, self.table = device, torch.zeros(2, device=device)

    def forward(self, x):
        return x + self.table + torch.ones(2, device=self.device)


class Box:
    def __init__(self):
        self.low = torch.zeros(2)
        self.high = torch.ones(2)  # DVL012

    def to(self, device):
        moved = Box()
        moved.low = self.low.to(device)
        return moved

    def above(self, x):
        return x > self.low

    def below(self, x):
        return x < self.high


class Mean:
    def __init__(self, first):
        self.device, self.sum = first.device, first

    @property
    def sum_device(self):
        return self.sum.device

    def add(self, x):
        self.sum = self.sum + x + torch.zeros(2, device=self.device)


class Sign(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.speeds = {p: torch.zeros(p.shape, device=p.device) for p in self.param_groups[0]["params"]}

    def step(self):
        for parameter, speed in self.speeds.items():
            parameter.data -= speed.add_(parameter.grad.sign())


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.full((2,), 2.0)  # DVL012


class Rows(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, at):
        return self.rows[at] + torch.ones(2)
