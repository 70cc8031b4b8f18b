"""What CUDA's kernels allocate besides their results. Each size was read from a trace of torch's allocator."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from devlint.knowledge.gpus import MIB, GpuModel
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import tensors_in
from devlint.simulator.memory.allocator import rounded

_PRODUCTS = "mm addmm _addmm_activation bmm baddbmm addbmm mv addmv dot vdot _int_mm _scaled_mm"
PRODUCTS = frozenset(_PRODUCTS.split())
_NO_REDUCTION, _MEAN = 0, 1
_FEW_INDICES = 3072  # For more than these, an embedding's gradient is summed in parts.
_SORTED_IN_PLACE = 4096


class Scratch(NamedTuple):
    """Sizes in bytes. The first two are held until the kernel returns."""

    before: Sequence[int] = ()  # Allocated before the results.
    after: Sequence[int] = ()
    passing: int = 0  # Allocated between the two, and freed at once.
    is_reversed: bool = False  # The last result is allocated first.
    results: Mapping[int, int] = {}  # By position, those that are not the size that they are on the CPU.


def blas_workspace(model: GpuModel) -> int:
    """torch keeps one for each thread and stream that has multiplied matrices."""
    chosen = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    usual = 32 * MIB if model.major == 9 else 8 * MIB + 128 * 1024
    return sum(int(size) * 1024 * int(count) for size, count in chosen) if chosen else usual


def convolution_margin(args: Sequence[Any], result: Any) -> int:
    """cuDNN chooses its workspace on the GPU. The largest that has been published is 1.5 times the operands."""
    return 2 * sum(map(_size, tensors_in([args, result])))


def recurrence_margin(args: Sequence[Any]) -> int:
    """For one call of an RNN: cuDNN keeps each gate and state of every step, and as much again to work in."""
    weights = args[3] if isinstance(args[3], list | tuple) else args[2]
    rows = args[0].numel() // max(args[0].size(-1), 1)
    gates = sum(weight.size(0) for weight in weights if weight.dim() == 2)  # Each layer's are counted twice.
    return 2 * (int(rows * gates * args[0].element_size()) + sum(map(_size, weights)))


def _size(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _copies(*tensors: Tensor) -> list[int]:
    return [_size(tensor) for tensor in tensors if not tensor.is_contiguous()]


def _product(*args: Any) -> Scratch:
    """cuBLAS takes a matrix by rows or by columns. Any other is copied."""

    def is_copied(matrix: Tensor) -> bool:
        (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
        return not (
            (across == 1 and (down >= columns or rows == 1)) or (down == 1 and (across >= rows or columns == 1))
        )

    matrices = [each for each in list(tensors_in(args))[-2:] if each.layout is torch.strided and each.dim() > 1]
    return Scratch(after=[_size(matrix) for matrix in matrices if is_copied(matrix)])


def _loss(temporaries: int, keeps_elements: bool, reduction_at: int) -> Callable[..., Scratch]:
    """Each element's loss is computed first. Some kernels then shrink that tensor to hold the mean."""

    def scratch(*args: Any) -> Scratch:
        size = _size(args[0])
        if (args[reduction_at] if len(args) > reduction_at else _MEAN) == _NO_REDUCTION:
            return Scratch(after=[size] * (temporaries - 1))
        return Scratch(after=[size] * temporaries, results={0: size} if keeps_elements else {})

    return scratch


def _sum(values: Tensor, dims: Sequence[int] | None = None, *_: Any) -> Scratch:
    is_widened = not (values.is_floating_point() or values.is_complex() or values.dtype is torch.int64)
    return Scratch(after=[8 * values.numel() * is_widened, _partial_sums(values, dims or ())])


def _partial_sums(values: Tensor, dims: Sequence[int]) -> int:
    """Long columns, as in a bias's gradient, are shared among blocks of threads. ATen's Reduce.cuh lays them out."""
    spread = [dim for dim in range(values.dim()) if values.size(dim) > 1]
    kept = [dim for dim in spread if dim not in dims and dim - values.dim() not in dims]
    innermost = min(spread, key=values.stride, default=None)
    if not dims or innermost not in kept or not values.numel():
        return 0
    columns = math.prod(map(values.size, kept))
    rows = values.numel() // columns
    vector = math.gcd(4, values.size(innermost)) if values.stride(innermost) == 1 else 1
    threads = 512 // vector
    across, down = (min(1 << (count.bit_length() - 1), threads) for count in (columns // vector, rows))
    height = min(down, threads // min(across, 32))
    width = min(across, threads // height)
    model = machines[-1].options.model
    wanted = model.multi_processor_count * (model.max_threads_per_multi_processor // (width * height))
    blocks, each = math.ceil(columns / vector / width), math.ceil(rows / height)
    if each < 256 or blocks > wanted:
        return 0
    parts = max(min(math.ceil(wanted / blocks), math.ceil(each / 16)), math.ceil(each / 256))
    return max(values.element_size(), 4) * columns * parts * width * vector if parts > 1 else 0


def _sort(values: Tensor, dim: int = -1, *_: Any) -> Scratch:
    is_long = values.dim() and values.size(dim) > _SORTED_IN_PLACE
    return Scratch(after=[8 * values.numel(), _size(values) + 8 * values.numel()] if is_long else [])


def _embedding_backward(gradient: Tensor, indices: Tensor, rows: int, *_: Any) -> Scratch:
    count = indices.numel()
    if count <= _FEW_INDICES:
        return Scratch(before=_copies(gradient))
    sums = (count // 10 + min(count, rows)) * gradient.size(-1) * max(gradient.element_size(), 4)
    return Scratch([*_copies(gradient), 8 * count, 8 * count], [8 * count, sums])


def _flash_backward(gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, output: Tensor, *_: Any) -> Scratch:
    batch, heads, length, width = query.shape
    sums = 4 * batch * heads * rounded(length, 128)
    shared = [_size(key) * heads // key.size(1)] * 2 if key.size(1) != heads else []
    before = _copies(gradient.transpose(1, 2), output.transpose(1, 2))
    return Scratch(before, [sums, sums * rounded(width, 32), *shared])


def _efficient_backward(gradient: Tensor, query: Tensor, key: Tensor, *_: Any) -> Scratch:
    batch, heads, length, width = query.shape
    product = _size(gradient) if gradient.dtype is torch.float32 else 0  # The kernel for halves needs none.
    workspace = batch * heads * rounded(length, 64) // 64 * (4 * 64 * rounded(width, 64) + 16)
    shared = [_size(key) * heads // key.size(1)] * 2 if key.size(1) != heads else []
    return Scratch(_copies(gradient.transpose(1, 2)), [*shared, 4 * batch * heads * length, workspace], product)


# By the operator's name. Each is given its positional arguments.
SCRATCH: dict[str, Callable[..., Scratch]] = {
    **dict.fromkeys(PRODUCTS, _product),
    **dict.fromkeys(["_softmax", "_log_softmax"], lambda values, *_: Scratch(after=_copies(values))),
    "_softmax_backward_data": lambda grad, out, *_: Scratch(after=[_size(grad)] * (1 if grad.is_contiguous() else 2)),
    "_log_softmax_backward_data": lambda grad, *_: Scratch(after=_copies(grad)),
    **dict.fromkeys(["native_layer_norm", "_fused_rms_norm"], lambda values, *_: Scratch(_copies(values))),
    **dict.fromkeys(
        ["native_layer_norm_backward", "_fused_rms_norm_backward"],
        lambda grad, values, *_: Scratch(_copies(values, grad)),
    ),
    **dict.fromkeys(["mse_loss", "smooth_l1_loss"], _loss(1, True, 2)),
    "native_dropout": lambda *_: Scratch(is_reversed=True),
    "huber_loss": _loss(1, False, 2),
    "binary_cross_entropy": _loss(0, True, 3),
    "binary_cross_entropy_with_logits": _loss(2, False, 4),
    "logsumexp": lambda values, *_: Scratch(after=[_size(values)]),
    "log_sigmoid_forward": lambda *_: Scratch(results={1: 0}),
    "mkldnn_rnn_layer": lambda *_: Scratch(results={3: 0}),  # The margin stands for what cuDNN keeps instead.
    **dict.fromkeys(["sum", "mean"], _sum),
    "sort": _sort,
    "embedding_dense_backward": _embedding_backward,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
}
