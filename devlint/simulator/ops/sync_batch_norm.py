"""The kernels of SyncBatchNorm, which only CUDA has. Each public function stands in for the operator of its name."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def _widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _all_but_channels(values: Tensor) -> list[int]:
    return [0, *range(2, values.dim())]


def _spread(per_channel: Tensor, like: Tensor) -> Tensor:
    return per_channel.reshape(-1, *[1] * (like.dim() - 2))


def batch_norm_stats(values: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(values), _all_but_channels(values), correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(
    values: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = counts.sum()
    shares = (counts / total).reshape(-1, 1)
    mean = (shares * means).sum(0)
    variance = (shares * (inverse_deviations.pow(-2) - eps + (means - mean).square())).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
    if running_variance is not None:
        running_variance.lerp_((variance * total / (total - 1)).to(running_variance.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(
    values: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse_deviation: Tensor, eps: float
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    result = (values - _spread(mean, values)) * _spread(scale, values)
    return (result if bias is None else result + _spread(bias, values)).to(values.dtype)


def batch_norm_backward_reduce(
    gradient: Tensor, values: Tensor, mean: Tensor, inverse_deviation: Tensor, weight: Tensor | None, *needed: bool
) -> Sequence[Tensor]:
    plain = _widened(gradient).sum(_all_but_channels(values))
    centred = (gradient * (values - _spread(mean, values))).sum(_all_but_channels(values))
    dtype = values.dtype if weight is None else weight.dtype
    return plain, centred, (centred * inverse_deviation).to(dtype), plain.to(dtype, copy=True)


def batch_norm_backward_elemt(
    gradient: Tensor,
    values: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    plain_sum: Tensor,
    centred_sum: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _spread(inverse_deviation.square() * centred_sum / total, values)
    residual = gradient - _spread(plain_sum / total, values) - (values - _spread(mean, values)) * slope
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    return (residual * _spread(scale, values)).to(values.dtype)
