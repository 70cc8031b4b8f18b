"""A call of one of ProcessGroup's collective methods, in one form for all of them."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import Tensor

from devlint.simulator.core.tags import tensors_in

# Each kind of collective, with the methods that start it in one release of torch or another.
_METHODS = {
    "all_reduce": "allreduce",
    "all_reduce_coalesced": "allreduce_coalesced",
    "reduce": "reduce",
    "broadcast": "broadcast",
    "send": "send",
    "recv": "recv",
    "recv_anysource": "recv_anysource",
    "all_gather": "allgather",
    "all_gather_coalesced": "allgather_coalesced",
    "all_gather_into_tensor": "_allgather_base all_gather_single",
    "all_gather_into_tensor_coalesced": "allgather_into_tensor_coalesced all_gather_single_coalesced",
    "gather": "gather",
    "gather_into_tensor": "gather_single gather_into_tensor",
    "scatter": "scatter",
    "reduce_scatter": "reduce_scatter",
    "reduce_scatter_tensor": "_reduce_scatter_base reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced",
    "all_to_all": "alltoall",
    "all_to_all_single": "alltoall_base all_to_all_single",
}
KINDS = {method: kind for kind, methods in _METHODS.items() for method in methods.split()}
# c10d's operators, which C++ code calls too.
OPERATORS = {f"{method}_": kind for method, kind in KINDS.items()}
OPERATORS |= {"send": "send", "barrier": "barrier", "recv_any_source_": "recv_anysource"}
POINT_TO_POINT = ("send", "recv")
_IN_PLACE = ("all_reduce", "all_reduce_coalesced", "reduce", "broadcast", "recv_anysource", *POINT_TO_POINT)


class Collective(NamedTuple):
    kind: str
    outputs: list[Tensor]
    inputs: list[Tensor]  # The same list, if it works in place.
    rank: int
    size: int
    root: int  # Or the peer.
    reduction: Any  # A ReduceOp, or None.
    splits: tuple[Any, ...]  # all_to_all_single's rows for each rank: of the output, and of the input.


def read(kind: str, group: Any, args: tuple[Any, ...]) -> Collective | None:
    """None for the short forms that name a root or a reduction, which torch.distributed's functions do not use."""
    if len(args) < 2:
        return None
    if kind in POINT_TO_POINT:
        root = args[1]
    elif kind.startswith(("all_gather", "all_to_all", "recv")) or type(args[-1]).__name__.endswith("Options"):
        root = getattr(args[-1], "rootRank", 0)
    else:
        return None
    outputs = list(tensors_in(args[0]))
    inputs = outputs if kind in _IN_PLACE else list(tensors_in(args[1]))
    reduction = getattr(args[-1], "reduceOp", None)
    return Collective(kind, outputs, inputs, group.rank(), group.size(), root, reduction, args[2:4])


def read_operator(name: str, group: Any, given: dict[str, Any]) -> Collective:
    """From the arguments of one of c10d's operators, by name. The reduction is hidden in C++."""
    kind = OPERATORS[name]
    first, second, *_ = given.values()
    outputs = [] if kind == "barrier" else list(tensors_in(first))
    inputs = outputs if kind in (*_IN_PLACE, "barrier") else list(tensors_in(second))
    root = next((given[each] for each in ("root_rank", "dst", "src") if each in given), 0)
    splits = given.get("output_split_sizes"), given.get("input_split_sizes")
    return Collective(kind, outputs, inputs, group.rank(), group.size(), root, None, splits)


def bytes_by_rank(call: Collective) -> list[list[int]]:
    """Of an all-to-all: what it receives, and what it sends."""
    if call.kind == "all_to_all":
        return [[tensor.numel() * tensor.itemsize for tensor in side] for side in (call.outputs, call.inputs)]
    return [
        [count * tensor.shape[1:].numel() * tensor.itemsize for count in rows or [len(tensor) // call.size] * call.size]
        for tensor, rows in zip(call.outputs + call.inputs, call.splits, strict=True)
    ]
