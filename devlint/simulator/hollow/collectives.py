"""Collectives without values, and one process that plays a rank of a group too large to start.

Ranks cannot see which of each other's tensors are hollow. So whether bytes move depends only on sizes, which all know.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_map_only

from devlint.live.patching import Patches
from devlint.simulator.core.layers import Step
from devlint.simulator.core.tags import CPU, storage_of, tensors_in
from devlint.simulator.hollow import values
from devlint.simulator.hollow.plans import Proceed
from devlint.simulator.ops.operators import Operator

FUNCTIONAL = ("_c10d_functional", "_dtensor")
LONE_RANK = "DEVLINT_LONE_RANK"  # Set by the launcher, which then starts no other rank.


def install(patches: Patches) -> None:
    """Before the stand-in for NCCL, which then builds on whichever backend this gives it."""
    patches.wrap(importlib.import_module("devlint.simulator.shims.nccl.transport"), "carry", _carry)
    if is_alone():
        importlib.import_module("torch.testing._internal.distributed.fake_pg")  # It registers the backend.
        patches.wrap(dist.distributed_c10d, "rendezvous", _meet_nobody)
        patches.wrap(dist.distributed_c10d, "_new_process_group_helper", _new_group)
        patches.on_import("torch.distributed.checkpoint", functools.partial(_save_one_share, patches))


def is_alone() -> bool:
    return LONE_RANK in os.environ


def _meet_nobody(meet: Any, url: str, rank: int = -1, world_size: int = -1, **options: Any) -> Iterator[Any]:
    yield (
        torch._C._distributed_c10d.HashStore(),
        max(rank, 0),
        world_size if world_size > 0 else int(os.environ["WORLD_SIZE"]),
    )


def _new_group(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(dist.distributed_c10d._new_process_group_helper).bind(*args, **kwargs)
    backend = call.arguments["backend"]
    call.arguments.update(backend=dist.Backend("fake"), backend_options=None)
    group, store = create(*call.args, **call.kwargs)
    groups = dist.distributed_c10d._world.pg_map
    if group in groups:
        groups[group] = (backend, store)
    return group, store


def _save_one_share(patches: Patches, checkpoint: Any) -> None:
    """A sharded checkpoint holds this rank's share alone, which is all that it reads back."""
    patches.wrap(checkpoint.utils._DistWrapper, "__init__", lambda real, it, group, *_, **__: real(it, group, False, 0))
    # It asks that the shares add up to whole tensors. So it is asked about no tensors.
    nothing = checkpoint.Metadata({})
    patches.wrap(checkpoint.default_planner, "_validate_global_plan", lambda real, *_: real([], nothing))


def is_carried(kind: str, tensors: list[Tensor]) -> bool:
    if is_alone():
        return False
    is_uneven = "alltoall" in kind.replace("_", "")  # No rank knows the largest part.
    return is_uneven or not any(values.is_large(tensor.dtype, tensor.numel() * tensor.itemsize) for tensor in tensors)


def _carry(carry: Callable[..., Any], gloo: Any, call: Any) -> Any:
    __tracebackhide__ = True
    # Only the root has the whole.
    if is_carried(call.kind, call.inputs if call.kind == "gather_into_tensor" else call.inputs + call.outputs):
        _spread_mark(call.inputs, call.outputs)
        outputs = [values.filled(tensor) for tensor in call.outputs]
        inputs = outputs if call.inputs is call.outputs else [values.filled(tensor) for tensor in call.inputs]
        return carry(gloo, call._replace(inputs=inputs, outputs=outputs))
    if call.kind != "send" and not (call.kind == "broadcast" and call.root == call.rank):
        is_sum = call.reduction is not None and call.reduction.op.name == "SUM"
        _mirror(call.inputs, call.outputs, call.size if is_sum else 1)
    token = [torch.zeros(1, device=CPU)]  # It is sent instead, so that ranks still wait for each other.
    if is_alone():
        works = []
    elif call.kind in ("send", "recv"):
        works = [getattr(gloo, call.kind)(token, call.root, 0)]
    else:
        works = [gloo.allreduce(token)]
    return importlib.import_module("devlint.simulator.shims.nccl.transport").Transfer(works, call.outputs)


def run_operator(operator: Operator, step: Step, proceed: Proceed) -> Any:
    """For what DDP's C++ code and Gloo groups send."""
    __tracebackhide__ = True
    if "barrier" in operator.name:
        return proceed(step)
    outputs = list(tensors_in(step.args[0]))
    inputs = list(tensors_in(step.args[1])) or outputs
    if is_carried(operator.name, inputs + outputs):
        _spread_mark(inputs, outputs)
        return proceed(step._replace(args=tree_map_only(Tensor, values.filled, step.args)))
    is_root = operator.name == "broadcast_" and step.args[2] == dist.ProcessGroup.unbox(step.args[1]).rank()
    if operator.name != "send" and not is_root:
        _mirror(inputs, outputs, 1)
    done: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    if operator.name in ("allreduce_", "broadcast_") and not is_alone():  # DDP's two, which the judge of hangs needs.
        tokens = [torch.zeros(1, dtype=tensor.dtype, device=CPU) for tensor in outputs]
        sent = dist.Work.unbox(proceed(step._replace(args=(tokens, *step.args[1:])))[1])
        done = sent.get_future().then(lambda future: future.value() and outputs)
    else:
        done.set_result(outputs)
    work = torch._C._distributed_c10d._create_work_from_future(done).boxed()  # type: ignore[attr-defined]
    return (step.args[0], work) if len(operator.overload._schema.returns) == 2 else work


def _spread_mark(inputs: list[Tensor], outputs: list[Tensor]) -> None:
    if any(values.is_made_up(storage_of(tensor)) for tensor in inputs):
        values.mark(outputs)


def _mirror(inputs: list[Tensor], outputs: list[Tensor], factor: int) -> None:
    """As if every rank had sent what this one did."""
    values.mark(outputs)
    for place, output in enumerate(outputs):
        if output.is_sparse or values.is_hollow(storage_of(output)) or not inputs:
            continue
        source = inputs[place % len(inputs)]
        if values.is_hollow(storage_of(source)) or not source.numel():
            output.data.fill_(values.placeholder(output.dtype))
        else:
            tiled = source.flatten().repeat(-(-output.numel() // source.numel()))[: output.numel()]
            output.data.copy_(tiled.view(output.shape) * factor if factor > 1 else tiled.view(output.shape))
