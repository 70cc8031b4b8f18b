"""The checks that ProcessGroupNCCL makes of a collective, with its errors. Call with torch functions disabled."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from devlint.simulator.core.tags import tag_of
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.shims.nccl.calls import POINT_TO_POINT, Collective

NO_BACKEND = "No backend type associated with device type cpu"
MAKE_ON_GPU = "make it on this rank's GPU, or use a group that has Gloo as well"

_BOTH_CONTIGUOUS = ("all_gather_into_tensor", "gather_into_tensor", "all_to_all", "all_to_all_single")
_INPUT_CONTIGUOUS = ("all_reduce", "reduce", "broadcast", "all_gather", "gather", *_BOTH_CONTIGUOUS)
_OUTPUT_CONTIGUOUS = ("reduce_scatter", *_BOTH_CONTIGUOUS)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_LACKED = {torch.int16: "Short", torch.uint16: "UInt16", torch.uint32: "UInt32", torch.uint64: "UInt64"}
_COMPLEX = {torch.complex64: "ComplexFloat", torch.complex128: "ComplexDouble"}
_PREMULTIPLIED = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def refuse_cpu(tensors: Sequence[Tensor], message: str, advice: str, error: Exception | None = None) -> None:
    __tracebackhide__ = True
    stray = next((t for t in tensors if not tag_of(t).on_gpu and not tag_of(t).doubt and not t.is_meta), None)
    if stray is not None:
        failure = Failure(message, {"the tensor": stray}, "DVL018", f"NCCL takes only GPU tensors: {advice}")
        fail(error or RuntimeError(NO_BACKEND), failure)


def check_devices(call: Collective) -> None:
    """Beside a GPU tensor, a CPU tensor gets as far as NCCL. In all_gather's list it then faults in the kernel."""
    __tracebackhide__ = True
    tensors = call.outputs + call.inputs
    on_gpu = [tensor for tensor in tensors if tag_of(tensor).on_gpu and not tag_of(tensor).doubt]
    error: Exception | None = None
    if on_gpu and call.kind in _BOTH_CONTIGUOUS:
        error = ValueError("Tensors must be CUDA and dense")
    elif on_gpu and call.kind in ("gather", "scatter"):
        error = ValueError(f"ProcessGroupNCCL::{call.kind}: invalid tensor type (expected all to be on cuda)")
    refuse_cpu(tensors, f"an NCCL group's {call.kind}() is given a CPU tensor", MAKE_ON_GPU, error)
    stray = next((tensor for tensor in on_gpu if tag_of(tensor).device is not tag_of(on_gpu[0]).device), None)
    if stray is not None and call.kind == "all_to_all":
        suspects = {"the first tensor": on_gpu[0], "another tensor": stray}
        fail(RuntimeError("Tensors must be on the same device"), Failure("", suspects, operation=call.kind))


def check(call: Collective) -> None:
    __tracebackhide__ = True
    if call.kind in ("all_gather_coalesced", "recv_anysource"):
        name = "recvAnysource" if call.kind == "recv_anysource" else "allgather_coalesced"
        raise NotImplementedError(f"ProcessGroupNCCL does not support {name}")
    _check_layouts(call)
    _check_sizes(call)
    check_dtypes(call.kind, call.inputs or call.outputs, None if call.reduction is None else call.reduction.op.name)


def sparse_error(kind: str) -> Exception:
    error = RuntimeError if kind == "all_reduce" else NotImplementedError
    return error(f"NCCL does not support {kind} with sparse tensors. Please use dense tensors instead.")


def _is_contiguous(tensor: Tensor) -> bool:
    memory_format = _CHANNELS_LAST.get(tensor.dim(), torch.contiguous_format)
    return tensor.is_contiguous() or tensor.is_contiguous(memory_format=memory_format)


def _check_layouts(call: Collective) -> None:
    __tracebackhide__ = True
    if any(tensor.layout is not torch.strided for tensor in call.outputs + call.inputs):
        raise sparse_error(call.kind)
    strict = call.inputs * (call.kind in _INPUT_CONTIGUOUS) + call.outputs * (call.kind in _OUTPUT_CONTIGUOUS)
    if not all(map(_is_contiguous, strict)):
        raise ValueError("Tensors must be contiguous")
    if call.kind in ("all_reduce_coalesced", *POINT_TO_POINT) and not all(map(_is_dense, call.inputs)):
        raise ValueError(f"Tensors {'for P2P ' * (call.kind in POINT_TO_POINT)}must be non-overlapping and dense")
    is_copied_into = call.kind == "all_gather" or (call.kind in ("gather", "scatter") and call.rank == call.root)
    if is_copied_into and torch.is_grad_enabled() and any(t.is_leaf and t.requires_grad for t in call.outputs):
        raise RuntimeError("a leaf Variable that requires grad is being used in an in-place operation.")


def _is_dense(tensor: Tensor) -> bool:
    """Whether some order of its dimensions makes it contiguous."""
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).is_contiguous()


def _check_sizes(call: Collective) -> None:
    __tracebackhide__ = True
    kind, outputs, inputs = call.kind.removesuffix("_coalesced"), call.outputs, call.inputs
    if kind == "all_gather_into_tensor" or (kind == "gather_into_tensor" and call.rank == call.root):
        if any(whole.dtype != part.dtype for whole, part in zip(outputs, inputs, strict=True)):
            raise TypeError("output tensor must have the same type as input tensor")
        if any(whole.numel() != part.numel() * call.size for whole, part in zip(outputs, inputs, strict=True)):
            raise ValueError("output tensor size must be equal to world_size times input tensor size")
    elif kind == "reduce_scatter_tensor":
        if any(whole.dtype != part.dtype for whole, part in zip(inputs, outputs, strict=True)):
            raise TypeError("input tensor must be the same type as the output tensor.")
        if any(whole.numel() != part.numel() * call.size for whole, part in zip(inputs, outputs, strict=True)):
            raise ValueError("input tensor must be the same size as output size times world size")
    elif kind in ("all_gather", "reduce_scatter", "all_to_all"):
        # NCCL checks little of this, and reads or writes the wrong memory.
        parts, own = (inputs, outputs) if kind == "reduce_scatter" else (outputs, inputs)
        if len(parts) < call.size or (kind == "all_to_all" and len(own) != len(parts)):
            raise ValueError(f"{kind} needs a tensor for each of the {call.size} ranks")
        if parts[call.rank].numel() != own[call.rank if kind == "all_to_all" else 0].numel():
            raise ValueError(f"Tensor input and output of {kind} must have the same number of elements")
    elif kind in ("gather", "scatter") and call.rank == call.root:
        _check_list(call, *((outputs, inputs[0]) if kind == "gather" else (inputs, outputs[0])))
    elif kind == "all_to_all_single":
        for tensor, rows in zip(outputs + inputs, call.splits, strict=True):
            if not rows and tensor.size(0) % call.size:
                raise RuntimeError("Tensor's dim 0 does not divide equally across group size")
            if rows and len(rows) != call.size:
                raise RuntimeError("Number of tensor splits not equal to group size")
            if rows and sum(rows) != tensor.size(0):
                raise RuntimeError("Split sizes doesn't match total dim 0 size")


def _check_list(call: Collective, parts: list[Tensor], own: Tensor) -> None:
    __tracebackhide__ = True
    prefix = f"ProcessGroupNCCL::{call.kind}:"
    if len(parts) != call.size:
        side = "output" if call.kind == "gather" else "input"
        raise ValueError(f"{prefix} Incorrect {side} list size {len(parts)}. It should be {call.size}.")
    for index, part in enumerate(parts):
        if part.dtype != own.dtype:
            raise ValueError(f"{prefix} invalid tensor type at index {index} (expected {own.dtype}, got {part.dtype})")
        if part.shape != own.shape:
            sizes = f"expected {tuple(own.shape)}, got {tuple(part.shape)}"
            raise ValueError(f"{prefix} invalid tensor size at index {index} ({sizes})")


def check_dtypes(kind: str, tensors: Sequence[Tensor], reduction: str | None = None) -> None:
    __tracebackhide__ = True
    lacked = _LACKED | _COMPLEX if kind.startswith(("reduce_scatter", "gather")) else _LACKED
    for dtype in {tensor.dtype for tensor in tensors}:
        if dtype in lacked and kind.startswith(("gather", "scatter", "all_to_all")):
            raise RuntimeError(f"Unconvertible NCCL type {lacked[dtype]}")
        if dtype in lacked:
            raise TypeError(f"Input tensor data type is not supported for NCCL process group: {lacked[dtype]}")
        if dtype.is_complex and reduction not in (None, "SUM", "AVG", "PREMUL_SUM"):
            raise RuntimeError(f"{kind} does not support {reduction} on complex tensors")
        if reduction and "fnuz" in str(dtype):
            raise RuntimeError("Unsupported Float8 type for NCCL reduction")
        if reduction in ("BAND", "BOR", "BXOR"):
            raise ValueError(f"Cannot use ReduceOp.{reduction} with NCCL")
        if reduction == "AVG" and dtype is torch.bool:
            raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
        if reduction == "PREMUL_SUM" and dtype.to_real() not in _PREMULTIPLIED:
            raise TypeError("PreMulSum Data type must be half, float, bfloat16 or double")
