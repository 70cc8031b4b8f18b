"""The copies between GPUs that DataParallel is built on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import _functions

from devlint.live.patching import Patches
from devlint.simulator.core.tags import CPU, gpu


def install(patches: Patches) -> None:
    patches.set(torch._C, "_scatter", _scatter)
    patches.set(torch._C, "_gather", _gather)
    patches.set(torch._C, "_broadcast", _broadcast)
    patches.set(torch._C, "_broadcast_coalesced", _broadcast_coalesced)
    patches.set(torch.cuda.nccl, "is_available", lambda tensors: False)
    patches.set(torch.cuda.nccl, "version", lambda: (2, 27, 3))
    patches.set(_functions, "_streams", None)  # A cache.


def _scatter(
    tensor: Tensor, indices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    chunks = tensor.chunk(len(indices), dim) if sizes is None else tensor.split_with_sizes(list(sizes), dim)
    return [chunk.to(gpu(index)) for chunk, index in zip(chunks, indices, strict=False)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    return torch.cat([tensor.to(CPU if destination < 0 else gpu(destination)) for tensor in tensors], dim)


def _broadcast(tensor: Tensor, indices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(gpu(index)) for index in indices]


def _broadcast_coalesced(tensors: Sequence[Tensor], indices: Sequence[int], buffer_size: int) -> list[list[Tensor]]:
    if any(tensor.get_device() != indices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {indices[0]}")
    return [[tensor.to(gpu(index)) for tensor in tensors] for index in indices]
