"""The abstract values that the models make and the events carry."""

from __future__ import annotations

from typing import Final, Literal, NamedTuple, TypeAlias

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts
from devlint.static.interpreter.conditions import SUSPECT, Condition
from devlint.static.interpreter.facts import Asker
from devlint.static.interpreter.heap import Instance, Scope, Slot, Unknown
from devlint.static.interpreter.values import Choice, Value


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

    # "list" and "dict" hold layers or parameters. "state" is a tensor that a call stored before the move.
    kind: Literal["tensor", "list", "dict", "device", "state"]
    name: str
    stored: Site | None
    moved: Site | None  # None for the move that library code must expect.
    overrides_to: bool = False
    nested: bool = False  # The tensor is inside a list or dict.
    base_is_unread: bool = False  # The module's base class could move it, though few do.


class Origin(NamedTuple):
    """Why a tensor is on its device."""

    # "factory", "layer" and "loader" are the default device; "chosen" is `device=`; "input" is the caller's choice.
    # "built" is a model of unknown class, from a builder whose other models are moved.
    how: Literal["factory", "layer", "loader", "chosen", "moved", "loaded", "traced", "input", "built", "unknown"]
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
    size: Literal["", "empty", "one", "several"] = ""  # How many elements it was made with. "empty" is a placeholder.
    triangular: bool = False  # It may be a causal mask.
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
    is_object: bool = False  # It is surely no string.


class Array(NamedTuple):
    """A NumPy array."""

    rank: Rank
    float64: bool | None  # None for integers, which division turns into float64.


class StateDict(NamedTuple):
    """What a module's `state_dict()` returns."""

    prefix: str | None  # What wrappers put before each key. None if unknown.
    tensors: tuple[Value, ...]  # One for each distinct placement.
    site: Site


class Mover(NamedTuple):
    """The function that a move hands to `Module._apply`."""

    target: Value
    site: Site


class Marker(NamedTuple):
    """Something that happened at a place, kept in a cell so that it has a condition."""

    what: str
    site: Site


class Parameter(Scope):
    """A parameter or buffer, which moves in place. One stands for all the weights of a layer that is not read."""

    copy_of: tuple[Parameter, Site] | None = None
    members: tuple[Parameter, ...] = ()  # Set if this stands for several that were in the same place.
    slots_of: Instance | None = None  # Set if this stands for an optimizer's state tensors.

    def __init__(
        self, birth: Condition, tensor: Value, kind: Literal["parameter", "buffer", "transient"] = "parameter"
    ) -> None:
        self.cells = {TENSOR: tensor}
        self.birth = birth
        self.kind = kind  # A "transient" buffer is left out of the state dict.


class Module(Instance):
    """An `nn.Module`. What it does is in `models/pytorch/modules.py`."""

    @property
    def kind(self) -> str:
        """The name of the class in torch that it is or derives from, such as "Linear"."""
        return self.base.rpartition(".")[2] if self.base.startswith("torch.") else ""


AnyModule: TypeAlias = Module | Unknown
TENSOR: Final = Slot[Value](None)  # A parameter's value; what an unknown has become, if it is a tensor.


def devices_of(value: Value) -> frozenset[Device]:
    if isinstance(value, Choice):
        return frozenset([one.device for _, one in value.alternatives if isinstance(one, Tensor)])
    return frozenset([value.device] if isinstance(value, Tensor) else ())


def is_kind(m: Asker, device: Device, kind: str) -> Condition:
    if isinstance(device.which, Unknown) and device.kind == "symbolic":
        return facts.equals(m, device.which, kind)
    return m.logic.fact(SUSPECT) if device.kind in ("unknown", "initial") else int(device.kind == kind)


def may_be_on_gpu(value: Value) -> bool:
    return any(device.kind in ("cuda", "symbolic") for device in devices_of(value))
