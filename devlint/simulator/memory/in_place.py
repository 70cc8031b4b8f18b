"""Operators that torch would have run in place, had no dispatch mode been watching.

Its C++ code adds to a temporary where it lies: a bias to a product, or one gradient to another. Under a mode it makes a
new tensor instead, which takes over the temporary's block here.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn import functional

from devlint.simulator.core.machine import thread
from devlint.simulator.ops.operators import Operator

_ADDING_A_BIAS = (functional.linear, functional.multi_head_attention_forward)
_FILLING_ZEROS = frozenset(["index_put", "index_add", "scatter", "scatter_add", "masked_scatter", "put"])
# What a tensor and its storage have on reaching a mode, if nothing else holds them.
_TENSOR_REFERENCES, _STORAGE_REFERENCES = 4, 2


def donor(operator: Operator, args: tuple[Any, ...]) -> UntypedStorage | None:
    """The storage that the result would have been written to."""
    activity, name = thread.activity, operator.overload_name
    if activity.call is not None:
        is_in_place = name == "add.Tensor" and activity.call[0] in _ADDING_A_BIAS and _is_bias(args[1])
        return args[0].untyped_storage() if is_in_place else None
    if not activity.in_backward or not (name == "add.Tensor" or operator.name in _FILLING_ZEROS):
        return None
    if type(args[0]) is not Tensor or args[0].layout is not torch.strided or torch.is_grad_enabled():
        return None
    storage: UntypedStorage = args[0].untyped_storage()
    is_shared = name == "add.Tensor" and args[0]._use_count() > _TENSOR_REFERENCES  # type: ignore[attr-defined]
    is_alone = torch._C._storage_Use_Count(storage._cdata) <= _STORAGE_REFERENCES and not is_shared
    return storage if is_alone else None


def _is_bias(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 1


def fits(result: Tensor, first: Tensor) -> bool:
    return result.layout is torch.strided and result.untyped_storage().nbytes() == first.untyped_storage().nbytes()
