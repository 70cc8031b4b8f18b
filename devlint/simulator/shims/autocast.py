"""`torch.autocast("cuda")`, with CUDA's lists of operators rather than the CPU's.

torch switches the AutocastCUDA dispatch key on and off by itself, but only real CUDA tensors carry it. So the key is
added for the whole thread, and its kernels are replaced by ones that go by the simulated device.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tags import SEQUENCES, tag_of, tensors_in
from devlint.simulator.ops import half_precision, shortcuts
from devlint.simulator.ops.call import Args, Kwargs

_KEY = torch._C.DispatchKey.AutocastCUDA
_KEYS = torch._C.DispatchKeySet(_KEY)

LOWER_PRECISION = """
    _convolution _convolution.deprecated conv_tbc conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot addbmm baddbmm
    bmm chain_matmul linalg_multi_dot lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention
"""
# On CUDA these come down to a cuDNN kernel that is on the list above.
RECURRENT = "lstm.input lstm.data gru.input gru.data rnn_tanh.input rnn_tanh.data rnn_relu.input rnn_relu.data"
# torch casts the product inside it, which the dispatch mode hides from autocast.
SPARSE_PRODUCT = "_sparse_addmm"
FLOAT32 = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow.Tensor_Scalar pow.Tensor_Tensor
    pow.Scalar softplus layer_norm native_layer_norm rms_norm group_norm frobenius_norm.dim nuclear_norm
    nuclear_norm.dim linalg_matrix_sqrth
    cosine_similarity poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss
    smooth_l1_loss huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss
    multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest1d
    upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d
    _upsample_bicubic2d_aa
"""
FLOAT32_UNLESS_TOLD = """
    prod prod.dim_int softmax.int log_softmax.int cumprod cumsum linalg_vector_norm linalg_matrix_norm
    linalg_matrix_norm.str_ord sum sum.dim_IntList norm.Scalar norm.ScalarOpt_dim norm.names_ScalarOpt_dim
"""
WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"
REFUSED = "binary_cross_entropy"

Policy = Callable[[Any, Args, Kwargs], Any]


def _is_eligible(tensor: Tensor, as_if_moved: bool = False) -> bool:
    has_eligible_dtype = tensor.is_floating_point() and tensor.dtype is not torch.float64
    return has_eligible_dtype and (tag_of(tensor).on_gpu or (as_if_moved and tensor.dim() > 0))


def _cast(args: Args, dtype: torch.dtype) -> Any:
    # A mismatch that is passed over must not come back as an error about dtypes.
    as_if_moved = bool(machines) and machines[-1].options.keep_going and any(tag_of(t).on_gpu for t in tensors_in(args))

    def cast(value: Any) -> Any:
        if isinstance(value, SEQUENCES):
            return [cast(item) for item in value]
        if not isinstance(value, Tensor) or value.dtype is dtype or not _is_eligible(value, as_if_moved):
            return value
        return _cast_weight(value, dtype) if _is_weight(value) else shortcuts.cast(value, dtype)

    # C++ casts the last argument first, which decides where each lies in memory.
    return cast(args[::-1])[::-1] if dtype in half_precision.HALVES else cast(args)


def _lower_precision(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    return operator(*_cast(args, torch.get_autocast_dtype("cuda")), **kwargs)


def _is_weight(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.requires_grad and tensor.is_leaf and not tensor._is_view()


def _cast_weight(weight: Tensor, dtype: torch.dtype) -> Any:
    """A weight is cast once, and the copy is kept until the outermost autocast block ends."""
    casts = thread.activity.weight_casts if torch.is_autocast_cache_enabled() else {}
    key = id(weight), dtype, torch.is_grad_enabled()
    if key not in casts:
        casts[key] = weight, shortcuts.cast(weight, dtype)
    return casts[key][1]


def _forget_casts(clear: Callable[[], None]) -> None:
    thread.activity.weight_casts.clear()
    clear()


def _recurrent(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    return _lower_precision(functools.partial(half_precision.run_whole, operator), args, kwargs)


def _layer(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    return _lower_precision(functools.partial(shortcuts.lowered_layer, operator), args, kwargs)


def _float32(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    return operator(*_cast(args, torch.float32), **kwargs)


def _float32_unless_told(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    is_told = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    if is_told or not _is_eligible(args[0]):
        return operator(*args, **kwargs)
    if operator._schema.arguments[-1].name == "dtype":  # A kernel that is told may widen as it reads, with no copy.
        return operator(*args, **{**kwargs, "dtype": torch.float32})
    return _float32(operator, args, kwargs)


def _widest(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    for tensor in filter(_is_eligible, tensors_in(args)):
        if tensor.dtype is torch.float32:
            return _float32(operator, args, kwargs)
        if tensor.dtype is not torch.get_autocast_dtype("cuda"):
            raise RuntimeError("Unexpected floating ScalarType in at::autocast::prioritize")
    return operator(*args, **kwargs)


def _refused(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    if any(tag_of(tensor).on_gpu for tensor in tensors_in(args)):
        raise RuntimeError(
            "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.\n"
            "Use torch.nn.functional.binary_cross_entropy_with_logits or torch.nn.BCEWithLogitsLoss, which are safe."
        )
    return operator(*args, **kwargs)


POLICIES: list[tuple[str, Policy]] = [
    (LOWER_PRECISION, _lower_precision),
    (SPARSE_PRODUCT, _lower_precision),
    (shortcuts.LAYERS, _layer),
    (FLOAT32, _float32),
    (FLOAT32_UNLESS_TOLD, _float32_unless_told),
    (WIDEST, _widest),
    (REFUSED, _refused),
    (RECURRENT, _recurrent),
]


def _kernel(policy: Policy, operator: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_KEYS), torch._C.DisableTorchFunction():
        return policy(operator, args, kwargs)


def install(patches: Patches) -> None:
    patches.wrap(torch, "clear_autocast_cache", _forget_casts)
    library = torch.library.Library("aten", "IMPL")
    patches.callback(library._destroy)
    registered = set(torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns once that a kernel is overridden.
        for names, policy in POLICIES:
            for name in names.split():
                # The lists differ a little between releases.
                if names in (RECURRENT, SPARSE_PRODUCT) or f"aten::{name}" in registered:
                    packet, _, overload = name.partition(".")
                    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
                    library.impl(name, functools.partial(_kernel, policy, operator), "AutocastCUDA")


def set_in_this_thread(included: bool) -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, included)
