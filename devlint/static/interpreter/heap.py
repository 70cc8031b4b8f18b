"""Mutable abstract values. Each is a scope of cells, written through the machine so that a write can be undone."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Final, Literal

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.values import MISSING, Alternatives, Value

# Cells that no Python name can reach.
TENSOR: Final = "#tensor"  # A parameter's value; what an unknown is, if it is a tensor.
CONTENTS: Final = "#contents"  # The Seq or Table inside a container module or a dataset.
REST: Final = "#rest"  # What is stored under keys that are not known.


class Scope:
    def __init__(self, birth: Condition = TRUE) -> None:
        self.cells: dict[Hashable, Any] = {}
        self.birth = birth  # The guard it was made under. It does not exist elsewhere.


Source = Literal["opaque", "input", "setting", "option", "rank", "data", "device"]
Role = Literal["", "tensor", "shaped", "tensors", "module", "number", "shape", "plain", "host", "batch", "device"]


class Unknown(Scope):
    """A value with an identity, so that the same question about it gets the same answer.

    `source` is where it came from: an entry's "input", a constructor's "setting", a user's "option", a process's
    "rank", a count or other "data", something computed from a "device", or code that was not followed ("opaque").
    `role` is what use or an annotation shows it to be: "shaped" has a `.shape`, "tensors" is a collection of them,
    "host" is never on a GPU, and a "batch" is a tensor or any nest of them.
    """

    view: Value = None  # The tensor it is, if it is one.
    sure = False  # Whether the view holds without further evidence.
    parents: tuple[Unknown, ...] = ()  # It is a tensor if one of these is.
    root: Unknown | None = None  # The input whose device it shares.
    weights: Parameter | None = None  # Its parameters, if it is a module.
    default: Value = MISSING  # An option's default.
    site: Site | None = None
    entry = 0
    optional = False  # A parameter whose default is None.
    carried = False  # For a device: some input tensor is on it.
    birth = TRUE

    def __init__(self, source: Source = "opaque", name: str = "", role: Role = "") -> None:
        self.cells = {}
        self.derived: dict[Hashable, Any] = {}  # Its attributes, items and facts, each made on first use.
        self.source = source
        self.name = name
        self.role = role


class Parameter(Scope):
    """A parameter or buffer, which moves in place. One stands for all the weights of a layer that is not read."""

    called = False  # Its module has run.
    copy_of: tuple[Parameter, Site] | None = None
    members: tuple[Parameter, ...] = ()  # Set if this stands for several that were in the same place.
    slots_of: Instance | None = None  # Set if this stands for an optimizer's state tensors.

    def __init__(
        self, birth: Condition, tensor: Value, kind: Literal["parameter", "buffer", "transient"] = "parameter"
    ) -> None:
        self.cells = {TENSOR: tensor}
        self.birth = birth
        self.kind = kind  # A "transient" buffer is left out of the state dict.


class Seq(Scope):
    """A list, tuple, set or iterator. Unless it is exact, its entries say what may be in it, not where or how often."""

    # The values before and after the part of unknown length, in a tuple such as `(*x.shape, x.device)`.
    ends: tuple[tuple[Value, ...], tuple[Value, ...]] = ((), ())

    def __init__(self, birth: Condition, kind: str, entries: Alternatives, exact: bool) -> None:
        self.cells = {CONTENTS: (entries, exact)}
        self.birth = birth
        self.kind = kind

    @property
    def contents(self) -> tuple[Alternatives, bool]:
        contents: tuple[Alternatives, bool] = self.cells[CONTENTS]
        return contents


class Table(Scope):
    """A dict. Constant keys are cells, and REST is whatever the other keys hold."""

    factory: Value = None  # A defaultdict's.


class Function(Scope):
    owner: Class | None = None
    setter: Function | None = None
    flavour: Literal["plain", "static", "class", "property", "opaque"] = "plain"
    decorated = False  # By something unknown, which may supply arguments.
    no_grad = False

    def __init__(self, node: ir.FunctionDef, closure: Frame) -> None:
        self.cells = {}  # Its attributes, and its defaults once they are evaluated.
        self.birth = TRUE
        self.node = node
        self.closure = closure


class Class(Scope):
    record = False  # A dataclass or NamedTuple, whose constructor comes from its fields.

    def __init__(self, node: ir.ClassDef, frame: Frame) -> None:
        super().__init__()
        self.node = node
        self.frame = frame
        self.fields: list[str] = []
        self.lineage: Lineage | None = None  # Worked out on first use, since bases may need other files.


class Lineage:
    def __init__(self, order: list[Class], libraries: list[str], complete: bool) -> None:
        self.order = order  # The classes that are read, in method resolution order.
        self.libraries = libraries  # The bases that are not.
        self.complete = complete  # Every base is read or is in the tables.


class Instance(Scope):
    """An object of a project's class, of a modelled library class, or of one derived from the other."""

    is_module = False
    weights: Parameter | None = None  # Those that are not attributes: a built-in layer's, or unseen submodules'.
    open = False  # It may have attributes that were not seen being set.

    def __init__(self, birth: Condition, cls: Class | None, api: str, site: Site) -> None:
        self.cells = {}
        self.derived: dict[Hashable, Any] = {}
        self.birth = birth
        self.cls = cls
        self.api = api  # The library class that it is or derives from. Empty if there is none.
        self.site = site


Module = Instance | Unknown  # What can stand for an nn.Module.


class Frame(Scope):
    """A scope of names: a call, a class body, a comprehension, or a file."""

    function: Function | None = None
    receiver: Value = None
    results: Alternatives = ()  # Each applies where its condition holds and no earlier one does.
    returned: Condition = FALSE
    broken: Condition = FALSE
    left: Condition = FALSE  # Returned, broken out or continued.
    defaulted: Site | None = None  # The call, if it left the device parameter to a default of None.
    yields: list[tuple[Condition, Value]] | None = None
    defining: Class | None = None

    def __init__(self, birth: Condition, unit: Unit, parent: Frame | None) -> None:
        self.cells = {}
        self.birth = birth  # Narrowed as paths return, since their locals no longer matter.
        self.unit = unit
        self.parent = parent


class Unit(Frame):
    """A file. The one being checked runs from the top; any other runs only the statements that a name needs."""

    def __init__(self, path: str, module: ir.Module, lazy: bool) -> None:
        super().__init__(TRUE, self, None)
        self.path = path
        self.module = module
        self.lazy = lazy
        self.started: set[int] = set()
        self.looked_up: set[str] = set()
        self.stars: list[tuple[str, int]] = []
