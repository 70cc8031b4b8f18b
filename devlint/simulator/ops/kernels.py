"""Operators that CUDA has a kernel for, and the CPU has not."""

from __future__ import annotations

import re
from typing import Any

from devlint.simulator.core.machine import follow_every_backward
from devlint.simulator.cuda_kernels import widening
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.explain.limits import GLOO_LACKS, WANTS_GPU_TENSOR
from devlint.simulator.ops import fused_attention, sync_batch_norm
from devlint.simulator.ops.call import Args, Kwargs
from devlint.simulator.ops.operators import describe

_LACKS_THAT_TOO = re.compile("not implemented for|does not support|Unsupported input type")
_ONLY_CUDA_CAN = re.compile(r"(not supported|not implemented|unsupported) (on|for) CPU")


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
    if operator.namespace == "image" and operator.name.endswith("_cuda"):
        raise cannot_simulate("nvJPEG", "Decode and encode on the CPU, and move the image.") from error
    if operator.namespace == "aten" and _ONLY_CUDA_CAN.search(str(error)):
        raise cannot_simulate(f"this use of {operator.overload.name()}, which its CPU kernel lacks") from error
    narrow = widening.only_cuda_has(operator.kernel_name, error, args)
    if narrow is None:
        raise error
    if widening.can_widen(narrow):
        try:
            return widening.run(operator.overload, narrow, args, kwargs)
        except RuntimeError as second:
            if not _LACKS_THAT_TOO.search(str(second)):
                raise second from None
        if narrow.is_floating_point:
            raise error  # It has no float32 kernel either, so it is for other kinds of number.
    raise cannot_simulate(f"{operator.overload.name()} in {narrow}, which has no CPU kernel") from None


def refuse_if_out_of_memory(error: RuntimeError) -> None:
    __tracebackhide__ = True
    if "DefaultCPUAllocator" in str(error):
        advice = "This tensor does not fit in the host's memory: use a smaller size."
        raise cannot_simulate("memory limits", advice) from error
