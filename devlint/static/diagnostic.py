"""What the analysis takes and gives. Places are IR nodes here; lines and columns are worked out afterwards."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol, TypeVar

from devlint.knowledge.catalog import Severity
from devlint.static import ir

T = TypeVar("T")


class Sources(Protocol):
    """The analysis's only view of the disk, so that a cache can know all that a result depended on."""

    def module(self, path: str) -> ir.Module | None:
        """The lowered file at this absolute path, or None if it cannot be read or parsed."""

    def is_file(self, path: str) -> bool: ...

    def is_dir(self, path: str) -> bool: ...

    def target(self, path: str) -> str:
        """Where the path leads if it is a link, and otherwise the path."""

    def shared(self, path: str, make: Callable[[Sources], T]) -> T:
        """This file's index of other files, made once for all checks from the sources that `make` gets."""


class Site(NamedTuple):
    path: str  # Absolute.
    node: int


class Label(NamedTuple):
    site: Site
    message: str


Unfollowed = Literal["call", "model"]
# Whether a GPU is made the default device: by merely importing a file, or only by running it.
GpuDefault = Literal["", "on import", "when run"]


class FixKind(enum.Enum):
    ADD_MAP_LOCATION = enum.auto()  # At a load call.
    MOVE_BEFORE = enum.auto()  # At a model's move call, whose statement goes above the statement that holds `anchor`.
    ADD_DEVICE = enum.auto()  # At a factory call. `text` is the device's expression, valid there.
    REGISTER_BUFFER = enum.auto()  # At the target of `self.name = value`.
    USE_CONTAINER = enum.auto()  # At the target of `self.name = value`. `text` is "ModuleList" or "ModuleDict".
    ASSIGN_RESULT = enum.auto()  # At a move call that is a statement of its own.
    ADD_CPU = enum.auto()  # At an expression that is a tensor.


class FixHint(NamedTuple):
    """A remedy that fits what the analysis saw. Whether the syntax allows it is for the fixer to decide."""

    kind: FixKind
    site: Site
    text: str = ""
    anchor: Site | None = None


class Diagnostic(NamedTuple):
    code: str
    severity: Severity
    message: str
    primary: Label  # Always in the file being checked.
    related: tuple[Label, ...]  # The cause first.
    help: str
    cause: Site  # Findings with one code and one cause are merged at output.
    fix: FixHint | None = None


class Analysis(NamedTuple):
    diagnostics: tuple[Diagnostic, ...]
    notes: tuple[Label, ...]  # Where the analysis lost track of something or reached a bound, for `-v`.
    gave_up: tuple[Label, ...] = ()  # Code that was left unchecked. Users must hear of it even without `-v`.
    unfollowed: tuple[Unfollowed, ...] = ()  # One for each place. `notes` says where they are.
    gpu_default: GpuDefault = ""
    # If asked for: where each expression's tensor, module or device may be, over all the times that it was evaluated.
    devices: tuple[tuple[Site, tuple[str, ...]], ...] = ()
