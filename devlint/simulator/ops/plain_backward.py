"""A backward pass that can skip the dispatch mode, which would otherwise be half the cost of simulating a step.

torch's own backward formulas are never checked: the mode follows them only to tag what they compute. In a graph that is
all on one device and calls no Python code, the leaves' gradients are all that can be seen afterwards, so it is enough
to tag those. Any other graph is followed operator by operator.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.machine import machines
from devlint.simulator.core.tagging import tag_new
from devlint.simulator.core.tags import PLAIN_TYPES, Tag, tag_of
from devlint.simulator.ops import kernels
from devlint.simulator.ops.shortcuts import only_we_are_watching

Leaves = list[tuple[Tensor, Tag]]

_NODE_TYPES: Any = torch._C._functions
# The CPU lacks some half-precision kernels, and it is the mode that makes up for them.
_FULL_PRECISION = frozenset([torch.float32, torch.float64])


def leaves_if_plain(outputs: Sequence[Any]) -> Leaves | None:
    """The tensors whose gradients a backward pass from these outputs fills. None if the mode has to follow it."""
    if not machines or not only_we_are_watching() or any(machine.must_follow_backward for machine in machines):
        return None
    if torch._C._get_deterministic_algorithms():
        return None  # CUDA refuses some of the backward kernels.
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return None  # DDP hooks the graph from C++.
    if len(outputs) != 1 or type(outputs[0]) is not Tensor:
        return None
    leaves: Leaves = []
    with torch._C.DisableTorchFunction():
        device = tag_of(outputs[0]).device
        pending = [outputs[0].grad_fn]
        seen = {None}
        while pending:
            node: Any = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if type(node) is _NODE_TYPES.AccumulateGrad:
                leaf = node.variable
                tag = tag_of(leaf)
                if tag.device is not device or not _is_plain_leaf(leaf):
                    return None
                leaves.append((leaf, tag))
            elif _is_plain_formula(type(node)):  # type: ignore[arg-type]
                pending += [edge[0] for edge in node.next_functions]
            else:
                return None
    return leaves or None


def _is_plain_leaf(leaf: Any) -> bool:
    has_hooks = leaf._backward_hooks or leaf._post_accumulate_grad_hooks
    return type(leaf) in PLAIN_TYPES and leaf.dtype in _FULL_PRECISION and not has_hooks and not leaf.is_meta


@functools.lru_cache(maxsize=1024)
def _is_plain_formula(kind: type) -> bool:
    """Whether it is torch's own, and not a copy, which may change the device or the dtype."""
    return getattr(_NODE_TYPES, kind.__name__, None) is kind and "Copy" not in kind.__name__


def run(engine: Callable[[], Any], leaves: Leaves) -> Any:
    __tracebackhide__ = True
    mode = torch._C._pop_torch_dispatch_stack(None)
    try:
        return engine()
    except RuntimeError as error:
        if leaves[0][1].on_gpu:
            kernels.refuse_if_out_of_memory(error)
        raise
    finally:
        with torch._C.DisableTorchFunction():
            for leaf, tag in leaves:
                tag_new(leaf.grad, tag)
        torch._C._push_on_torch_dispatch_stack(mode)
