"""Running an operator in a wider dtype than it was given, where only CUDA has a kernel for the narrow one."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from devlint.simulator.core.tags import tensors_in
from devlint.simulator.cuda_kernels import probed
from devlint.simulator.cuda_kernels.dtypes import SPELLINGS, name_of

_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
    torch.bool: torch.int16,
    **dict.fromkeys([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], torch.float64),
}
_WITHOUT_NAMING_IT = re.compile("does not support complex|to be a floating-point or complex tensor")
_BY_SPELLING = {spelling: dtype for dtype, spelling in SPELLINGS.items()}


def only_cuda_has(name: str, error: Exception, args: tuple[Any, ...]) -> torch.dtype | None:
    """The dtype for want of whose kernel the CPU gave this error, if CUDA has that kernel."""
    reason, _, spelling = str(error).partition("\n")[0].rstrip("'").rpartition("'")
    dtype = _BY_SPELLING.get(spelling) if reason.endswith("not implemented for ") else None
    if dtype is None and _WITHOUT_NAMING_IT.search(str(error)):
        dtype = next(tensors_in(args)).dtype
    # CUDA has nearly everything in half precision, so the table lists the exceptions instead.
    if dtype in (torch.float16, torch.bfloat16):
        return None if name_of(dtype) in " ".join(probed.LACKS.get(name, {}).values()).split() else dtype
    return dtype if name_of(dtype) in probed.ONLY_CUDA_HAS.get(name, "").split() else None


def can_widen(dtype: torch.dtype) -> bool:
    return dtype in _WIDER


def run(operator: Any, narrow: torch.dtype, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    wide = _WIDER[narrow]
    # Whole numbers after the first operand are indices or masks.
    values = {id(args[0]), id(kwargs.get("out"))}
    originals: dict[int, Tensor] = {}

    def widened(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return wide if value is narrow else value
        if value.dtype is not narrow or not (narrow.is_floating_point or narrow.is_complex or id(value) in values):
            return value
        copy = value.to(wide)
        originals[id(copy)] = value
        return copy

    def narrowed(result: Any) -> Any:
        if not isinstance(result, Tensor) or id(result) in originals or id(result) in given:
            return originals.get(id(result), result)
        if narrow is torch.complex32 and result.dtype is torch.float32:
            return result.half()
        return result.to(narrow) if result.dtype is wide else result

    given = set(map(id, tensors_in([args, list(kwargs.values())])))
    args, kwargs = tree_map(widened, (args, kwargs))
    result = operator(*args, **kwargs)
    for position, parameter in enumerate(operator._schema.arguments):
        if parameter.is_write:
            for copy in tensors_in(args[position] if position < len(args) else kwargs.get(parameter.name)):
                if (original := originals.get(id(copy))) is not None:
                    (original if original.shape == copy.shape else original.resize_(copy.shape)).copy_(copy)
    return tree_map(narrowed, result)
