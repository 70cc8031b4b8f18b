"""Tensors to call torch with, and a way to try a call."""

import operator

import torch


def real(*shape):
    return torch.rand(shape) * 0.1 + (torch.eye(4) * 0.8 if shape == (4, 4) else 0.1)


def resolve(dotted):
    try:
        return operator.attrgetter(dotted.removeprefix("torch."))(torch)
    except AttributeError:
        return None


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
