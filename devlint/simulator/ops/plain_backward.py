"""A backward pass that can skip the dispatch mode, which would otherwise be half the cost of simulating a step.

torch's own backward formulas are never checked: the mode follows them only to tag what they compute. In a graph that is
all on one device and calls no Python code, the leaves' gradients are all that can be seen afterwards, so it is enough
to tag those. Any other graph is followed operator by operator.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.tagging import tag_new
from devlint.simulator.core.tags import PLAIN_TYPES, Tag, common_tag, tag_of
from devlint.simulator.ops import kernels
from devlint.simulator.ops.call import NO_KWARGS, Args, Function, Handler, Kwargs, only_we_are_watching, run
from devlint.simulator.ops.moves import MOVES

_NODE_TYPES: Any = torch._C._functions
_FULL_PRECISION = frozenset([torch.float32, torch.float64])
# The mode makes up for the half-precision kernels that are slow on the CPU, or missing. These formulas need none.
_IN_ANY_PRECISION = "Clone T Transpose Permute View UnsafeView Expand Add Mul Mean Sum Relu Gelu Silu LogSoftmax"
_ANY_PRECISION = frozenset(getattr(_NODE_TYPES, f"{name}Backward0") for name in _IN_ANY_PRECISION.split())


def leaves_if_plain(output: Tensor, seed: Any = None) -> list[tuple[Tensor, Tag]] | None:
    """The tensors whose gradients a backward pass from this output fills. None if the mode has to follow it."""
    if not machines or not only_we_are_watching() or any(machine.must_follow_backward for machine in machines):
        return None
    if torch._C._get_deterministic_algorithms():
        return None  # CUDA refuses some of the backward kernels.
    if torch._C._is_any_autocast_enabled():
        return None  # It would cast the gradients too, by their tags.
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return None  # DDP hooks the graph from C++.
    if type(output) is not Tensor or thread.activity.in_backward:
        return None
    leaves = []
    others, is_mixed = [], False
    with torch._C.DisableTorchFunction():
        lead = common_tag((output, seed), NO_KWARGS)
        if lead is None:
            return None
        pending = [output.grad_fn]
        seen = {None}
        while pending:
            node: Any = pending.pop()
            if node in seen:
                continue
            seen.add(node)
            if type(node) is _NODE_TYPES.AccumulateGrad:
                leaf = node.variable
                tag = tag_of(leaf)
                if tag.device is not lead.device or not _is_plain_leaf(leaf):
                    return None
                leaves.append((leaf, tag))
                is_mixed |= leaf.dtype not in _FULL_PRECISION
                continue
            if type(node) is _NODE_TYPES.ToCopyBackward0 and MOVES not in node.metadata:
                is_mixed = True
            elif not _is_plain_formula(type(node)):  # type: ignore[arg-type]
                return None
            elif type(node) not in _ANY_PRECISION:
                others.append(node)
            pending += [edge[0] for edge in node.next_functions]
    if not leaves or (is_mixed and not all(map(_is_in_full_precision, others))):
        return None
    return leaves


def _is_in_full_precision(node: Any) -> bool:
    operands = [source._input_metadata[position] for source, position in node.next_functions if source is not None]
    return all(each.dtype in _FULL_PRECISION for each in (*node._input_metadata, *operands))


def _is_plain_leaf(leaf: Any) -> bool:
    has_hooks = leaf._backward_hooks or leaf._post_accumulate_grad_hooks
    return type(leaf) in PLAIN_TYPES and leaf.is_floating_point() and not has_hooks and not leaf.is_meta


@functools.lru_cache(maxsize=1024)
def _is_plain_formula(kind: type) -> bool:
    """Whether it is torch's own, and not a copy, which may change the device."""
    return getattr(_NODE_TYPES, kind.__name__, None) is kind and "Copy" not in kind.__name__


def _backward(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """`Tensor.backward` hands its options to a mode by name."""
    __tracebackhide__ = True
    only_fills_leaves = not kwargs.get("create_graph") and kwargs.get("inputs") is None
    leaves = leaves_if_plain(args[0], kwargs.get("gradient")) if only_fills_leaves else None
    if leaves is None:
        return run(function, args, kwargs)
    mode = torch._C._pop_torch_dispatch_stack(None)
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        if leaves[0][1].on_gpu:
            kernels.refuse_if_out_of_memory(error)
        raise
    finally:
        with torch._C.DisableTorchFunction():
            for leaf, tag in leaves:
                tag_new(leaf.grad, tag)
        torch._C._push_on_torch_dispatch_stack(mode)


HANDLERS: dict[Function, Handler] = {Tensor.backward: _backward}
