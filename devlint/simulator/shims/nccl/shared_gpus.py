"""Ranks of one NCCL group that use the same GPU.

A rank makes a communicator for each GPU that it sends from, and its n-th one pairs up with the others' n-th. Each rank
notes its GPUs in the group's store, and reads the others' notes once the collective is over, when they must be there.
"""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import tag_of
from devlint.simulator.explain.failure import Failure, fail

_ADVICE = "call torch.cuda.set_device(local_rank) before anything is put on a GPU, and start one rank for each GPU"

_used: WeakKeyDictionary[Any, list[torch.device]] = WeakKeyDictionary()


@contextlib.contextmanager
def claim(group: Any, tensors: Sequence[torch.Tensor]) -> Iterator[bool]:
    """Around a collective. Yields whether its GPU is new to the group, in which case the block must wait for it."""
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        found = next(((t, tag.device) for t in tensors if (tag := tag_of(t)).on_gpu and not tag.doubt), None)
    used = _used.setdefault(group, [])
    if found is None or found[1] in used or group.size() == 1:
        yield False
        return
    tensor, device = found
    store, turn, mine = dist.distributed_c10d._world.pg_map[group][1], len(used), _identity(device)
    used.append(device)
    store.set(_key(group.rank(), turn), mine)
    yield True
    for other in range(group.size()):
        # A rank that has no GPU for this turn is still using its last one.
        keys = (_key(other, earlier) for earlier in range(turn, -1, -1))
        latest = next((key for key in keys if store.check([key])), None) if other != group.rank() else None
        if latest is not None and store.get(latest).decode() == mine:
            _refuse(tensor, device, *sorted(dist.get_global_rank(group, rank) for rank in (group.rank(), other)))
            return


def _key(rank: int, turn: int) -> str:
    return f"devlint/gpu/{rank}/{turn}"


def _identity(device: torch.device) -> str:
    # Launchers on one host may stand for several nodes. torchrun numbers its node in GROUP_RANK.
    node = [os.environ.get(name) for name in ("NCCL_HOSTID", "GROUP_RANK", "NODE_RANK")]
    return f"{socket.gethostname()} {node} {machines[-1].start_driver()[device.index]}"


def _refuse(tensor: torch.Tensor, device: torch.device, first: int, second: int) -> None:
    __tracebackhide__ = True
    error = dist.DistBackendError(
        "NCCL error: invalid usage\nncclInvalidUsage: This usually reflects invalid usage of NCCL library.\n"
        f"Last error:\nDuplicate GPU detected : rank {first} and rank {second} both on CUDA device {device.index}"
    )
    message = f"ranks {first} and {second} of an NCCL group both send from the GPU that is {device} here"
    fail(error, Failure(message, {"the tensor": tensor}, "DVL022", _ADVICE))
