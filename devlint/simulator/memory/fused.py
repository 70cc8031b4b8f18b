"""CUDA's choice of kernels, where it changes what is kept for the backward pass.

torch chooses in C++, above the operators and by the real device. The choosers here take its place.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from devlint.live.patching import Patches
from devlint.simulator.core.tags import PLAIN_TYPES, tag_of
from devlint.simulator.cuda_kernels import attention
from devlint.simulator.memory import fused_kernels
from devlint.simulator.ops import operators

aten = torch.ops.aten
_ALIGNMENT = 8


def _dropout(values: Tensor, p: float, train: bool) -> Any:
    """Its mask takes one byte for each element, where the CPU's has the values' dtype."""
    return aten.native_dropout(values, p, train)[0] if train and 0 < p < 1 and values.numel() else NotImplemented


def _softmax(operator: Any, values: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """It widens float16 as it reads it, with no copy."""
    return operator(values, dim, True) if (values.dtype, dtype) == (torch.float16, torch.float32) else NotImplemented


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if not _is_well_formed(query, key, value, mask, is_causal, enable_gqa):
        return NotImplemented  # torch refuses it in its own words, or broadcasts it in the plain kernel.
    chosen = attention.backend(query, key, value, mask, is_causal)
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, query.new_zeros(()), query.new_full((), -math.inf))
    if chosen == SDPBackend.MATH and not _asks_for_cudnn():
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return aten._scaled_dot_product_attention_math(query, key, value, mask, dropout_p, is_causal, **options)[0]
    if chosen == SDPBackend.FLASH_ATTENTION:
        width = query.size(-1)
        operands = (_aligned(each) for each in (query, key, value))
        scale = width**-0.5 if scale is None else scale
        output = aten._scaled_dot_product_flash_attention(*operands, dropout_p, is_causal, scale=scale)[0]
        return output[..., :width] if width % _ALIGNMENT else output
    if mask is not None:
        mask = _aligned(mask)[..., : mask.size(-1)] if mask.size(-1) % _ALIGNMENT else mask
        mask = mask.expand(*query.shape[:3], key.size(2))
    keeps = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (query, key, value, mask)
    )
    efficient = aten._scaled_dot_product_efficient_attention
    return efficient(query, key, value, mask, keeps, dropout_p, is_causal, scale=scale)[0]


def _is_well_formed(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, gqa: bool) -> bool:
    if any(each.dim() != 4 or each.dtype is not query.dtype or not each.numel() for each in (query, key, value)):
        return False
    has_heads = query.size(1) == key.size(1) or (gqa and query.size(1) % key.size(1) == 0)
    has_mask = mask is None or (mask.dim() > 1 and mask.dtype in (torch.bool, query.dtype) and not causal)
    return has_heads and has_mask and key.shape[:3] == value.shape[:3] and query.shape[::3] == key.shape[::3]


def _asks_for_cudnn() -> bool:
    """Its kernel keeps about what the efficient one does."""
    others = torch._C._get_flash_sdp_enabled() or torch._C._get_mem_efficient_sdp_enabled()
    return torch._C._get_cudnn_sdp_enabled() and not others


def _aligned(tensor: Tensor) -> Tensor:
    padding = -tensor.size(-1) % _ALIGNMENT
    return torch.constant_pad_nd(tensor, (0, padding)) if padding else tensor


_CHOOSERS: dict[Any, Callable[..., Any]] = {
    aten.dropout.default: _dropout,
    aten.softmax.int: functools.partial(_softmax, aten._softmax),
    aten.log_softmax.int: functools.partial(_softmax, aten._log_softmax),
    aten.scaled_dot_product_attention.default: _attention,
}


def _choose(operator: Any, first: Tensor, *args: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        is_ours = type(first) in PLAIN_TYPES and tag_of(first).on_gpu
        result = _CHOOSERS[operator](first, *args, **options) if is_ours else NotImplemented
        if result is NotImplemented:
            return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, first, *args, **options)
        return result


def install(patches: Patches) -> None:
    library = torch.library.Library("aten", "IMPL")
    patches.callback(operators.forget)
    patches.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns once that a kernel is overridden.
        for operator in _CHOOSERS:
            library.impl(operator, functools.partial(_choose, operator), "AutogradCPU")
        for name, kernel in fused_kernels.KERNELS.items():
            library.impl(name, kernel, "CPU")
    operators.forget()
