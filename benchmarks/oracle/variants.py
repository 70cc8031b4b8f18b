"""The calls that are made from a subject's samples. Each is named `sample/change`."""

import contextlib
import copy
import functools
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from benchmarks.oracle.subjects import Sample, Samples

Trials = Iterator[tuple[str, Callable[[], Any]]]

OPERANDS_MOVED = 5
DTYPES = "float32 int64 complex64 float64 float16 bfloat16 complex128 complex32 int32 int16 int8 uint8 bool"


def trials(samples: Samples) -> Trials:
    is_first = True
    for name in DTYPES.split():
        dtype = getattr(torch, name)
        picked = chosen(samples, dtype)
        for sample in picked if is_first else picked[:1]:
            for change, options in changes(sample, dtype, is_first):
                yield f"{name}:{digest(sample)}/{change}", functools.partial(call, sample, **options)
        is_first = is_first and not picked


def chosen(samples: Samples, dtype: torch.dtype) -> list[Sample]:
    """At most six: the one most like a batch of images, the one with most operands, the last, and three by lot."""
    found = []
    random.seed(0)
    np.random.seed(0)
    # Many subjects have no samples in some dtypes.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), contextlib.suppress(Exception):
        torch.default_generator.manual_seed(0)
        for sample in samples(dtype):
            found.append(sample)

    def long_dimensions(sample):
        sizes = [sum(n > 1 for n in t.shape) * (t.numel() > 0) for t in operands(sample) if isinstance(t, Tensor)]
        return [min(size, 4) for size in sizes]

    def operand_count(sample):
        return len(operands(sample)), long_dimensions(sample)

    picked = [max(found, key=long_dimensions), max(reversed(found), key=operand_count), found[-1]] if found else []
    picked += random.Random(0).sample(found, min(len(found), 3))
    return list({digest(sample): sample for sample in picked}.values())


def operands(sample: Sample) -> list[Tensor | Module]:
    return [leaf for leaf in tree_leaves(sample[1:]) if isinstance(leaf, Tensor | Module)]


def digest(sample: Sample) -> str:
    """Names a sample by its shapes and options, so that it is recognised in another release of torch."""
    plain = bool | int | str | torch.dtype
    leaves = tree_leaves(sample[1:])
    words = [(*x.shape, x.dtype) if isinstance(x, Tensor) else x if isinstance(x, plain) else None for x in leaves]
    return f"{zlib.crc32(repr((words, list(sample.kwargs))).encode()) % 4096:03x}"


def changes(sample: Sample, dtype: torch.dtype, in_full: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "plain", {}
    if dtype in (torch.float32, torch.float16, torch.bfloat16):
        yield "backward", {"backward": True}
    if not in_full:
        return
    yield "deterministic", {"backward": True, "deterministic": True}
    yield "no-waiting", {"may_wait": False}
    given = operands(sample)
    dense = {n: t for n, t in enumerate(given) if isinstance(t, Tensor) and t.layout is torch.strided}
    if any(tensor.dim() in (4, 5) for tensor in dense.values()):
        yield "channels-last", {"edits": dict.fromkeys(dense, channels_last)}
    if any(t.dim() in (2, 3) or (t.dim() == 4 and t.shape[1] == 1) for t in list(dense.values())[:1]):
        yield "images", {"edits": dict.fromkeys(dense, as_images)}
    if any(tensor.dim() > 1 for tensor in dense.values()):
        yield "permuted", {"edits": dict.fromkeys(dense, permuted)}
    if len(given) > 1:
        if dense and dense[min(dense)].dtype is torch.float32:
            yield "mixed", {"edits": {min(dense): Tensor.bfloat16}}
        for number in range(min(len(given), OPERANDS_MOVED)):
            yield f"{number}-cpu", {"places": {number: "cpu"}}
            yield f"{number}-cuda:1", {"places": {number: "cuda:1"}}
            if number in dense and dense[number].dim() and dense[number].numel():
                yield f"{number}-scalar", {"places": {number: "cpu"}, "edits": {number: lambda t: t.flatten()[0]}}


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() in (4, 5) else tensor


def as_images(tensor: Tensor) -> Tensor:
    """For a subject whose own samples have too few dimensions or channels to be channels-last."""
    if not 1 < tensor.dim() < 5:
        return tensor
    batch, channels, *plane = *[2] * (4 - tensor.dim()), *tensor.shape
    return channels_last(tensor.expand(batch, 2 if channels == 1 else channels, *plane))


def permuted(tensor: Tensor) -> Tensor:
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def call(sample: Sample, places=None, edits=None, backward=False, deterministic=False, may_wait=True) -> Any:
    leaves, structure = tree_flatten(sample[1:])
    positions = [position for position, leaf in enumerate(leaves) if isinstance(leaf, Tensor | Module)]
    for number, position in enumerate(positions):
        operand, device = leaves[position], (places or {}).get(number, "cuda:0")
        if isinstance(operand, Module):
            leaves[position] = copy.deepcopy(operand).to(device)
            continue
        if edits and number in edits:
            operand = edits[number](operand)
        operand = operand.detach().to(device, copy=True)
        leaves[position] = operand
    # Only the first, since most operators that take weights or statistics have no derivative for them.
    source = next((leaf for leaf in leaves if backward and isinstance(leaf, Tensor) and leaf.is_floating_point()), None)
    if source is not None:
        source.requires_grad_()
    args, kwargs = tree_unflatten(leaves, structure)
    if "device" in kwargs:
        kwargs["device"] = "cuda:0"
    torch._C._set_deterministic_algorithms(deterministic)
    torch.cuda.set_sync_debug_mode("default" if may_wait else "error")
    try:
        result = sample.function(*args, **kwargs)
        if not backward:
            return result
        outputs = [t for t in tree_leaves(result) if isinstance(t, Tensor) and t.requires_grad]
        if outputs:
            outputs[0].backward(torch.ones_like(outputs[0]))
        return None if source is None else source.grad
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch._C._set_deterministic_algorithms(False)
