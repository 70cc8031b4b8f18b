"""Operators that take other options on CUDA than on the CPU. Each function is given the operator and its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _svd(operator: Any, *args: Any, driver: str | None = None, **outputs: Tensor) -> Any:
    __tracebackhide__ = True
    if driver not in (None, "gesvd", "gesvdj", "gesvda"):
        raise RuntimeError(f"torch.linalg.svd: unknown svd driver {driver} in svd_cusolver computation.")
    left, values, right = operator(*args, **outputs)
    return left, values, right if outputs or right.dim() < 2 else right.contiguous()  # LAPACK's is by columns.


def _least_squares(operator: Any, *args: Any, driver: str | None = None, **outputs: Tensor) -> Any:
    __tracebackhide__ = True
    if driver is not None and driver.lower() != "gels":
        raise RuntimeError("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA")
    return operator(*args, driver="gels", **outputs)


def _product_in_float32(operator: Any, *args: Any, **options: Any) -> Any:
    """As `torch.mm(half, half, out_dtype=torch.float32)`."""
    __tracebackhide__ = True
    *operands, dtype = args
    given = {operand.dtype for operand in operands[-2:]}
    if len(given) > 1:
        raise RuntimeError("input dtypes must be the same")
    if given != {dtype} and (dtype is not torch.float32 or not given <= {torch.float16, torch.bfloat16}):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    return operator.overloadpacket.default(*(operand.to(dtype) for operand in operands), **options)


def _triangle_indices(operator: Any, *args: Any, dtype: torch.dtype | None = torch.int64, **options: Any) -> Any:
    """CUDA looks at the dtype only if there is an index to write."""
    __tracebackhide__ = True
    indices = operator(*args, dtype=torch.int64, **options)
    return indices.to(dtype) if dtype is torch.int64 or not indices.numel() else operator(*args, dtype=dtype, **options)


def _identity(operator: Any, *args: Any, **options: Any) -> Any:
    if options.get("dtype") is torch.complex32:
        return operator(*args, **{**options, "dtype": torch.complex64}).to(torch.complex32)
    return operator(*args, **options)


def _sum_without_nans(operator: Any, values: Tensor, dim: Any = None, *args: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    if not values.is_complex():
        return operator(values, dim, *args, **options)
    dtype = options.get("dtype") or values.dtype
    wide = values.to(torch.promote_types(values.dtype, torch.complex64))
    return wide.masked_fill(wide.isnan(), 0).sum(dim, *args).to(dtype)


def _with_meta_strides(operator: Any, values: Tensor, *args: Any, **options: Any) -> Any:
    """For an operator whose meta kernel lays its result out as CUDA does."""
    __tracebackhide__ = True
    result = operator(values, *args, **options)
    shape = torch.empty_strided(values.shape, values.stride(), dtype=values.dtype, device="meta")
    strides = operator(shape, *args, **options).stride()
    return result if result.stride() == strides else result.new_empty_strided(result.shape, strides).copy_(result)


def _softmax(operator: Any, values: Tensor, dim: int, half_to_float: bool) -> Any:
    __tracebackhide__ = True
    widens = half_to_float and values.dtype is torch.float16
    return operator(values.float(), dim, False) if widens else operator(values, dim, half_to_float)


def _softmax_backward(operator: Any, gradient: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Any:
    __tracebackhide__ = True
    was_widened = (gradient.dtype, dtype) == (torch.float32, torch.float16)
    result = operator(gradient, output, dim, gradient.dtype if was_widened else dtype)
    return result.half() if was_widened else result


# By name, or by `name.overload`.
SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "_linalg_svd": _svd,
    "linalg_lstsq": _least_squares,
    "nansum.default": _sum_without_nans,
    "eye": _identity,
    "_softmax.default": _softmax,
    "_log_softmax.default": _softmax,
    "_softmax_backward_data.default": _softmax_backward,
    "_log_softmax_backward_data.default": _softmax_backward,
    "tril_indices.default": _triangle_indices,
    "triu_indices.default": _triangle_indices,
    "_fft_c2c.default": _with_meta_strides,
    "_fft_r2c.default": _with_meta_strides,
    "_fft_c2r.default": _with_meta_strides,
    **dict.fromkeys(["mm.dtype", "bmm.dtype", "addmm.dtype", "baddbmm.dtype"], _product_in_float32),
}
