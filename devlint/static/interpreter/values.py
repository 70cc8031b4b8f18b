"""Immutable abstract values. Constants stand for themselves; the mutable values are in `heap`."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Final, NamedTuple, Protocol, TypeAlias, TypeVar

from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import TRUE, Condition

if TYPE_CHECKING:
    from devlint.static.interpreter.heap import Class, Function, Scope, Unit

T = TypeVar("T")


class Missing(enum.Enum):
    MISSING = enum.auto()


MISSING: Final = Missing.MISSING  # An unbound name, attribute or key.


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


class Choice(NamedTuple):
    """A few alternatives, none of them a Choice, under conditions that exclude each other."""

    alternatives: tuple[tuple[Condition, Value], ...]


class Record(Protocol):
    """Any named tuple: one of those above, or a value that a model defines."""

    @property
    def _fields(self) -> tuple[str, ...]: ...

    def __hash__(self) -> int: ...


Constant: TypeAlias = bool | int | float | str | None
Value: TypeAlias = "Constant | Missing | Record | Scope"
Alternatives: TypeAlias = "tuple[tuple[Condition, Value], ...]"


def is_constant(value: Value) -> bool:
    return value is None or isinstance(value, (str, int, float))


def alternatives(value: Value) -> Alternatives:
    return value.alternatives if type(value) is Choice else ((TRUE, value),)


# Where control is


class Calls(NamedTuple):
    """The calls that are under way, the innermost first."""

    site: Site
    outer: Calls | None
    guard: Condition


class Ended(NamedTuple):
    """The conditions under which the program has raised or exited."""

    when: Condition
    earlier: Ended | None


def among(value: Value, kind: type[T]) -> list[T]:
    """The alternatives of one type, without their conditions."""
    if isinstance(value, Choice):
        return [one for _, one in value.alternatives if isinstance(one, kind)]
    return [value] if isinstance(value, kind) else []
