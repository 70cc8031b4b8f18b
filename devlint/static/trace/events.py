"""What the interpreter tells the rules. An event says what happened, with the values involved; it passes no verdict."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NamedTuple, TypeAlias

from devlint.knowledge.torch_api.records import Accepts
from devlint.static import ir
from devlint.static.diagnostic import GpuDefault, Site
from devlint.static.interpreter import syntax
from devlint.static.interpreter.conditions import Condition
from devlint.static.interpreter.heap import Class, Unknown
from devlint.static.interpreter.values import Calls, Ended, Value
from devlint.static.trace.values import Device, Tensor


class Entry(NamedTuple):
    number: int  # 0 for the file's own run from the top.
    function: Site | None = None
    name: str = ""
    in_module: bool = False  # A method of an nn.Module.
    host_side: bool = False  # Data preparation or a test, whose inputs have no reason to be on a GPU.
    constructor: int | None = None  # The entry that built the instance that this one is a method of.
    may_be_skipped: bool = False  # A test, a `cuda` method, or under a decorator: it may never run without a GPU.
    is_public_module: bool = False  # A method that a user may call on an nn.Module that a user may build.
    is_for_gpus: bool = False  # Its name says that it has to do with devices, so its callers may check first.
    is_test: bool = False


class Running(NamedTuple):
    """The outermost model whose `forward` is running."""

    name: str
    weights: Value


class Point(NamedTuple):
    site: Site
    calls: Calls | None
    guard: Condition
    ended: Ended | None
    entry: Entry
    replica: Site | None  # The DataParallel whose replica is running.
    model: Running | None


class Operand(NamedTuple):
    tensor: Value  # A Tensor, or a Choice with some.
    node: ir.Expr | None
    accepts: Accepts = "none"
    role: Literal["", "weights", "index", "unread"] = ""  # "unread" is given to code that may move it itself.
    nested: bool = False  # The node is a list that holds the tensor.

    @property
    def text(self) -> str:
        """A short form of it for a message, or nothing."""
        return syntax.describe(self.node)

    @property
    def name(self) -> str:
        """Its text, if it is a name or a chain of attributes."""
        return syntax.dotted(self.node)


class Meeting(NamedTuple):
    """Two operands of one operation that are not plainly on the same device."""

    point: Point
    operation: str
    first: Operand
    second: Operand


class HostUse(NamedTuple):
    """A tensor is used where it has to be on the CPU."""

    point: Point
    kind: Literal["numpy", "converted", "lengths", "rng", "pin", "legacy"]
    operation: str
    operand: Operand


class Collective(NamedTuple):
    point: Point
    operation: str
    operand: Operand
    backend: Value  # Markers that name it. None in library code, which has to work with any.
    shares_node: Condition  # Where this is not the first rank of its node, and sees the same GPUs as that one.


class Sides(NamedTuple):
    """Where a process of a job with several is the first, and where it is another."""

    first: Condition
    others: Condition


# "waits" for all the ranks; "runs" or "trains" a DistributedDataParallel model; "restores" one or its optimizer;
# "writes" or "reads" a file; calls "unread" code, which may wait or share state.
StepKind: TypeAlias = Literal["waits", "may wait", "runs", "trains", "restores", "writes", "reads", "unread"]


class RankStep(NamedTuple):
    """A process does something that concerns the other ranks."""

    point: Point
    kind: StepKind
    operation: str
    sides: Sides
    subject: Value  # The file, or what is restored. For unread code, whether it is given any state.


class GpuNumbered(NamedTuple):
    """A GPU is picked by a number that may be the global rank."""

    point: Point
    number: Unknown


class RankGiven(NamedTuple):
    """A number is the global rank."""

    number: Unknown


class OneNode(NamedTuple):
    """The program shows that all its ranks are on one machine."""


class Drawn(NamedTuple):
    """Random numbers are drawn with an explicit generator, or with a sampler's own."""

    point: Point
    operation: str
    result: Value
    generator: Value  # A tensor on the generator's device.
    sampler: bool = False


class Placed(NamedTuple):
    """A tensor or module is sent to a device."""

    point: Point
    before: Value
    after: Value
    node: ir.Expr | None


class MoveDropped(NamedTuple):
    point: Point
    operand: Operand
    method: str
    has_arguments: bool


class MoveOverridden(NamedTuple):
    """A module's own `to`, `cuda` or `cpu` has no `return` with a value."""

    point: Point
    method: str


class LeafUsed(NamedTuple):
    """A tensor is used as only a leaf can be."""

    point: Point
    use: Literal["optimizer", "grad", "attribute", "rebound"]
    tensor: Value


class EarlyRead(NamedTuple):
    point: Point
    copy: Site


class CudaUsed(NamedTuple):
    """Something that needs CUDA whatever device was chosen."""

    point: Point
    what: str
    in_worker: tuple[Site, Condition] | None  # The DataLoader, and when this runs in one of its forked workers.
    fixed: bool  # False if it needs CUDA only because that is the chosen device.
    when: Condition
    device: Device = Device("cuda")


class DeviceChosen(NamedTuple):
    """The program uses a device that need not be CUDA."""

    point: Point
    not_cuda: Condition
    is_used: bool  # False where it is only given a name.


class CurrentGpuUsed(NamedTuple):
    """A CUDA call acts on the current GPU while the code around it works on a device of its own."""

    point: Point
    what: str
    device: str


class DeviceDefaulted(NamedTuple):
    point: Point
    callee: str
    parameter: Site
    parameter_name: str
    default: Value
    available: str  # How the caller would name its own device.
    device: Value
    places_model: bool = False
    is_lost: bool = False  # The caller surely meant to pass it on, whatever the default is.


class SettingDropped(NamedTuple):
    """Code has a setting that says where to work, and leaves the callee's parameter for it to its default."""

    point: Point
    callee: str
    parameter: Site
    parameter_name: str
    available: str  # How the caller names it.
    setting: Unknown | None  # Use may yet show it to be a device. None for a flag.


class VisibleDevicesSet(NamedTuple):
    point: Point
    first_use: Value  # Markers.


class HiddenGpuUsed(NamedTuple):
    """A GPU is named by the number it had before CUDA_VISIBLE_DEVICES renumbered it."""

    point: Point
    masked: Site


class Loaded(NamedTuple):
    point: Point
    function: str
    mapped: bool
    onto_first_gpu: bool = False  # In a process that has a rank.


class Saved(NamedTuple):
    point: Point
    wrapper: Value  # Markers that name the wrapper class, where it is one.


class Pickled(NamedTuple):
    """A tensor is written by something other than `torch.save`."""

    point: Point
    function: str
    tensor: Value


class Written(NamedTuple):
    """A file is saved, which a later run of the program may load."""

    point: Point
    file: Value
    contents: dict[str | None, Value]  # By key. None is the key of the whole.


class EarlierFile(NamedTuple):
    """A part of a file that this run did not write."""

    file: Value
    key: str | None
    whole: Unknown

    @property
    def keys_read(self) -> set[str]:
        return {part.name for part in self.whole.derived.values() if part.name and part.parents == (self.whole,)}


class WeightsLoaded(NamedTuple):
    """`load_state_dict` on a module."""

    point: Point
    prefix: Value  # What the module expects. Markers, at the wrapper.
    state: Value  # StateDicts, and a Marker where it is a whole module.
    lenient: bool
    into_meta: Value
    source: EarlierFile | None
    compared: tuple[Value, ...] = ()  # The state dicts concerned, if the program picks among their keys itself.


class KeysRenamed(NamedTuple):
    """The program does something with a state dict or its keys that may allow for their prefix."""

    state: Value


class StateKept(NamedTuple):
    """A project's class that loads its own state keeps a tensor on a device: in an attribute, or for a parameter."""

    site: Site | None
    name: tuple[Class, str | None]
    tensor: Tensor


class StateAdopted(NamedTuple):
    """A part of a checkpoint is stored as it comes."""

    point: Point
    text: str
    taken: Tensor
    name: tuple[Class, str | None]  # None stands for all the state of a parameter.


class WrapperRead(NamedTuple):
    point: Point
    name: str
    wrapper: Site
    kind: str  # The wrapper's class, or empty if `.module` is read from a model that has none.
    when: Condition
    otherwise: Condition  # Where the read succeeds.


class Replicated(NamedTuple):
    """A parallel wrapper needs its model on one device."""

    point: Point
    kind: str
    wrapper: Site
    weights: Value
    expected: Value


class OptimizerUsed(NamedTuple):
    """An optimizer steps, or passes out of sight. There is one event for each distinct group of its parameters."""

    point: Point
    steps: bool
    handed_on: bool  # It is returned, stored or passed on with its model, so it may be stepped out of sight.
    kind: str
    built: Site
    at_build: Value
    weights: Value
    state: Value  # None before there is any.
    replaced: Value  # Markers.
    names: tuple[str, str]  # The model's and the optimizer's.


class LiveStateEdited(NamedTuple):
    point: Point
    tensor: Value


class StepCountersMoved(NamedTuple):
    point: Point
    optimizer: Site
    kind: str
    tensor: Value


class TrainedUnhooked(NamedTuple):
    point: Point
    wrapper: Site
    change: Value  # Markers.


class ProcessStarted(NamedTuple):
    point: Point


class TensorMade(NamedTuple):
    """A tensor is made without a device, in the checked file."""

    site: Site
    entry: int
    names: dict[Hashable, Value]  # Those in scope, from which a device could be taken.
    module: Value  # The one whose method is running, if it has parameters.


class MadeOfTensors(NamedTuple):
    """`torch.tensor` is given a list of tensors that are on a GPU."""

    site: Site


class Returned(NamedTuple):
    """Library code that is given tensors, and makes one, returns a tensor."""

    point: Point
    slot: Hashable  # The call, and the place in its tuple of results.
    result: Operand
    inputs: tuple[tuple[Condition, Value], ...]  # Each with the condition that it is not None.
    through_host: bool  # The function turns tensors into NumPy arrays.


class Filled(NamedTuple):
    """What follows from an input is copied into a tensor that was made without a device."""

    site: Site
    made: Site | None
    source: Tensor


class Handled(NamedTuple):
    """What was made without a device, at this place, is moved, or turned into Python's or NumPy's values."""

    made: Site | None


class ComparedWithText(NamedTuple):
    """A `torch.device` is compared with a string."""

    point: Point
    device: str
    text: str


class GpuCountOption(NamedTuple):
    option: Unknown


class FileRead(NamedTuple):
    """The last event, with what only the whole file shows."""

    has_gpu: Condition
    superseded: frozenset[int]  # The entries that ran with symbolic inputs, though the file calls them with real ones.
    settled: frozenset[int]  # Those of them whose real callers show where the inputs are.
    set_from_outside: frozenset[str]  # Attributes that it sets on something other than `self`, as an owner's move does.


class GpuMadeDefault(NamedTuple):
    """On some path, the default device becomes one that may be a GPU."""

    when: GpuDefault
