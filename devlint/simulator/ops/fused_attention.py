"""Attention on DTensors and nested tensors, which torch supports through fused kernels that only CUDA has."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_PADDED_ROWS = 32  # The kernel pads its log-sum-exp to a multiple of this.


def is_needed(query: Tensor) -> bool:
    is_sharded = any(kind.__name__ == "DTensor" for kind in type(query).__mro__)
    has_kernel = torch._C._get_flash_sdp_enabled() or torch._C._get_mem_efficient_sdp_enabled()
    return (is_sharded or query.is_nested) and query.dim() == 4 and (has_kernel or torch._C._get_cudnn_sdp_enabled())


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As scaled_dot_product_attention."""
    if torch.is_autocast_enabled("cuda") and query.dtype is not torch.float64:
        query, key, value = (tensor.to(torch.get_autocast_dtype("cuda")) for tensor in (query, key, value))
    if query.is_nested:
        if attn_mask is not None:
            raise RuntimeError("scaled_dot_product_attention: nested tensors cannot be given an explicit attn_mask")
        return _one_by_one(query, key, value, dropout_p=dropout_p, is_causal=is_causal, scale=scale, gqa=enable_gqa)
    if enable_gqa:
        key, value = (t.repeat_interleave(query.size(1) // t.size(1), 1) for t in (key, value))
    if attn_mask is not None:
        if attn_mask.dtype is torch.bool:
            attn_mask = attn_mask.float().log()  # 0 where it is true, and -inf elsewhere.
        attn_mask = attn_mask.to(query.dtype).expand(*query.shape[:3], key.size(2))
    operator = torch.ops.aten._scaled_dot_product_efficient_attention
    output: Tensor = operator(query, key, value, attn_mask, True, dropout_p, is_causal, scale=scale)[0]
    return output


def _one_by_one(query: Tensor, key: Tensor, value: Tensor, gqa: bool, **options: Any) -> Tensor:
    attention = torch._C._nn.scaled_dot_product_attention
    samples = zip(query.unbind(), key.unbind(), value.unbind(), strict=True)
    outputs = [attention(*sample, enable_gqa=gqa, **options).transpose(0, 1) for sample in samples]
    if query.layout is torch.jagged:  # With the same offsets, it has the same ragged size as the query.
        offsets = query.offsets()  # type: ignore[attr-defined]
        return torch.nested.nested_tensor_from_jagged(torch.cat(outputs), offsets).transpose(1, 2)
    return torch.nested.as_nested_tensor(outputs).transpose(1, 2)


def _precise(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _scores(query: Tensor, key: Tensor, bias: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    scores = _precise(query) @ _precise(key).mT * scale
    if is_causal:
        scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores if bias is None else scores + bias


def _weights(scores: Tensor, log_sums: Tensor) -> Tensor:
    return (scores - log_sums.masked_fill(log_sums.isneginf(), 0).unsqueeze(-1)).exp()


def _kept(weights: Tensor, dropout_p: float, seed: Tensor) -> Tensor | float:
    """Dropout's factors, which the backward pass draws again."""
    if dropout_p in (0, 1):
        return 1 - dropout_p
    generator = torch._C.Generator().manual_seed(int(seed))
    return torch.empty_like(weights).bernoulli_(1 - dropout_p, generator=generator) / (1 - dropout_p)


def _heads_inside(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """With the kernel's strides, which DTensor expects."""
    return tensor.to(dtype).transpose(1, 2).contiguous().transpose(1, 2)


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    scores = _scores(query, key, attn_bias, is_causal, query.size(-1) ** -0.5 if scale is None else scale)
    log_sums = scores.logsumexp(-1)
    weights, seed = _weights(scores, log_sums), torch.randint(2**62, ()) if dropout_p else torch.tensor(0)
    output = (weights * _kept(weights, dropout_p, seed)) @ _precise(value)
    padded = torch.constant_pad_nd(log_sums, (0, -query.size(2) % _PADDED_ROWS), math.inf)
    return _heads_inside(output, query.dtype), padded if compute_log_sumexp else padded[..., :0], seed, torch.tensor(0)


def _backward(
    grad: Tensor | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    output: Tensor,
    log_sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout_p: float,
    wanted: list[bool],
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    if grad is None:
        return None, None, None, None
    scale = query.size(-1) ** -0.5 if scale is None else scale
    weights = _weights(_scores(query, key, attn_bias, is_causal, scale), log_sums[..., : query.size(2)])
    grad, kept = _precise(grad), _kept(weights, dropout_p, seed)
    of_scores = weights * ((grad @ _precise(value).mT) * kept - (grad * output).sum(-1, keepdim=True))
    gradients = of_scores @ _precise(key) * scale, of_scores.mT @ _precise(query) * scale, (weights * kept).mT @ grad
    of_bias = of_scores.to(query.dtype) if attn_bias is not None and wanted[3] else None
    return *(_heads_inside(gradient, query.dtype) for gradient in gradients), of_bias


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_efficient_attention": _forward,
    "_scaled_dot_product_efficient_attention_backward": _backward,
}
