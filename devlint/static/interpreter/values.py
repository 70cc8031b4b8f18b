"""Immutable abstract values. Constants stand for themselves; the mutable values are in `heap`."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, TypeAlias

from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import Condition

if TYPE_CHECKING:
    from devlint.static import ir
    from devlint.static.interpreter.heap import Class, Function, Scope, Unit, Unknown


class Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = Missing.MISSING  # An unbound name, attribute or key.


class Device(NamedTuple):
    kind: str  # "cpu", "cuda", "mps", "meta", ...; "symbolic"; "unknown"; "initial" (wherever unseen code built it).
    # For "cuda" the GPU's number, None if that is unknown. For "symbolic" the unknown that stands for the device.
    which: int | Unknown | None = None


CPU: Final = Device("cpu")
META: Final = Device("meta")
NOWHERE: Final = Device("unknown")
INITIAL: Final = Device("initial")
CURRENT: Final = -1  # The number in a bare "cuda", which is looked up when a tensor is placed.

Rank: TypeAlias = int | None  # The number of dimensions: exact, SOME, or None if it may be 0.
SOME: Final = -1  # At least one.


class Left(NamedTuple):
    """Something that a module holds where `.to()` does not reach it."""

    kind: Literal["tensor", "list", "dict", "device"]  # "list" and "dict" hold layers or parameters.
    name: str
    stored: Site | None
    moved: Site | None  # None for the move that library code must expect.
    overrides_to: bool = False
    nested: bool = False  # The tensor is inside a list or dict.


class Origin(NamedTuple):
    """Why a tensor is on its device."""

    # "factory", "layer" and "loader" are the default device; "chosen" is `device=`; "input" is the caller's choice.
    how: Literal["factory", "layer", "loader", "chosen", "moved", "loaded", "input", "unknown"]
    site: Site | None = None
    made: Site | None = None  # Moves do not change this.
    entry: int = 0
    model: Site | None = None  # Where the model was built, if this was made as part of one.
    call: ir.Call | None = None  # A factory call that would take `device=`.
    scope: Literal["file", "function", "module", "forward"] = "file"  # "module" is any method of one but `forward`.
    weights: bool = False  # It is, or follows from, a module's parameters.
    before: Device | None = None  # Where it was before this move.
    was_split: bool = False  # This move brought a module's parts from several devices to one.
    left: Left | None = None
    dropped: Site | None = None  # A move whose result was thrown away.
    defaulted: Site | None = None  # A call that left a device parameter to its default.
    empty: bool = False  # Made with no elements, as a placeholder.
    fixed: bool = False  # The device was written out, or is the current GPU.


NO_ORIGIN: Final = Origin("unknown")


class Tensor(NamedTuple):
    device: Device
    rank: Rank
    origin: Origin
    dtype: Literal["", "float64", "bool", "integer"] = ""
    grad: Literal["", "leaf", "detached"] = ""
    unleafed: tuple[Site, bool] | None = None  # The move that copied a leaf, and whether that was a Parameter.
    in_flight: tuple[Site, int] | None = None  # A `non_blocking` copy to the CPU, and the synchronisations before it.
    claim: Unknown | None = None  # It is a tensor only if this unknown turns out to be one.


SOME_TENSOR: Final = Tensor(NOWHERE, None, NO_ORIGIN)


class DeviceValue(NamedTuple):
    """A `torch.device`, or a string that names one."""

    device: Device
    fixed: bool = False
    left: Left | None = None
    defaulted: Site | None = None
    of_weights: bool = False


class Array(NamedTuple):
    """A NumPy array."""

    rank: Rank
    float64: bool | None  # None for integers, which division turns into float64.


class StateDict(NamedTuple):
    """What a module's `state_dict()` returns."""

    prefix: str | None  # What wrappers put before each key. None if unknown.
    tensors: tuple[Value, ...]  # One for each distinct placement.
    site: Site


class Api(NamedTuple):
    """Something from a library that is not read, by its full dotted name."""

    name: str


class Package(NamedTuple):
    """A module or package of the project, not read until one of its names is needed."""

    path: str | None  # None for a namespace package.
    folder: str | None


class Imported(NamedTuple):
    """A name bound by an import, resolved at its first use."""

    importer: Unit
    module: str
    level: int
    name: str | None


class Bound(NamedTuple):
    function: Function
    receiver: Value


class Method(NamedTuple):
    """A method that is modelled, not read."""

    receiver: Value
    name: str


class Super(NamedTuple):
    after: Class
    receiver: Value


class Partial(NamedTuple):
    function: Value
    args: tuple[Value, ...]
    keywords: tuple[tuple[str, Value], ...]


class Mover(NamedTuple):
    """The function that a move hands to `Module._apply`."""

    target: Value
    site: Site


class Marker(NamedTuple):
    """Something that happened at a place, kept in a cell so that it has a condition."""

    what: str
    site: Site


class Choice(NamedTuple):
    """A few alternatives, none of them a Choice, under conditions that exclude each other."""

    alternatives: tuple[tuple[Condition, Value], ...]


Constant: TypeAlias = bool | int | float | str | None
Value: TypeAlias = """(
    Constant | Missing | Tensor | DeviceValue | Array | StateDict | Api | Package | Imported | Bound | Method | Super
    | Partial | Mover | Marker | Choice | Scope
)"""
Alternatives: TypeAlias = "tuple[tuple[Condition, Value], ...]"


def is_constant(value: Value) -> bool:
    return value is None or isinstance(value, (str, int, float))
