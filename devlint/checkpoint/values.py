"""Inert stand-ins for what a pickle would build, and the calls by which torch rebuilds a tensor.

Numbers, strings, None, tuples and lists stand for themselves. None of these classes hashes or prints its contents,
since a hostile file can nest them without end.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from devlint.checkpoint.limits import UnreadableCheckpoint


@dataclass(slots=True, eq=False, repr=False)
class Name:
    """A class or function that the file refers to. It is never imported."""

    dotted: str


@dataclass(slots=True, eq=False, repr=False)
class Instance:
    """A dict, or the result of calling `kind` with `args`."""

    kind: str
    args: tuple[object, ...] = ()
    state: object = None
    keys_and_values: list[object] | None = None  # Alternating.
    items: list[object] | None = None

    def pairs(self) -> Iterator[tuple[object, object]]:
        flat = iter(self.keys_and_values or ())
        return zip(flat, flat, strict=False)


@dataclass(slots=True, eq=False, repr=False)
class Storage:
    key: str
    device: str
    size: int  # In bytes.


@dataclass(slots=True, eq=False, repr=False)
class Tensor:
    device: str
    parts: object  # Holds its storages, and any attributes.


SKIPPED = Name("<data>")

_DEVICE = re.compile(r"[a-z][a-z0-9_]{0,31}(:[0-9]{1,5})?")
_ELEMENT_SIZES = {
    "ComplexDoubleStorage": 16,
    **dict.fromkeys(["DoubleStorage", "LongStorage", "ComplexFloatStorage"], 8),
    **dict.fromkeys(["FloatStorage", "IntStorage", "QInt32Storage"], 4),
    **dict.fromkeys(["HalfStorage", "BFloat16Storage", "ShortStorage"], 2),
}  # Every other class counts in bytes.

_STORAGE_FIRST = {f"torch._utils._rebuild_{name}" for name in ("tensor", "tensor_v2", "tensor_v3", "qtensor")}
_TENSOR_FIRST = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_nested_tensor",
    "torch.nn.parameter.Parameter",
}
# These were copied to the host for saving, so their storage's tag is not their device.
_DEVICE_THIRD = {f"torch._utils._rebuild_device_tensor_from_{source}" for source in ("cpu_tensor", "numpy")}
_SUBCLASS = {"torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2"}


def fields(value: object) -> dict[str, object]:
    """The entries of a dict that have string keys; nothing if it is not a dict."""
    if not isinstance(value, Instance):
        return {}
    return {key: item for key, item in value.pairs() if isinstance(key, str)}


def persistent(identity: object) -> Storage | Name:
    """What one of torch's persistent ids stands for."""
    match identity:
        case ("storage", Name(dotted), str(key), str(device), int(count), *_) if 0 <= count < 1 << 63:
            return Storage(key, _checked(device), count * _ELEMENT_SIZES.get(dotted.rpartition(".")[2], 1))
        case ("module", Name() as module_class, *_):  # The legacy format keeps each module's source text.
            return module_class
    raise UnreadableCheckpoint("damaged or foreign: the pickle refers to something that is not a torch storage")


def called(kind: str, args: tuple[object, ...]) -> object:
    """What calling `kind` would give."""
    if kind in _SUBCLASS:
        match args:
            case (Name(inner), _, tuple(inner_args), state) if inner not in _SUBCLASS:
                base = called(inner, inner_args)
                if isinstance(base, Tensor):
                    return Tensor(base.device, (base.parts, state))
                # A wrapper subclass: the tensors that have data are among its attributes.
                return Instance(inner, (state,))
    match args:
        case (Storage(device=device), *_) if kind in _STORAGE_FIRST:
            return Tensor(device, args if kind.endswith("qtensor") else args[0])
        case (Tensor() as data, *_) if kind in _TENSOR_FIRST:
            return Tensor(data.device, args)
        case (_, (Tensor() as indices, *_), *_) if kind == "torch._utils._rebuild_sparse_tensor":
            return Tensor(indices.device, args)
        case (data, _, str(device), *_) if kind in _DEVICE_THIRD:
            return Tensor(_checked(device), data)
        case _ if kind == "torch._utils._rebuild_meta_tensor_no_storage":
            return Tensor("meta", None)
        case (Instance() | list() as tagged, str()) if kind == "torch.jit._pickle.restore_type_tag":
            return tagged
        case (Name(dotted), Name(), _) if kind == "copyreg._reconstructor":  # An object, under protocols 0 and 1.
            return Instance(dotted)
    return Instance(kind, args)


def _checked(device: str) -> str:
    if not _DEVICE.fullmatch(device):
        raise UnreadableCheckpoint(f"damaged: {device[:40]!r} is not a device")
    return device
