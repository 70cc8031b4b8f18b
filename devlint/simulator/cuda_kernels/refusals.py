"""What CUDA's kernels refuse although every operand is in the right place, and the CPU's accept."""

from __future__ import annotations

import builtins
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import tensors_in
from devlint.simulator.cuda_kernels import probed
from devlint.simulator.cuda_kernels.dtypes import SPELLINGS, working_dtype

Refusal = Callable[[tuple[Any, ...], dict[str, Any]], None]

# A later release may have gained a kernel.
_TABLE_HOLDS = torch.__version__ < ".".join([*probed.RELEASE.split(".")[:2], "99"])

# Left out: bilinear and trilinear interpolation, replicated padding, 3-D max pooling and roi_align. In deterministic
# mode their Python functions take another way for a GPU tensor.
_NEVER_DETERMINISTIC = """
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward adaptive_max_pool2d_backward avg_pool3d_backward
    fractional_max_pool2d_backward fractional_max_pool3d_backward reflection_pad1d_backward reflection_pad3d_backward
    upsample_linear1d_backward upsample_bicubic2d_backward _upsample_bilinear2d_aa_backward
    _upsample_bicubic2d_aa_backward grid_sampler_2d_backward grid_sampler_3d_backward _ctc_loss_backward index_reduce
    put torchvision::_deform_conv2d_backward torchvision::_roi_pool_backward torchvision::_ps_roi_align_backward
    torchvision::_ps_roi_pool_backward
"""
_MAX_MODE = 2  # Of an embedding bag.
# Each is asked about the positional arguments, from which torch drops trailing defaults.
_NOT_DETERMINISTIC: dict[str, Callable[[tuple[Any, ...]], bool]] = {
    **dict.fromkeys(_NEVER_DETERMINISTIC.split(), lambda args: True),
    "median": lambda args: len(args) > 1,
    "nanmedian": lambda args: len(args) > 1,
    "histc": lambda args: args[0].is_floating_point(),
    "bincount": lambda args: len(args) > 1 and args[1] is not None,
    "scatter_reduce": lambda args: args[4] == "prod",
    "nll_loss2d_forward": lambda args: args[3] != 0,  # Unless there is no reduction.
    "_embedding_bag_backward": lambda args: args[8] == _MAX_MODE,
}


def of(name: str) -> list[Refusal]:
    found: list[Refusal] = []
    if name in _NOT_DETERMINISTIC:
        found.append(functools.partial(_nondeterminism, name))
    if name in probed.LACKS and _TABLE_HOLDS:
        lacking = {
            getattr(torch, each): words for words, dtypes in probed.LACKS[name].items() for each in dtypes.split()
        }
        found.append(functools.partial(_missing_dtype, lacking, "::" in name))
    if name in ("native_layer_norm", "native_group_norm", "multi_margin_loss"):
        found.append(_mixed_precision)
    if name == "scatter_reduce":
        found.append(_only_sums)
    if name in ("_scaled_mm", "_scaled_mm_v2"):
        found.append(functools.partial(_no_float8, RuntimeError if name == "_scaled_mm" else NotImplementedError))
    return found


def _nondeterminism(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    __tracebackhide__ = True
    if not torch.are_deterministic_algorithms_enabled() or not _NOT_DETERMINISTIC[name](args):
        return
    kernel = f"{name.rpartition(':')[2].lstrip('_')}_cuda"
    words = f"{kernel} does not have a deterministic implementation, but you set 'torch.use_deterministic_algorithms"
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(
            f"{words}(True)'. You can turn off determinism just for this operation, or you can use the "
            "'warn_only=True' option, if that's acceptable for your application."
        )
    warnings.warn(f"{words}(True, warn_only=True)'.", stacklevel=1)


def _missing_dtype(
    lacking: dict[torch.dtype, str], is_custom: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    __tracebackhide__ = True
    if getattr(args[0], "dtype", None) in lacking and (dtype := working_dtype(args, kwargs)):
        # A library's compiled autocast kernel would have cast a real GPU's tensors.
        if is_custom and _is_inside_autocast():
            return
        kind, _, words = lacking[dtype].partition(": ")
        raise getattr(builtins, kind)(words.replace("{}", SPELLINGS[dtype]))


def _is_inside_autocast() -> bool:
    """`is_autocast_enabled()` says no from within an autocast kernel."""
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting() > 0


def _mixed_precision(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The CPU takes float32 weights with a half-precision input."""
    __tracebackhide__ = True
    first, *others = tensors_in(args)
    is_half = first.dtype in (torch.float16, torch.bfloat16)
    if is_half and first.numel() and any(other.dtype is torch.float32 for other in others):
        raise RuntimeError(f"expected scalar type {SPELLINGS[first.dtype]} but found Float")


def _only_sums(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The table cannot hold this, since each reduction has a kernel of its own."""
    __tracebackhide__ = True
    dtype = working_dtype(args, kwargs)
    if dtype is not None and (dtype.is_complex or dtype is torch.bool) and args[4] != "sum":
        raise NotImplementedError(f"\"cuda_scatter_gather_base_kernel_func\" not implemented for '{SPELLINGS[dtype]}'")


def _no_float8(kind: type[Exception], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    __tracebackhide__ = True
    model = machines[-1].options.model
    if (model.major, model.minor) < (8, 9):
        raise kind("torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9")
