"""The small language that the analysis reads. libcst's tree is lowered to it once, then dropped.

Nodes carry no position. Each has an `id`, unique in its module and the same every time that text is lowered, from which
a position is worked out only where there is a finding. Syntax that cannot affect a device is not kept: `pass`,
docstrings, `await` and `async`, parentheses, type aliases. `match` becomes an assignment and a chain of `If`.
"""

from __future__ import annotations

from types import EllipsisType
from typing import Literal, NamedTuple, TypeAlias


class Const(NamedTuple):
    id: int
    value: bool | int | float | str | EllipsisType | None  # Negative number literals are folded.


class Opaque(NamedTuple):
    """A value of which nothing is known: bytes, a complex number, a template string, the test of a `case` pattern."""

    id: int
    parts: tuple[Expr, ...]


class Name(NamedTuple):
    id: int
    name: str


class Attribute(NamedTuple):
    id: int
    value: Expr
    attr: str


class Subscript(NamedTuple):
    id: int
    value: Expr
    key: Expr  # `x[a, b]` has a tuple Display.


class Slice(NamedTuple):
    id: int
    lower: Expr | None
    upper: Expr | None
    step: Expr | None


class Starred(NamedTuple):
    id: int
    value: Expr


class Call(NamedTuple):
    id: int
    func: Expr
    args: tuple[Expr, ...]
    keywords: tuple[tuple[str | None, Expr], ...]  # No name for `**`.


class BinOp(NamedTuple):
    id: int
    op: str  # As written: "+", "//", "@", ...
    left: Expr
    right: Expr


class UnaryOp(NamedTuple):
    id: int
    op: str  # "not", "-", "+" or "~"
    operand: Expr


class BoolOp(NamedTuple):
    id: int
    op: str  # "and" or "or"
    left: Expr
    right: Expr


class Compare(NamedTuple):
    """One comparison. A chain is lowered to `and`."""

    id: int
    op: str  # As written: "==", "<", "is not", "not in", ...
    left: Expr
    right: Expr


class IfExp(NamedTuple):
    id: int
    test: Expr
    body: Expr
    orelse: Expr


class Display(NamedTuple):
    id: int
    kind: Literal["list", "tuple", "set"]
    items: tuple[Expr, ...]


class DictDisplay(NamedTuple):
    id: int
    items: tuple[tuple[Expr | None, Expr], ...]  # No key for `**`.


class Clause(NamedTuple):
    target: Expr
    iterable: Expr
    conditions: tuple[Expr, ...]


class Comprehension(NamedTuple):
    id: int
    kind: Literal["list", "set", "dict", "generator"]
    key: Expr | None  # For "dict" only.
    element: Expr
    clauses: tuple[Clause, ...]


class FString(NamedTuple):
    id: int
    parts: tuple[Expr, ...]  # Text is a Const. A field with a format spec or `=` is wrapped in Opaque.


class NamedExpr(NamedTuple):
    id: int
    name: str
    value: Expr


class Yield(NamedTuple):
    id: int
    value: Expr | None
    delegates: bool  # `yield from`


class Lambda(NamedTuple):
    id: int
    function: FunctionDef  # Named "<lambda>", with one Return.


class Assign(NamedTuple):
    id: int
    targets: tuple[Expr, ...]
    value: Expr


class AnnAssign(NamedTuple):
    id: int
    target: Expr
    annotation: Expr
    value: Expr | None


class AugAssign(NamedTuple):
    id: int
    op: str  # Without the "=".
    target: Expr
    value: Expr


class ExprStmt(NamedTuple):
    id: int
    value: Expr


class Return(NamedTuple):
    id: int
    value: Expr | None


class Raise(NamedTuple):
    id: int
    value: Expr | None


class Assert(NamedTuple):
    id: int
    test: Expr


class Delete(NamedTuple):
    id: int
    targets: tuple[Expr, ...]


class Break(NamedTuple):
    id: int


class Continue(NamedTuple):
    id: int


class If(NamedTuple):
    id: int
    test: Expr
    body: Block
    orelse: Block


class While(NamedTuple):
    id: int
    test: Expr
    body: Block
    orelse: Block


class For(NamedTuple):
    id: int
    target: Expr
    iterable: Expr
    body: Block
    orelse: Block


class With(NamedTuple):
    id: int
    items: tuple[tuple[Expr, Expr | None], ...]  # Each context manager, and the target of its `as`.
    body: Block


class Handler(NamedTuple):
    exception: Expr | None
    name: str | None
    body: Block


class Try(NamedTuple):
    id: int
    body: Block
    handlers: tuple[Handler, ...]
    orelse: Block
    finalbody: Block


class Param(NamedTuple):
    id: int
    name: str
    kind: Literal["positional", "keyword", "*", "**"]  # "keyword" is keyword-only.
    annotation: Expr | None  # A quoted annotation stays a Const.
    default: Expr | None


class FunctionDef(NamedTuple):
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


class ClassDef(NamedTuple):
    id: int  # Its position is that of the name.
    name: str
    bases: tuple[Expr, ...]
    body: Block
    decorators: tuple[Expr, ...]


class Import(NamedTuple):
    id: int
    names: tuple[tuple[str, str | None], ...]  # Each dotted name, and its alias.


class ImportFrom(NamedTuple):
    id: int
    module: str  # Empty for `from . import x`.
    level: int
    names: tuple[tuple[str, str | None], ...]  # ("*", None) for a star import.


class Module(NamedTuple):
    body: Block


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
