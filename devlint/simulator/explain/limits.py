"""Recognising errors that come from the lack of a real GPU. They are not the program's fault."""

from __future__ import annotations

import dis
import re
from traceback import walk_tb

import torch

from devlint.live.frames import author
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import tag_of, tensors_in
from devlint.simulator.errors import CannotSimulate, cannot_simulate

_NEEDS_REAL_CUDA = re.compile(
    r"Found no NVIDIA driver|CUDA driver version is insufficient|without ATen_cuda library"
    r"|not linked with support for cuda|Cannot access accelerator device|with arguments from the 'CUDA' backend"
    r"|module 'torch\._C' has no attribute '_cud|Tried to instantiate dummy base class"
    r"|lib(cuda|cudart|c10_cuda|torch_cuda|nvidia-ml)\.so\S*:? cannot"
)
_ZERO = re.compile(r"(?<![\w.:\[])0(\.0+)?(?![\w.\]])")
WANTS_GPU_TENSOR = re.compile(r"must be (a |on (the )?)?(CUDA|GPU)|[Ee]xpected .*is_cuda|\bCUDA tensor|cpu tensor\?")


def limit_behind(error: BaseException) -> CannotSimulate | None:
    """The limit of the simulator that this error, raised under it, comes from. None if it has another cause."""
    if isinstance(error, CannotSimulate):
        return error
    first_line = str(error).partition("\n")[0]
    if _NEEDS_REAL_CUDA.search(first_line):
        return cannot_simulate(f"code that calls CUDA directly ({first_line[:150]})")
    if WANTS_GPU_TENSOR.search(first_line) and _compiled_code_had_gpu_tensors(error):
        return cannot_simulate(
            f"a CUDA extension, which sees the CPU tensors behind the simulation ({first_line[:150]})"
        )
    if re.fullmatch("Unsupported dtype (Complex)?Half", first_line) and _compiled_code_had_gpu_tensors(error):
        return cannot_simulate("Fourier transforms in half precision, which only CUDA has")
    if _tripped_over_unused_memory(error, first_line):
        return cannot_simulate("the use of GPU memory", "Every count of it is zero, which this code does not expect.")
    return None


def _tripped_over_unused_memory(error: BaseException, first_line: str) -> bool:
    """Whether a function read the memory counts, and then divided by zero or failed an assertion about a zero."""
    if not (isinstance(error, ZeroDivisionError) or (isinstance(error, AssertionError) and _ZERO.search(first_line))):
        return False
    stack = [frame.f_code for frame, _ in walk_tb(error.__traceback__)]
    failing = next((code for code in reversed(stack) if author(code.co_filename) == "user"), None)
    return any(failing in machine.memory_readers for machine in machines)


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
