"""`torch.backends.cuda`'s answers on which attention kernels take an input. torch's own would see CPU tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.cuda_kernels.attention import fused_kernels, laid_out
from devlint.simulator.ops.moves import device_of

_QUESTIONS = {
    "_can_use_flash_attention": SDPBackend.FLASH_ATTENTION,
    "_can_use_mem_efficient_attention": SDPBackend.EFFICIENT_ATTENTION,
    "_can_use_cudnn_attention": SDPBackend.CUDNN_ATTENTION,
}


def install(patches: Patches) -> None:
    patches.set(torch._C, "_is_flash_attention_available", lambda: True)
    for name, kernel in _QUESTIONS.items():
        patches.set(torch._C, name, functools.partial(_can_use, kernel))
    patches.on_import("torch.nn.attention.bias", functools.partial(_patch_bias, patches))


def _can_use(kernel: SDPBackend, params: Any, debug: bool = False) -> bool:
    query, key, value = operands = params.query, params.key, params.value
    if not machines or any(device_of(each).type != "cuda" or each.is_nested or each.dim() != 4 for each in operands):
        return False
    heads_match = query.size(1) == key.size(1) == value.size(1) or params.enable_gqa
    if not (heads_match and query.dtype == key.dtype == value.dtype):
        return False
    return kernel in fused_kernels(query, key, value, params.attn_mask, params.is_causal, query.dtype)


def _patch_bias(patches: Patches, bias: ModuleType) -> None:
    """Told that a fused kernel fits, a lower-right causal bias calls it directly, and the CPU has none."""
    dispatch = bias.CausalBias._dispatch
    patches.set(bias.CausalBias, "_dispatch", staticmethod(functools.partial(_attend_with_bias, bias, dispatch)))


def _attend_with_bias(bias: ModuleType, dispatch: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    call = inspect.signature(dispatch).bind(*args, **kwargs)
    call.apply_defaults()
    query, key, value, mask, dropout_p, is_causal, scale, enable_gqa = call.args
    if not is_causal and mask.variant == bias.CausalVariant.LOWER_RIGHT and mask.seq_len_q != mask.seq_len_kv:
        params = bias.SDPAParams(query, key, value, None, dropout_p, False, enable_gqa)
        is_flash = bias.can_use_flash_attention(params)
        if is_flash or bias.can_use_efficient_attention(params):
            with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
                result = torch.nn.functional.scaled_dot_product_attention(
                    query, key, value, mask._materialize(query.device), dropout_p, scale=scale, enable_gqa=enable_gqa
                )
            return laid_out(result, query, SDPBackend.FLASH_ATTENTION) if is_flash else result
    return dispatch(*args, **kwargs)
