"""Products and convolutions in half precision, computed in float32 and then rounded, as a GPU's tensor cores do.

Most CPUs have no half-precision arithmetic, and their own kernels for it take up to a hundred times as long.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from devlint.live.patching import Patches
from devlint.simulator.core.tags import tag_of, tensors_in
from devlint.simulator.ops.call import Args, Function, Kwargs

HALVES = (torch.float16, torch.bfloat16)

_aten = torch.ops.aten
_ATTENTION = _aten._scaled_dot_product_flash_attention_for_cpu.default
_ATTENTION_BACKWARD = _aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_PRODUCTS = "mm addmm bmm baddbmm addbmm convolution _convolution convolution_backward"
SLOW = frozenset([_ATTENTION, _ATTENTION_BACKWARD, *(getattr(_aten, name).default for name in _PRODUCTS.split())])
# A dispatch key that torch leaves unused. Unlike a mode, it costs nothing for the operators that have no kernel there.
_KEY_NAME = "TESTING_ONLY_GenericMode"
_KEY = torch._C._dispatch_key_parse(_KEY_NAME)
_KEYS = torch._C.DispatchKeySet(_KEY)


def install(patches: Patches) -> None:
    library, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    patches.callback(library._destroy)
    patches.callback(everything._destroy)
    everything.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for operator in SLOW:
        library.impl(operator, functools.partial(_kernel, operator), _KEY_NAME)


def without_the_mode() -> Any:
    """A context in which the slow operators are widened although the dispatch mode is off."""
    return torch._C._IncludeDispatchKeyGuard(_KEY)


def _kernel(operator: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_KEYS), torch._C.DisableTorchFunction():
        return run(operator, args, kwargs) if args[0].dtype in HALVES else operator._op(*args, **kwargs)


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
    return value.float() if isinstance(value, Tensor) and value.dtype in HALVES else value


def run_recurrent(layer: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A whole RNN, which the CPU has a fused kernel for only in float32. The casts are part of the graph."""
    __tracebackhide__ = True
    half = args[0].dtype
    floats = {tensor.dtype for tensor in tensors_in(args) if tensor.is_floating_point()}
    if half not in HALVES or floats != {half} or not tag_of(args[0]).on_gpu:
        return layer(*args, **kwargs)
    return tuple(result.to(half) for result in layer(*tree_map(_widened, args), **kwargs))
