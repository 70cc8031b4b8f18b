"""The form of a call, and the table from a library function's name to its model."""

from __future__ import annotations

from collections.abc import Callable

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import MISSING, Value


class Call:
    """Evaluated arguments. A method's receiver is passed beside them."""

    __slots__ = (
        "args",
        "keywords",
        "name",
        "node",
        "nodes",
        "open_args",
        "open_keywords",
        "site",
        "spread",
        "spread_args",
    )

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


Model = Callable[[Machine, Call], Value]
MODELS: dict[str, Model] = {}


def models(*names: str, prefix: str = "") -> Callable[[Model], Model]:
    """Register the decorated function as what these library functions do."""

    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys((prefix + name for name in names), model))
        return model

    return register
