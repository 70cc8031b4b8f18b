"""Valid arguments for torch's functions: those of its own tests (OpInfo), and common lists for the rest."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db

from scripts.probe_tables.calls import Sample, index, mask, parts_of, real, sample

_READ_OF_EACH = 60  # Some OpInfos make thousands of samples, which differ only in their sizes.
_DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool)


def by_name() -> dict[str, list[Sample]]:
    """By the last part of a function's name. No two samples of one name have the same form."""
    found: dict[str, dict[Hashable, Sample]] = collections.defaultdict(dict)
    for name, call in itertools.chain(_unusual(), _from_opinfo()):
        if all(tensor.numel() for tensor in parts_of(list(call.arguments.values()))):
            form = tuple((slot, _form(value)) for slot, value in call.arguments.items())
            found[name].setdefault(form, call)
    return {name: list(calls.values()) for name, calls in found.items()}


def _form(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.dim(), value.numel() > 1, 1 in value.shape, value.dtype
    if isinstance(value, tuple | list):
        return len(value)
    return value if isinstance(value, bool | str) else type(value)


def _from_opinfo() -> Iterator[tuple[str, Sample]]:
    for info in op_db:
        dtype = next((dtype for dtype in _DTYPES if info.supports_dtype(dtype, "cpu")), None)
        if dtype is None or info.name.startswith(("_", "masked.")):
            continue
        names = [info.name, *(alias.name for alias in info.aliases)]
        for given in itertools.islice(info.sample_inputs_func(info, "cpu", dtype, False), _READ_OF_EACH):
            for name in names:
                yield name.rpartition(".")[2].removesuffix("_"), sample(given.input, *given.args, **given.kwargs)


def _unusual() -> Iterator[tuple[str, Sample]]:
    """Forms that neither OpInfo nor `common` has."""
    matrix, vector = real(4, 4), real(4)
    yield "affine_grid", sample(real(1, 2, 3), (1, 1, 2, 2))
    yield "as_strided", sample(matrix, (), ())
    yield "block_diag", sample(matrix, matrix, matrix)
    yield "einsum", sample("ij,jk,kl,lm->im", matrix, matrix, matrix, matrix)
    yield "einsum", sample("i,i->", vector, vector)
    yield "einsum", sample(",,,->", real(), real(), real(), real())
    yield "embedding", sample(index(4), matrix)
    yield "embedding_bag", sample(index(4), matrix, index(1))
    yield "fold", sample(real(1, 4, 4), (3, 3), 2)
    yield "linear", sample(vector, vector)
    yield "resize", sample(matrix, 16)
    yield "spmm", sample(matrix.to_sparse(), matrix)
    yield "stft", sample(real(16), 4, 1, 4, vector, return_complex=True)
    yield "istft", sample(torch.complex(real(3, 4), real(3, 4)), 4, 1, 4, vector)
    yield "sum_to_size", sample(matrix, ())
    yield "tensordot", sample(matrix, matrix)
    yield "upsample", sample(real(1, 4, 4), 8)
    yield "where", sample(mask(4, 4), matrix, matrix)
    for name in ("max", "min"):
        yield name, sample(matrix, matrix)


def common() -> list[Sample]:
    matrix, vector, cube = real(4, 4), real(4), real(4, 4, 4)
    alone = [real(), vector, matrix, cube, real(2, 4, 4, 4), real(2, 4, 4, 4, 4), index(4), index(), matrix.to_sparse()]
    return [
        *(sample(tensor, *settings) for tensor in alone for settings in [(), (0,), (2,), (0.5,), (0, 1), (2, 2)]),
        sample(matrix, (4, 4)),
        sample(matrix, (2, 2, 4)),
        sample(matrix, matrix),
        sample(vector, vector),
        sample(matrix, matrix, matrix),
        sample(matrix, 0.5, True),
        sample(matrix.to_sparse(), matrix),
    ]
