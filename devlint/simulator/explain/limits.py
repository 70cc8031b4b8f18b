"""Recognising errors that come from the lack of a real GPU. They are not the program's fault."""

from __future__ import annotations

import dis
import re

import torch

from devlint.live import raised
from devlint.simulator.core.tags import tag_of, tensors_in
from devlint.simulator.errors import CannotSimulate, cannot_simulate

_NEEDS_REAL_CUDA = re.compile(
    r"Found no NVIDIA driver|CUDA driver version is insufficient|without ATen_cuda library"
    r"|not linked with support for cuda|Cannot access accelerator device|with arguments from the 'CUDA' backend"
    r"|module 'torch\._C' has no attribute '_(cud|nccl_)|Tried to instantiate dummy base class"
    r"|lib(cuda|cudart|c10_cuda|torch_cuda|nvidia-ml)\.so\S*:? cannot"
)
# An error from a worker arrives as another exception, which quotes its traceback.
_QUOTED_LIMIT = re.compile(r"^[\w.]*CannotSimulate: (devlint cannot simulate .*)", re.MULTILINE)
GLOO_LACKS = re.compile("[Gg]loo does not support|Cannot use ReduceOp.* with Gloo|no support for")
WANTS_GPU_TENSOR = re.compile(r"must be (a |on (the )?)?(CUDA|GPU)|[Ee]xpected .*is_cuda|\bCUDA tensor|cpu tensor\?")


def limit_behind(error: BaseException) -> CannotSimulate | None:
    """The limit of the simulator that this error, raised under it, comes from. None if it has another cause."""
    if isinstance(error, CannotSimulate):
        return error
    first_line = str(error).partition("\n")[0]
    if _NEEDS_REAL_CUDA.search(first_line):
        return cannot_simulate(f"code that calls CUDA directly ({first_line[:150]})")
    if first_line.startswith("Hub kernels are disabled through"):
        return cannot_simulate("GPU kernels from the Hugging Face Hub")
    if WANTS_GPU_TENSOR.search(first_line) and _compiled_code_had_gpu_tensors(error):
        return cannot_simulate(
            f"a CUDA extension, which sees the CPU tensors behind the simulation ({first_line[:150]})"
        )
    return None


def limit_that_ended(error: BaseException) -> str | None:
    """The limit that is this error or its stated cause. One that the program had got past, with a fallback, is not."""
    for link in raised.chain(error):
        if isinstance(link, AssertionError):
            break
        if limit := limit_behind(link):
            return str(limit)
        if quoted := _QUOTED_LIMIT.search(str(link).rpartition("Traceback (most recent call last)")[2]):
            return quoted[1]
        if link.__cause__ is None and not isinstance(link, SystemExit):
            break
    return None


def _compiled_code_had_gpu_tensors(error: BaseException) -> bool:
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    if traceback is None:
        return False
    frame = traceback.tb_frame
    # Python code sees the simulated devices, so what it raises by itself stands.
    if dis.opname[frame.f_code.co_code[traceback.tb_lasti]] in ("RAISE_VARARGS", "RERAISE"):
        return False
    with torch._C.DisableTorchFunction():
        return any(tag_of(tensor).on_gpu for value in frame.f_locals.values() for tensor in tensors_in(value))
