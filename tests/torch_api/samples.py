"""Valid calls for any operation, found by trying common argument lists on the CPU.

A new name in the table needs nothing here unless it takes unusual arguments.
"""

import functools
import operator

import torch

from devlint.knowledge.torch_api import operations


def real(*shape):
    return torch.rand(shape) * 0.1 + (torch.eye(4) * 0.8 if shape == (4, 4) else 0.1)


def index(*shape):
    return torch.zeros(shape, dtype=torch.long)


def mask(*shape):
    return torch.ones(shape, dtype=torch.bool)


def _argument_lists():
    m, v, cube = real(4, 4), real(4), real(4, 4, 4)
    signals = [real(1, 4, *[4] * rank) for rank in (1, 2, 3)]
    yield from [(m,), (v,), (m, 1), (m, 0, 1), (m, 0.5), (m, 0.5, 0.5), (m, m), (v, v), (m, v), (m, m, m), (v, m, v)]
    yield from [(v, v, v), (m, m, v), (cube, cube), (cube, cube, cube), (m, cube, cube), (real(4, 3), real(4, 3))]
    yield from [(mask(4, 4),), (mask(4, 4), mask(4, 4)), (mask(4, 4), m, m), (m, mask(4, 4)), (m, mask(4, 4), m)]
    yield from [(index(4),), (m, index(4)), (index(4, 4), m), (m, 0, index(4, 4)), (m, 0, index(4, 4), m)]
    yield from [(m, 0, index(4)), (m, 0, index(4), m), (m, (1, 0)), (m, (4, 4)), (m, 0, 0, 1), (m, 0, (2, 2))]
    yield from [(m, mask(4, 4), 0.5), (m @ m.T,), (real(4, 2),), (torch.complex(m, m),), (m, 2, 0, 1.0)]
    for signal in signals:
        yield from [(signal, 2), (signal, real(4, 4, *[1] * (signal.dim() - 2)))]


_UNUSUAL = {
    "affine_grid": lambda: (real(1, 2, 3), (1, 1, 2, 2)),
    "batch_norm": lambda: (real(4, 4), real(4), real(4)),
    "bilinear": lambda: (real(4, 4), real(4, 4), real(4, 4, 4)),
    "einsum": lambda: ("ij,jk->ik", real(4, 4), real(4, 4)),
    "logsumexp": lambda: (real(4), 0),
    "resize": lambda: (real(4, 4), 2, 8),
    "stft": lambda: (real(16), 4, 1, 4, real(4), True, "reflect", False, True, True),
    "istft": lambda: (torch.complex(real(3, 4), real(3, 4)), 4, 1, 4, real(4)),
    "fold": lambda: (real(1, 4, 4), (3, 3), 2),
    "grid_sample": lambda: (real(1, 1, 4, 4), real(1, 4, 4, 2)),
    "group_norm": lambda: (real(4, 4), 2, real(4), real(4)),
    "instance_norm": lambda: (real(1, 4, 4), real(4), real(4)),
    "layer_norm": lambda: (real(4, 4), (4,), real(4)),
    "rms_norm": lambda: (real(4, 4), (4,), real(4)),
    "scatter_reduce": lambda: (real(4, 4), 0, index(4, 4), real(4, 4), "sum"),
    "to_dense": lambda: (real(4, 4).to_sparse(),),
    "coalesce": lambda: (real(4, 4).to_sparse(),),
}


def resolve(dotted):
    try:
        return operator.attrgetter(dotted.removeprefix("torch."))(torch)
    except AttributeError:
        return None


def spellings(name):
    """The functions that the analysis takes this name for. A method may exist only in its in-place form."""
    names = [f"{space}.{name}" for space in operations.NAMESPACES if f"{space}.{name}" not in operations.EXCEPTIONS]
    found = [dotted for dotted in names if callable(resolve(dotted))]
    if name.startswith("adaptive_max"):  # `torch` has an undocumented twin that returns indices too.
        return found[-1:]
    return found or [dotted for dotted in [f"torch.Tensor.{name}_"] if resolve(dotted)]


def placed(args, device):
    def place(arg):
        if isinstance(arg, list):
            return placed(arg, device)
        return arg.clone().to(device) if torch.is_tensor(arg) else arg

    return [place(arg) for arg in args]


def works(function, args):
    try:
        function(*args)
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, AttributeError):
        return False
    return True


@functools.cache
def _common():
    return list(_argument_lists())


@functools.cache
def sample(name, operands):
    """A spelling and arguments for it, with at least this many tensors among them. None if there is none."""
    for args in [_UNUSUAL[name]()] if name in _UNUSUAL else _common():
        if sum(map(torch.is_tensor, args)) >= operands:
            for dotted in spellings(name):
                if works(resolve(dotted), placed(args, "cpu")):
                    return resolve(dotted), args
    return None
