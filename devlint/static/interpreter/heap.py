"""Mutable abstract values. Each is a scope of cells, written through the machine so that a write can be undone."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Final, Generic, Literal, TypeVar

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.protocol import Call, Model
from devlint.static.interpreter.values import MISSING, Alternatives, Method, Value

if TYPE_CHECKING:
    from devlint.static.interpreter.machine import Machine

T = TypeVar("T")


class Scope:
    notes: Any = None  # The models' own record of it. The interpreter asks only whether that is empty.

    def __init__(self, birth: Condition = TRUE) -> None:
        self.cells: dict[Hashable, Any] = {}
        self.birth = birth  # The guard it was made under. It does not exist elsewhere.


class Slot(Generic[T]):
    """The key of a cell that no Python name can reach."""

    def __init__(self, default: T) -> None:
        self.default = default

    def of(self, scope: Scope) -> T:
        value: T = scope.cells.get(self, self.default)
        return value

    def set(self, m: Machine, scope: Scope, value: T) -> None:
        m.set(scope, self, value)


CONTENTS: Final = Slot[Any](None)  # The entries of a Seq; the Seq or Table inside an object that is a container.
REST: Final = Slot[Value](MISSING)  # What is stored under keys that are not known.
OPENED: Final = Slot(False)  # Code that was not followed may have given it attributes.

Source = Literal["opaque", "input", "setting", "option", "rank", "data", "suspect"]


class Role:
    """What use or an annotation shows an unknown to be. The models add their own."""

    def __init__(self, *, truthy: bool = False, never_none: bool = False, followed: bool = False) -> None:
        self.truthy = truthy  # Unless it is None.
        self.never_none = never_none
        self.followed = followed  # Tests of it are followed exactly, wherever it came from.


NUMBER: Final = Role()
PLAIN: Final = Role()  # Text, a flag, or a collection of those and numbers.


class FirstPass:
    """Shared by a loop's index and what is computed from it."""

    active = True
    compared = False


class Unknown(Scope):
    """A value with an identity, so that the same question about it gets the same answer.

    `source` is where it came from: an entry's "input", a constructor's "setting", a user's "option", a process's
    "rank", a count or other "data", or code that was not followed ("opaque"). It is "suspect" if that code computed it
    from the very thing that the models track.
    """

    parents: tuple[Unknown, ...] = ()  # What it is an item of, or was computed from.
    root: Unknown | None = None  # The outermost container that it is an item of.
    owner: Instance | None = None  # The object that it is an attribute of.
    key_of: Table | None = None  # The dict for whose every other key it stands.
    default: Value = MISSING  # An option's default.
    site: Site | None = None
    optional: bool | None = None  # True for a parameter whose default is None; False for what is never None.
    least: int | None = None  # The lowest that it can be, if it is a number.
    is_computed = False  # From other values, by a pure function.
    first_pass: FirstPass | None = None
    made: tuple[Hashable, Call] | None = None  # The function and call that gave it, until anything may have moved it.
    trust: int | None = None  # In facts about it, where its source and role do not say.
    birth = TRUE

    def __init__(self, source: Source = "opaque", name: str = "", role: Role | None = None) -> None:
        self.cells = {}
        self.derived: dict[Hashable, Unknown] = {}  # Its attributes and items, each made on first use.
        self.answers: dict[Hashable, Condition] = {}
        self.exceeds: dict[int, Condition] = {}
        self.source = source
        self.name = name
        self.role = role

    def is_blank(self) -> bool:
        """Whether nothing has been learnt about it."""
        asked = self.derived or self.answers or self.exceeds
        return not (asked or self.cells or self.notes or self.owner or self.least or self.first_pass)


class Seq(Scope):
    """A list, tuple, set or iterator. Unless it is exact, its entries say what may be in it, not where or how often."""

    # The values before and after the part of unknown length, in a tuple such as `(first, *rest, last)`.
    ends: tuple[tuple[Value, ...], tuple[Value, ...]] = ((), ())

    def __init__(self, birth: Condition, kind: str, entries: Alternatives, exact: bool) -> None:
        self.cells = {CONTENTS: (entries, exact)}
        self.birth = birth
        self.kind = kind

    @property
    def contents(self) -> tuple[Alternatives, bool]:
        contents: tuple[Alternatives, bool] = self.cells[CONTENTS]
        return contents

    def values(self) -> list[Value]:
        return [value for _, value in self.contents[0]]


class Table(Scope):
    """A dict. Constant keys are cells, and REST is whatever the other keys hold."""

    factory: Value = None  # A defaultdict's.
    made_of: tuple[Value, Value] | None = None  # The key and the value that stand for all of a comprehension's.

    def values(self) -> list[Value]:
        return list(self.cells.values())


class Function(Scope):
    owner: Class | None = None
    setter: Function | None = None
    flavour: Literal["plain", "static", "class", "property", "opaque"] = "plain"
    decorators: tuple[Value, ...] = ()  # Other than Python's own. They are not run, and may supply arguments.

    def __init__(self, node: ir.FunctionDef, closure: Frame) -> None:
        self.cells = {}  # Its attributes, and its defaults once they are evaluated.
        self.birth = TRUE
        self.node = node
        self.closure = closure


class Class(Scope):
    def __init__(self, node: ir.ClassDef, frame: Frame) -> None:
        super().__init__()
        self.node = node
        self.frame = frame
        self.fields: list[str] = []
        self.lineage: Lineage | None = None  # Worked out on first use, since bases may need other files.


class Lineage:
    record: Literal["", "dataclass", "tuple"] = ""  # If its constructor comes from its fields.

    complete = True  # Every base is read or is in the tables.

    def __init__(self, cls: Class) -> None:
        self.resolution: list[Class | str] = [cls]  # In method resolution order, with a library's class by its name.
        self.order = [cls]  # Those of them that are read.
        self.libraries: list[str] = []  # Those that are not.


class Instance(Scope, Model):
    """An object of a project's class, of a modelled library class, or of one derived from the other.

    A subclass models a library class, by overriding the methods of `Model`.
    """

    incomplete = False  # Its class has code that is not read.
    is_part = False  # Built by the constructor of the class under check.

    def __init__(self, birth: Condition, site: Site, base: str = "", cls: Class | None = None) -> None:
        self.cells = {}
        self.derived: dict[Hashable, Unknown] = {}  # The attributes that were read but not seen being set.
        self.birth = birth
        self.site = site
        self.base = base  # The full name of the library class that it is or derives from, if that is known.
        self.cls = cls

    @staticmethod
    def ancestors_of(base: str) -> tuple[str, ...]:
        """What a modelled class derives from, where that decides the order of a project's other bases."""
        return ()

    @staticmethod
    def defines(base: str, name: str) -> bool:
        """Whether a modelled class has this method itself, and so hides that of a base listed after it."""
        return False

    @property
    def open(self) -> bool:
        """Whether it may have attributes that were not seen being set."""
        return self.incomplete or OPENED.of(self)


class Frame(Scope):
    """A scope of names: a call, a class body, a comprehension, or a file."""

    function: Function | None = None
    receiver: Value = None
    results: Alternatives = ()  # Each applies where its condition holds and no earlier one does.
    returned: Condition = FALSE
    broken: Condition = FALSE
    left: Condition = FALSE  # Returned, broken out or continued.
    statement: ir.Stmt | None = None  # The latest to start.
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


class Handle(Instance):
    """A library's object that is only used through its methods."""

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return Method(self, name)
