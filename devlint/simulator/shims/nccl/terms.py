"""What the other ranks must match in a collective, and how to say it. Call with torch functions disabled."""

from __future__ import annotations

from torch import Tensor

from devlint.live.hangs.log import Call, Group, Route, Terms
from devlint.simulator.shims.nccl.calls import POINT_TO_POINT, Collective, bytes_by_rank

_MOST_SHOWN = 4
# These are one call to NCCL, whether the parts come as a list or as one tensor.
_JOINED = {
    "all_gather_into_tensor": "all_gather",
    "gather_into_tensor": "gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all_single": "all_to_all",
}


def describe(call: Collective, group: Group, is_nccl: bool, tag: int) -> Call:
    """With no serial and no lines yet."""
    kind, rank = _JOINED.get(call.kind, call.kind), group.ranks[call.rank]
    tensors = call.outputs if kind in ("scatter", "all_gather") else call.inputs
    counts = [tensor.numel() for tensor in tensors]
    if kind in ("all_gather", "reduce_scatter"):
        counts = counts[: call.size] if call.kind == kind else [counts[0] // call.size] * call.size
    words = f"{call.kind}({_amount(counts, tensors[0])}" if tensors else f"{call.kind}("
    # What is only moved is bytes to NCCL.
    unit = str(tensors[0].dtype) if "reduce" in kind else None
    sizes = (unit, *(count * tensors[0].itemsize for count in counts))
    if kind == "all_to_all":
        receives, sends = map(tuple, bytes_by_rank(call))
        if len(sends) != call.size or len(receives) != call.size:  # Gloo is about to refuse it.
            sends = receives = ()
        words = f"{call.kind}(sends {list(sends)} bytes, expects {list(receives)})"
        return Call(rank, 0, group, Terms(kind), words, sends=sends, receives=receives)
    root = group.ranks[call.root] if 0 <= call.root < call.size else call.root
    if kind in POINT_TO_POINT:
        route = Route(rank, root, tag) if kind == "send" else Route(root, rank, tag)
        terms = Terms("a send and its receive", sizes if is_nccl else None)
        words += f", {'to' if kind == 'send' else 'from'} rank {root}{f', tag {tag}' if tag else ''})"
        return Call(rank, 0, group, terms, words, route, may_return_early=is_nccl and kind == "send")
    is_rooted = kind in ("broadcast", "reduce", "gather", "scatter")
    reduction = None if call.reduction is None else call.reduction.op.name
    words += f", {reduction}" * (reduction not in (None, "SUM")) + f", root {root}" * is_rooted + ")"
    return Call(rank, 0, group, Terms(kind, sizes, root if is_rooted else None, reduction), words)


def _amount(counts: list[int], first: Tensor) -> str:
    shown = " + ".join([*map(str, counts[:_MOST_SHOWN]), *["..."] * (len(counts) > _MOST_SHOWN)])
    return f"{shown} {str(first.dtype).removeprefix('torch.')}"
