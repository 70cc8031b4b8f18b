"""Which dtype chooses an operator's kernel. The probe that writes `probed` asks this as the simulator does."""

from __future__ import annotations

from typing import Any

import torch

from devlint.simulator.core.tags import tensors_in


def working_dtype(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype | None:
    """None where promotion may choose another, or where an empty or sparse operand takes another way."""
    tensors = list(tensors_in(args))
    if not tensors or any(tensor.layout is not torch.strided or not tensor.numel() for tensor in tensors):
        return None
    first = tensors[0].dtype
    others = {tensor.dtype for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()}
    others.update(value for value in (*args, *kwargs.values()) if isinstance(value, torch.dtype))
    return first if others <= {first} else None


def name_of(dtype: torch.dtype | None) -> str:
    return str(dtype).removeprefix("torch.")


# As torch's messages spell them.
SPELLINGS = {
    torch.bool: "Bool",
    torch.uint8: "Byte",
    torch.int8: "Char",
    torch.int16: "Short",
    torch.int32: "Int",
    torch.int64: "Long",
    torch.float16: "Half",
    torch.bfloat16: "BFloat16",
    torch.float32: "Float",
    torch.float64: "Double",
    torch.complex32: "ComplexHalf",
    torch.complex64: "ComplexFloat",
    torch.complex128: "ComplexDouble",
}
