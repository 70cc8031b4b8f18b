"""Operators that CUDA has a kernel for, and the CPU has not."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from devlint.simulator.core.machine import follow_every_backward
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.explain.limits import GLOO_LACKS, WANTS_GPU_TENSOR
from devlint.simulator.ops import fused_attention, sync_batch_norm
from devlint.simulator.ops.call import Args, Kwargs
from devlint.simulator.ops.operators import describe

_NO_HALF_KERNEL = re.compile(r"not implemented for '(Half|BFloat16)'")
_ONLY_CUDA_CAN = re.compile(r"(not supported|not implemented|unsupported) (on|for) CPU")
# CUDA has no half-precision kernels for these either.
_FULL_PRECISION_ONLY = re.compile(r"linalg|cholesky|^lu_|geqrf|ormqr|triangular_solve|cdist|pdist|ctc_loss|histc")


def retry(error: RuntimeError, overload: object, args: Args, kwargs: Kwargs) -> Any:
    """The result that a GPU would give for an operator that has failed on the CPU. Raises if it would fail too."""
    __tracebackhide__ = True
    operator = describe(overload)
    if operator is None:
        raise error
    follow_every_backward()  # Its backward is likely to lack a kernel too.
    if "with arguments from the 'CPU' backend" in str(error):
        kernel = getattr(sync_batch_norm, operator.overload_name, fused_attention.KERNELS.get(operator.overload_name))
        if operator.namespace == "aten" and kernel:
            return kernel(*args, **kwargs)
        # A CPU build of torch does not list the CUDA kernels of its own operators.
        if operator.namespace == "aten" or operator.has_kernel("CUDA"):
            raise cannot_simulate(f"{operator.overload.name()}, which has no kernel for the CPU") from None
    if operator.namespace != "aten" and WANTS_GPU_TENSOR.search(str(error)):
        raise cannot_simulate(f"{operator.overload.name()}, which needs real CUDA tensors") from error
    if operator.namespace in ("_c10d_functional", "_dtensor") and GLOO_LACKS.search(str(error)):
        raise cannot_simulate(f"{operator.overload.name()}, which the installed Gloo lacks") from error
    refuse_if_out_of_memory(error)
    if operator.namespace == "aten" and _ONLY_CUDA_CAN.search(str(error)):
        raise cannot_simulate(f"this use of {operator.overload.name()}, which its CPU kernel lacks") from error
    missing = _NO_HALF_KERNEL.search(str(error))
    if missing is None or _FULL_PRECISION_ONLY.search(operator.name):
        raise error
    half = torch.float16 if missing[1] == "Half" else torch.bfloat16
    if operator.overload._schema.is_mutable or kwargs.get("dtype") is half:
        raise cannot_simulate(f"{operator.overload.name()} in {half}, which has no CPU kernel") from None
    args, kwargs = tree_map_only(torch.Tensor, lambda t: t.float() if t.dtype is half else t, (args, kwargs))
    result = operator.overload(*args, **kwargs)
    return tree_map_only(torch.Tensor, lambda t: t.to(half) if t.dtype is torch.float32 else t, result)


def refuse_if_out_of_memory(error: RuntimeError) -> None:
    __tracebackhide__ = True
    if "DefaultCPUAllocator" in str(error):
        advice = "This tensor does not fit in the host's memory: use a smaller size."
        raise cannot_simulate("memory limits", advice) from error
