"""The values of the fused operators that only CUDA has a kernel for."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from devlint.simulator.ops import fused_attention

aten = torch.ops.aten
_EFFICIENT = "_scaled_dot_product_efficient_attention"


def _for_the_cpu(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
    """In float32 at least, with a key and a value for each head."""
    shared = (each.repeat_interleave(query.size(1) // each.size(1), 1) for each in (key, value))
    return tuple(each.to(torch.promote_types(query.dtype, torch.float32)) for each in (query, *shared))


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    keeps_sums: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    operands = _for_the_cpu(query, key, value)
    if dropout_p or bias is not None or key.shape != value.shape:
        output, *rest = fused_attention.KERNELS[_EFFICIENT](*operands, bias, keeps_sums, dropout_p, is_causal, scale)
    else:  # The CPU's own fused kernel is far quicker, and needs less RAM.
        output, sums = aten._scaled_dot_product_flash_attention_for_cpu(*operands, 0.0, is_causal, scale=scale)
        sums = torch.constant_pad_nd(sums, (0, -query.size(2) % 32), math.inf)
        rest = [sums if keeps_sums else sums.new_empty(*sums.shape[:2], 0), *(sums.new_zeros(()).long() for _ in "ab")]
    return _heads_inside(output, query.dtype), *rest


def _efficient_backward(grad: Tensor | None, *args: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return None, None, None, None
    query, key, value, bias, output, sums, _, _, dropout_p, _, *causal = args
    operands = _for_the_cpu(query, key, value)
    if dropout_p or bias is not None or key.shape != value.shape:
        *gradients, of_bias = fused_attention.KERNELS[f"{_EFFICIENT}_backward"](grad, *operands, *args[3:], scale=scale)
    else:
        grad, output = grad.to(operands[0].dtype), output.to(operands[0].dtype)
        kernel, of_bias = aten._scaled_dot_product_flash_attention_for_cpu_backward, None
        gradients = kernel(grad, *operands, output, sums[..., : query.size(2)], 0.0, any(causal), scale=scale)
    summed = (each.unflatten(1, (of.size(1), -1)).sum(2) for each, of in zip(gradients, args[:3], strict=True))
    return *(_heads_inside(each, query.dtype) for each in summed), None if of_bias is None else of_bias.to(bias.dtype)


def _heads_inside(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype).transpose(1, 2).contiguous().transpose(1, 2)


def _flash(
    query: Tensor, key: Tensor, value: Tensor, p: float = 0.0, causal: bool = False, _: bool = False, **scale: Any
) -> tuple[Any, ...]:
    output, sums, seed, offset = _efficient(query, key, value, None, True, p, causal, **scale)
    output, sums = torch.empty_like(query).copy_(output), sums[..., : query.size(2)].clone()
    return output, sums, None, None, query.size(2), key.size(2), seed, offset, query.new_empty(0)


def _flash_backward(grad: Tensor, *args: Any, **scale: Any) -> tuple[Tensor, ...]:
    query, key, value, output, sums, *_, dropout_p, is_causal, seed, offset = args
    rest = None, output, sums, seed, offset, dropout_p, [True, True, True, False], is_causal
    gradients: Any = _efficient_backward(grad, query, key, value, *rest, **scale)
    return tuple(torch.empty_like(of).copy_(each) for of, each in zip(args[:3], gradients, strict=False))


KERNELS: dict[str, Callable[..., Any]] = {
    _EFFICIENT: _efficient,
    f"{_EFFICIENT}_backward": _efficient_backward,
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
}
if hasattr(aten, "_fused_rms_norm_backward"):  # From torch 2.9. Given a kernel, autograd treats it as one operator.
    _COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
    KERNELS["_fused_rms_norm"] = functools.partial(aten._fused_rms_norm.default._op_dk, _COMPOSITE)
    KERNELS["_fused_rms_norm_backward"] = decomposition_table[aten._fused_rms_norm_backward.default]
