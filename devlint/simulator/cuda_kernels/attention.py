"""Which of its attention kernels CUDA chooses. A limit that differs between releases is taken at its most lenient."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from devlint.simulator.core.machine import machines

_HALVES = (torch.float16, torch.bfloat16)
_FLASH_WIDTHS = 8
_FUSES_UNBATCHED = torch.__version__ >= "2.14"


def fused_kernels(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, dtype: torch.dtype
) -> list[SDPBackend]:
    """Those that are enabled and take these operands in this dtype, the preferred one first."""
    operands = (query, key, value)
    is_dense = all(each.numel() and (each.stride()[-1:] == (1,) or each.shape[-1:] == (1,)) for each in operands)
    has_batches = {each.dim() for each in operands} in ({3}, {4}) and len({each.shape[:-3] for each in operands}) == 1
    if not (is_dense and has_batches):
        return []
    kernels = []
    widths = {each.size(-1) for each in operands}
    is_half = dtype in _HALVES
    is_old = machines[-1].options.model.major < 8
    fits_flash = is_half and not is_old and mask is None and len(widths) == 1 and max(widths) <= 256
    if torch._C._get_flash_sdp_enabled() and fits_flash and (not is_causal or query.size(-2) == key.size(-2)):
        kernels.append(SDPBackend.FLASH_ATTENTION)
    is_aligned = all(width % (8 if is_half else 4) == 0 for width in widths)
    fits_efficient = is_aligned and (is_half or dtype is torch.float32) and (mask is None or mask.stride()[-1:] == (1,))
    # Some releases give grouped heads to the plain kernel, if it is enabled. So do GPUs before Ampere with these.
    is_grouped = query.size(-3) != key.size(-3) and not _FUSES_UNBATCHED
    leaves_it = (is_grouped or (is_old and dtype is torch.bfloat16)) and torch._C._get_math_sdp_enabled()
    if torch._C._get_mem_efficient_sdp_enabled() and fits_efficient and not leaves_it:
        kernels.append(SDPBackend.EFFICIENT_ATTENTION)
    if torch._C._get_cudnn_sdp_enabled() and is_half and is_aligned and max(widths) <= 256:
        kernels.append(SDPBackend.CUDNN_ATTENTION)
    return kernels


def backend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool) -> SDPBackend:
    """`ERROR` if none of those that are enabled takes these operands."""
    dtype = query.dtype
    if torch.is_autocast_enabled("cuda") and dtype is not torch.float64:
        dtype = torch.get_autocast_dtype("cuda")
    best = next(iter(fused_kernels(query, key, value, mask, is_causal, dtype)), SDPBackend.ERROR)
    if best in (SDPBackend.CUDNN_ATTENTION, SDPBackend.ERROR) and torch._C._get_math_sdp_enabled():
        return SDPBackend.MATH
    return best


def broadcasts_over_keys(mask: Tensor | None, key: Tensor) -> bool:
    """torch chooses the efficient kernel for such a mask, and that kernel then refuses it."""
    return mask is not None and mask.shape[-1:] == (1,) and key.size(-2) > 1


def laid_out(result: Tensor, query: Tensor, chosen: SDPBackend) -> Tensor:
    """The result with the strides that this kernel gives it, which decide whether `view()` takes it."""
    if chosen == SDPBackend.MATH or (result.dim() == 3 and not _FUSES_UNBATCHED):
        return result.contiguous()
    width = result.size(-1)
    if chosen == SDPBackend.FLASH_ATTENTION and width % _FLASH_WIDTHS:  # It is a slice of a padded result.
        return torch.constant_pad_nd(result, (0, -width % _FLASH_WIDTHS)).contiguous()[..., :width]
    follows_query = chosen != SDPBackend.EFFICIENT_ATTENTION
    if follows_query and query.stride(-3) >= query.stride(-2):
        return result.contiguous()
    return result.transpose(-3, -2).contiguous().transpose(-3, -2)
