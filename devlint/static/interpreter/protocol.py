"""How models plug into the interpreter, which knows only Python.

A library needs no more than `@models` for its functions and `@models_class` for its objects, which override `Model`.
`Domain` is the other half: the few questions about what is being tracked that belong to no single value.
"""

from __future__ import annotations

import fnmatch
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.conditions import Condition
from devlint.static.interpreter.values import MISSING, Alternatives, Value

if TYPE_CHECKING:
    from devlint.static.interpreter.heap import Frame, Function, Instance
    from devlint.static.interpreter.machine import Machine

V = TypeVar("V")
Kind = TypeVar("Kind", bound="type[Model]")
Elements: TypeAlias = "tuple[Alternatives, bool]"  # What iterating gives, and whether exactly that, in that order.
Entered: TypeAlias = "tuple[Value, Callable[[], object]]"  # What `as` binds, and what to do on leaving.


class Call:
    """Evaluated arguments. A method's receiver is passed beside them."""

    def __init__(
        self, site: Site, args: list[Value], keywords: dict[str, Value] | None = None, node: ir.Call | None = None
    ) -> None:
        self.site = site
        self.args = args
        self.keywords = keywords or {}
        self.node = node
        self.nodes = node.args if node is not None and len(node.args) == len(args) else ()
        self.name = ""  # The library function being called, if it is one.
        self.open_args = False  # A `*` argument of unknown length was left out.
        self.spread_args: Value = None  # It and the arguments after it, as one list.
        self.open_keywords = False  # So was a `**` argument with unknown keys.
        self.spread: Value = None  # That argument.

    def get(self, position: int | None, *names: str, default: Value = None) -> Value:
        if position is not None and position < len(self.args):
            return self.args[position]
        for name in names:
            if name in self.keywords:
                return self.keywords[name]
        return default

    def has(self, position: int | None, *names: str) -> bool:
        return self.get(position, *names, default=MISSING) is not MISSING

    def node_of(self, position: int | None, *names: str) -> ir.Expr | None:
        if position is not None and position < len(self.nodes):
            return self.nodes[position]
        if self.node is None:
            return None
        return next((node for name, node in self.node.keywords if name in names), None)

    def values(self) -> list[Value]:
        return [*self.args, *self.keywords.values()]

    @property
    def receiver_node(self) -> ir.Expr | None:
        return self.node.func.value if self.node and isinstance(self.node.func, ir.Attribute) else None

    def with_args(self, args: list[Value], keywords: dict[str, Value] | None = None) -> Call:
        other = Call(self.site, args, self.keywords if keywords is None else keywords, self.node)
        other.name, other.open_args, other.open_keywords = self.name, self.open_args, self.open_keywords
        other.spread, other.spread_args = self.spread, self.spread_args
        return other

    def with_receiver(self, receiver: Value) -> Call:
        """A method call in the form of the function of the same name."""
        other = self.with_args([receiver, *self.args])
        node = self.receiver_node
        other.nodes = (node, *self.nodes) if node is not None else ()
        return other


class Model:
    """What a value does. A result of MISSING, None for a tuple or False for a write leaves it to the interpreter.

    `node` is the expression as written, if there is one.
    """

    def attribute(self, m: Machine, name: str, node: ir.Expr | None) -> Value:
        return MISSING

    def store(self, m: Machine, name: str, value: Value, site: Site, node: ir.Attribute | None) -> bool:
        return False

    def method(self, m: Machine, name: str, call: Call) -> Value:
        """An object gets `__init__`, and the calls of each `Method` that its `attribute` gave."""
        return MISSING

    def call(self, m: Machine, call: Call) -> Value:
        return MISSING

    def item(self, m: Machine, key: Value, site: Site, node: ir.Subscript | None) -> Value:
        return MISSING

    def store_item(self, m: Machine, key: Value, value: Value, site: Site, node: ir.Subscript | None) -> bool:
        return False

    def elements(self, m: Machine, site: Site) -> Elements | None:
        return None

    def unpack(self, m: Machine, count: int, starred: int | None) -> list[Value] | None:
        return None

    def length(self, m: Machine) -> Value:
        return MISSING

    def truth(self, m: Machine) -> Condition | None:
        return None

    def enter(self, m: Machine, node: ir.Expr) -> Entered | None:
        return None

    def escape(self, m: Machine, site: Site | None) -> bool:
        """Code that is not followed gets it."""
        return False

    def another(self) -> Value:
        """A second value of the same kind, where this one stands for many."""
        return MISSING

    def lasts(self) -> bool:
        """Whether an attribute that holds this still does after unfollowed code has assigned to it."""
        return False


class ValueModel(Model, Generic[V]):
    """The model of a value that is not an `Instance`, and so cannot carry its own."""

    def __init__(self, value: V) -> None:
        self.value = value


class Operator(NamedTuple):
    op: str
    left: Value
    right: Value  # MISSING for a unary operator.
    site: Site
    left_node: ir.Expr | None = None
    right_node: ir.Expr | None = None
    in_place: bool = False


class Domain(NamedTuple):
    """What the analysis tracks. Here that is the *place* of some values, which some calls *move*."""

    never_read: frozenset[str]  # Packages that are modelled even where their source is at hand.
    libraries: frozenset[str]  # Packages that a project's bare folder of the same name does not hide.
    neutral_bases: frozenset[str]
    # A value's place: None if it has none, MISSING if that is unknown.
    place_of: Callable[[Value], object]
    is_replaceable: Callable[[Value], bool]  # By unfollowed code that gets its container.
    is_suspect: Callable[[Value], bool]  # A test of it may be a test of a place.
    may_move: Callable[[ir.Block], bool]
    # Whether to follow a call with these arguments. The flag says that the function has often run to no purpose.
    matters: Callable[[Machine, Function, list[Value], bool], bool]
    widen: Callable[[Machine, Alternatives], Alternatives]  # Fewer alternatives that cover the same.
    unbound: Callable[[Machine, str], Value]
    call_unread: Callable[[Machine, Value, Call], Value]
    # A call's frame is ready, with these parameters left to their defaults. The caller's frame is still current.
    on_call: Callable[[Machine, Frame, Call, list[ir.Param]], None]
    on_return: Callable[[Machine, ir.Return, Value], None]
    on_binding: Callable[[Machine, ir.Assign | ir.For, Value], None]
    replacing: Callable[[Machine, ir.Expr, Value], Value]  # The value, with what the target's old one shows of it.
    # These involve several values. They decline as a `Model` does.
    operate: Callable[[Machine, Operator], Value]
    relate: Callable[[Machine, str, Value, Value], Condition | None]
    join: Callable[[Machine, Sequence[Value]], Value]


FunctionModel: TypeAlias = "Callable[[Machine, Call], Value]"
FUNCTIONS: dict[str, FunctionModel] = {}
CLASSES: dict[str, type[Instance]] = {}
_PATTERNS: dict[str, FunctionModel] = {}
_VALUE_MODELS: dict[type, Callable[[Any], Model]] = {}
_NO_MODEL = Model()


def models(*names: str, prefix: str = "") -> Callable[[FunctionModel], FunctionModel]:
    """Register a function as what these library functions do. `*` in a name matches anything."""

    def register(model: FunctionModel) -> FunctionModel:
        for name in names:
            (_PATTERNS if "*" in name else FUNCTIONS)[prefix + name] = model
        return model

    return register


def models_class(*names: str, prefix: str = "") -> Callable[[Kind], Kind]:
    """Register a subclass of `Instance` for the objects of these library classes, and of classes derived from them."""
    return functools.partial(_register, CLASSES, [prefix + name for name in names])


def models_values(*kinds: type) -> Callable[[Kind], Kind]:
    """Register a subclass of `ValueModel` for the abstract values of these types."""
    return functools.partial(_register, _VALUE_MODELS, kinds)


def _register(table: dict[Any, Any], keys: Sequence[object], model: Kind) -> Kind:
    table.update(dict.fromkeys(keys, model))
    return model


@functools.lru_cache(maxsize=4096)
def function_model(name: str) -> FunctionModel | None:
    """The model under this name, or else under the longest pattern that it matches."""
    if name in FUNCTIONS:
        return FUNCTIONS[name]
    # Comparing the start first spares compiling most of the patterns.
    matching = (one for one in _PATTERNS if name.startswith(one.partition("*")[0]) and fnmatch.fnmatchcase(name, one))
    return _PATTERNS.get(max(matching, key=len, default=""))


def model_of(value: Value) -> Model:
    kind = _VALUE_MODELS.get(type(value))
    if kind is not None:
        return kind(value)
    return value if isinstance(value, Model) else _NO_MODEL
