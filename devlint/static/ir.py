"""The small language that the analysis reads. libcst's tree is lowered to it once, then dropped.

Nodes carry no position. Each has an `id`, unique in its module and the same every time that text is lowered, from which
a position is worked out only where there is a finding. Syntax that cannot affect a device is not kept: `pass`,
docstrings, `await` and `async`, parentheses, type aliases. `match` becomes an assignment and a chain of `If`.
"""

from __future__ import annotations

from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Self, dataclass_transform

    # mypy compares named tuples field by field, which takes minutes for ones this recursive. It compares these by name.
    @dataclass_transform(frozen_default=True)
    class _Node(tuple[Any, ...]):
        def _replace(self, **fields: Any) -> Self: ...

else:
    from typing import NamedTuple as _Node


class Const(_Node):
    id: int
    value: bool | int | float | str | EllipsisType | None  # Negative number literals are folded.


class Opaque(_Node):
    """A value of which nothing is known: bytes, a complex number, a template string, the test of a `case` pattern."""

    id: int
    parts: tuple[Expr, ...]


class Name(_Node):
    id: int
    name: str


class Attribute(_Node):
    id: int
    value: Expr
    attr: str


class Subscript(_Node):
    id: int
    value: Expr
    key: Expr  # `x[a, b]` has a tuple Display.


class Slice(_Node):
    id: int
    lower: Expr | None
    upper: Expr | None
    step: Expr | None


class Starred(_Node):
    id: int
    value: Expr


class Call(_Node):
    id: int
    func: Expr
    args: tuple[Expr, ...]
    keywords: tuple[tuple[str | None, Expr], ...]  # No name for `**`.


class BinOp(_Node):
    id: int
    op: str  # As written: "+", "//", "@", ...
    left: Expr
    right: Expr


class UnaryOp(_Node):
    id: int
    op: str  # "not", "-", "+" or "~"
    operand: Expr


class BoolOp(_Node):
    id: int
    op: str  # "and" or "or"
    left: Expr
    right: Expr


class Compare(_Node):
    """One comparison. A chain is lowered to `and`."""

    id: int
    op: str  # As written: "==", "<", "is not", "not in", ...
    left: Expr
    right: Expr


class IfExp(_Node):
    id: int
    test: Expr
    body: Expr
    orelse: Expr


class Display(_Node):
    id: int
    kind: Literal["list", "tuple", "set"]
    items: tuple[Expr, ...]


class DictDisplay(_Node):
    id: int
    items: tuple[tuple[Expr | None, Expr], ...]  # No key for `**`.


class Clause(_Node):
    target: Expr
    iterable: Expr
    conditions: tuple[Expr, ...]


class Comprehension(_Node):
    id: int
    kind: Literal["list", "set", "dict", "generator"]
    key: Expr | None  # For "dict" only.
    element: Expr
    clauses: tuple[Clause, ...]


class FString(_Node):
    id: int
    parts: tuple[Expr, ...]  # Text is a Const. A field with a format spec or `=` is wrapped in Opaque.


class NamedExpr(_Node):
    id: int
    name: str
    value: Expr


class Yield(_Node):
    id: int
    value: Expr | None
    delegates: bool  # `yield from`


class Lambda(_Node):
    id: int
    function: FunctionDef  # Named "<lambda>", with one Return.


class Assign(_Node):
    id: int
    targets: tuple[Expr, ...]
    value: Expr


class AnnAssign(_Node):
    id: int
    target: Expr
    annotation: Expr
    value: Expr | None


class AugAssign(_Node):
    id: int
    op: str  # Without the "=".
    target: Expr
    value: Expr


class ExprStmt(_Node):
    id: int
    value: Expr


class Return(_Node):
    id: int
    value: Expr | None


class Raise(_Node):
    id: int
    value: Expr | None


class Assert(_Node):
    id: int
    test: Expr


class Delete(_Node):
    id: int
    targets: tuple[Expr, ...]


class Break(_Node):
    id: int


class Continue(_Node):
    id: int


class If(_Node):
    id: int
    test: Expr
    body: Block
    orelse: Block


class While(_Node):
    id: int
    test: Expr
    body: Block
    orelse: Block


class For(_Node):
    id: int
    target: Expr
    iterable: Expr
    body: Block
    orelse: Block


class With(_Node):
    id: int
    items: tuple[tuple[Expr, Expr | None], ...]  # Each context manager, and the target of its `as`.
    body: Block


class Handler(_Node):
    exception: Expr | None
    name: str | None
    body: Block


class Try(_Node):
    id: int
    body: Block
    handlers: tuple[Handler, ...]
    orelse: Block
    finalbody: Block


class Param(_Node):
    id: int
    name: str
    kind: Literal["positional", "keyword", "*", "**"]  # "keyword" is keyword-only.
    annotation: Expr | None  # A quoted annotation stays a Const.
    default: Expr | None


class FunctionDef(_Node):
    id: int  # Its position is that of the name.
    name: str
    params: tuple[Param, ...]
    returns: Expr | None
    body: Block
    decorators: tuple[Expr, ...]
    local_names: frozenset[str]  # Every name bound in this scope, less comprehension targets and the two sets below.
    global_names: frozenset[str]
    nonlocal_names: frozenset[str]
    is_generator: bool


class ClassDef(_Node):
    id: int  # Its position is that of the name.
    name: str
    bases: tuple[Expr, ...]
    body: Block
    decorators: tuple[Expr, ...]


class Import(_Node):
    id: int
    names: tuple[tuple[str, str | None], ...]  # Each dotted name, and its alias.


class ImportFrom(_Node):
    id: int
    module: str  # Empty for `from . import x`.
    level: int
    names: tuple[tuple[str, str | None], ...]  # ("*", None) for a star import.


class Module(_Node):
    body: Block
    cell_starts: tuple[int, ...] = ()  # For a notebook, the lowest id that a node of each cell can have.


Expr: TypeAlias = (
    Const
    | Opaque
    | Name
    | Attribute
    | Subscript
    | Slice
    | Starred
    | Call
    | BinOp
    | UnaryOp
    | BoolOp
    | Compare
    | IfExp
    | Display
    | DictDisplay
    | Comprehension
    | FString
    | NamedExpr
    | Yield
    | Lambda
)
Stmt: TypeAlias = (
    Assign
    | AnnAssign
    | AugAssign
    | ExprStmt
    | Return
    | Raise
    | Assert
    | Delete
    | Break
    | Continue
    | If
    | While
    | For
    | With
    | Try
    | FunctionDef
    | ClassDef
    | Import
    | ImportFrom
)
Block: TypeAlias = tuple[Stmt, ...]
