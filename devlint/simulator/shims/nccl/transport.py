"""NCCL's collectives, made of the few that every release of Gloo has. NCCL counts elements and ignores shapes.

Call with torch functions, dispatch modes and gradients disabled.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from devlint.simulator.errors import cannot_simulate
from devlint.simulator.shims.nccl.calls import Collective, bytes_by_rank

_c10d: Any = torch._C._distributed_c10d
Copies = list[tuple[Tensor, Tensor]]  # Outputs that are not contiguous, each with the buffer that receives its data.


class Transfer(dist.Work):
    """Gloo's work on flat buffers, seen as NCCL's work on the program's tensors."""

    def __init__(self, works: list[Any], results: list[Tensor], copies: Copies | None = None) -> None:
        super().__init__()
        self._works, self._results, self._copies = works, results, copies or []

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        __tracebackhide__ = True
        while self._works:  # Gloo's sends and receives can be waited for only once.
            self._works[0].wait(*args, **kwargs)
            del self._works[0]
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            while self._copies:
                output, buffer = self._copies.pop()
                output.data.copy_(buffer)
        return True

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works) and self.wait()

    def is_success(self) -> bool:
        return self.wait()

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
        future.set_result(self.result())
        return future


def carry(gloo: Any, call: Collective) -> Transfer:
    __tracebackhide__ = True
    copies: Copies = []
    if call.reduction is not None:
        return Transfer(_reduce(gloo, call), call.outputs)

    def receiving(output: Tensor) -> Tensor:
        if not output.is_contiguous():
            copies.append((output, output := output.contiguous()))
        return _bytes(output)

    outputs = [] if call.kind == "send" else [receiving(output) for output in call.outputs]
    inputs = outputs if outputs and call.inputs is call.outputs else [_bytes(t.contiguous()) for t in call.inputs]
    transfer = Transfer(_MOVES[call.kind.removesuffix("_coalesced")](gloo, call, outputs, inputs), call.outputs, copies)
    if copies and call.kind != "recv":  # A program may rely on the order of a stream, and never wait.
        transfer.wait()
    return transfer


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.data.as_strided([tensor.numel()], [1]).view(torch.uint8)


def _rooted(options: Any, root: int) -> Any:
    options.rootRank = root
    return options


def _broadcast(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    return [gloo.broadcast(outputs, _rooted(_c10d.BroadcastOptions(), call.root))]


def _point_to_point(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    if call.root == call.rank:
        raise cannot_simulate("an NCCL rank that sends to itself")
    return [getattr(gloo, call.kind)(inputs, call.root, 0)]  # NCCL ignores tags.


def _all_gather(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    parts = outputs[: call.size]
    if len({len(part) for part in parts}) == 1:
        return [gloo.allgather([parts], inputs)]
    parts[call.rank].copy_(inputs[0])
    return [gloo.broadcast([part], _rooted(_c10d.BroadcastOptions(), rank)) for rank, part in enumerate(parts)]


def _all_gather_into_tensor(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    pairs = zip(outputs, inputs, strict=True)
    return [gloo.allgather([list(whole.tensor_split(call.size))], [part]) for whole, part in pairs]


def _gather(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    parts = outputs if call.kind == "gather" else list(outputs[0].tensor_split(call.size))
    return [gloo.gather([parts] * (call.rank == call.root), inputs, _rooted(_c10d.GatherOptions(), call.root))]


def _scatter(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    return [gloo.scatter(outputs, [inputs] * (call.rank == call.root), _rooted(_c10d.ScatterOptions(), call.root))]


def _all_to_all(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    received, sizes = torch.cat(outputs), [len(part) for part in outputs]
    gloo.alltoall_base(received, torch.cat(inputs), sizes, [len(part) for part in inputs]).wait()
    for output, part in zip(outputs, received.split(sizes), strict=True):
        output.copy_(part)
    return []


def _all_to_all_single(gloo: Any, call: Collective, outputs: list[Tensor], inputs: list[Tensor]) -> list[Any]:
    __tracebackhide__ = True
    received, sent = bytes_by_rank(call)
    if received[call.rank] != sent[call.rank]:  # NCCL would write the wrong memory, and Gloo would end the process.
        raise ValueError("all_to_all_single's input and output give this rank's own part different sizes")
    return [gloo.alltoall_base(outputs[0], inputs[0], received, sent)]


_MOVES: dict[str, Callable[[Any, Collective, list[Tensor], list[Tensor]], list[Any]]] = {
    "broadcast": _broadcast,
    "send": _point_to_point,
    "recv": _point_to_point,
    "all_gather": _all_gather,
    "all_gather_into_tensor": _all_gather_into_tensor,
    "gather": _gather,
    "gather_into_tensor": _gather,
    "scatter": _scatter,
    "all_to_all": _all_to_all,
    "all_to_all_single": _all_to_all_single,
}


def _reduce(gloo: Any, call: Collective) -> list[Any]:
    """Every reduction is an all-reduce, of which a rank keeps its share."""
    name, first = call.reduction.op.name, call.inputs[0]
    is_plain = name not in ("AVG", "PREMUL_SUM") and first.itemsize > 1 and not first.is_complex()
    if call.kind == "all_reduce" and is_plain and first.is_contiguous():
        return [gloo.allreduce([first.data], _reducing(name))]
    if call.kind == "reduce_scatter":
        parts = call.inputs[: call.size]
        total = _all_reduced(gloo, call, torch.cat([part.flatten() for part in parts]))
        shares = [total.split([part.numel() for part in parts])[call.rank]]
    else:
        shares = [_all_reduced(gloo, call, tensor.flatten().clone()) for tensor in call.inputs]
        if call.kind.startswith("reduce_scatter"):
            shares = [total.tensor_split(call.size)[call.rank] for total in shares]
    if call.kind != "reduce" or call.rank == call.root:
        for output, share in zip(call.outputs, shares, strict=True):
            output.data.copy_(share.view(output.shape))
    return []


def _reducing(name: str) -> Any:
    options = _c10d.AllreduceOptions()
    options.reduceOp = getattr(dist.ReduceOp, "SUM" if name in ("AVG", "PREMUL_SUM") else name)
    return options


def _all_reduced(gloo: Any, call: Collective, values: Tensor) -> Tensor:
    name = call.reduction.op.name
    if values.dtype is torch.bool or (values.is_floating_point() and values.itemsize == 1):
        values = values.float()
    if name == "PREMUL_SUM":
        values *= call.reduction.__getstate__()[1]
    if name == "AVG" and values.is_floating_point():
        values /= call.size  # First, as NCCL does, so that half precision does not overflow.
    gloo.allreduce([torch.view_as_real(values) if values.is_complex() else values], _reducing(name)).wait()
    if name == "AVG" and not values.is_floating_point():
        values.div_(call.size, rounding_mode=None if values.is_complex() else "trunc")
    return values
