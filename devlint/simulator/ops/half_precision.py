"""Products and convolutions in half precision, computed in float32 and then rounded, as a GPU's tensor cores do.

Most CPUs have no half-precision arithmetic, and their own kernels for it take up to a hundred times as long.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.tags import SEQUENCES, tag_of, tensors_in
from devlint.simulator.ops.call import Args, Function, Kwargs

HALVES = (torch.float16, torch.bfloat16)

_aten = torch.ops.aten
_ATTENTION = _aten._scaled_dot_product_flash_attention_for_cpu.default
_ATTENTION_BACKWARD = _aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_PRODUCTS = "mm addmm bmm baddbmm addbmm convolution _convolution convolution_backward"
SLOW = frozenset([_ATTENTION, _ATTENTION_BACKWARD, *(getattr(_aten, name).default for name in _PRODUCTS.split())])


def run(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    half = args[0].dtype
    # Attention keeps its last tensor, the logarithm of each row's sum, in float32.
    operands = args[:5] if operator is _ATTENTION_BACKWARD else args
    if any(each.dtype is not half or each.layout is not torch.strided for each in operands if isinstance(each, Tensor)):
        return operator(*args, **kwargs)  # torch refuses a mixture in its own words.
    result = operator._op(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})
    if isinstance(result, Tensor):
        return result.to(half)
    if operator is _ATTENTION:
        return result[0].to(half), result[1]
    return tuple(None if each is None else each.to(half) for each in result)


def _widened(value: Any) -> Any:
    if isinstance(value, SEQUENCES):
        return [*map(_widened, value)]
    return value.float() if isinstance(value, Tensor) and value.dtype in HALVES else value


def run_whole(layer: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A whole layer, such as an RNN. The casts are part of the graph, so its backward is in float32 too."""
    __tracebackhide__ = True
    half = args[0].dtype
    floats = {tensor.dtype for tensor in tensors_in(args) if tensor.is_floating_point()}
    if half not in HALVES or floats != {half} or not tag_of(args[0]).on_gpu:
        return layer(*args, **kwargs)
    results = layer(*map(_widened, args), **kwargs)
    return results.to(half) if isinstance(results, Tensor) else tuple(result.to(half) for result in results)
