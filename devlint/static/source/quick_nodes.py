"""Have libcst build its nodes without two safeguards, which together take much of its parser's time.

Both protect code that builds trees by hand: each node validates itself, and is frozen, so sets its fields by a detour.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from typing import Any

import libcst

# Nearly all the nodes of any file. For a rarer class, making a constructor would cost more than it saves.
_COMMONEST = """SimpleWhitespace Name Newline Comma TrailingWhitespace Dot Attribute SimpleStatementLine Call Arg Expr
SimpleString Integer AssignTarget Assign AssignEqual Comment Element LeftSquareBracket RightSquareBracket IndentedBlock
ParenthesizedWhitespace EmptyLine Subscript SubscriptElement Index Param BinaryOperation LeftParen RightParen If"""


def switch_on(undo: contextlib.ExitStack) -> None:
    """For the whole process, until `undo` is closed."""

    def replace(kind: type, name: str, value: object) -> None:
        undo.callback(setattr, kind, name, vars(kind)[name])
        setattr(kind, name, value)

    replace(libcst.CSTNode, "__post_init__", staticmethod(tuple))  # Any cheap built-in will do.
    for name in _COMMONEST.split():
        kind = getattr(libcst, name)
        replace(kind, "__init__", _plain_constructor(kind))
        replace(kind, "__setattr__", object.__setattr__)
        replace(kind, "__delattr__", object.__delattr__)  # Python takes the quick way only if both are plain.


@functools.cache
def _plain_constructor(kind: Any) -> Any:
    fields = dataclasses.fields(kind)
    lines = [f"def __init__(self, {', '.join(field.name for field in fields)}):"]
    names: dict[str, Any] = {}
    for field in fields:
        value = field.name
        if field.default_factory is not dataclasses.MISSING:
            names[f"make_{value}"] = field.default_factory
            value = f"make_{value}() if {value} is ... else {value}"
        lines.append(f"    self.{field.name} = {value}")
    exec("\n".join(lines), names)  # As `dataclasses` itself does. The text holds nothing but libcst's names of fields.
    optional = fields[len(fields) - len(kind.__init__.__defaults__ or ()) :]
    names["__init__"].__defaults__ = tuple(
        ... if one.default is dataclasses.MISSING else one.default for one in optional
    )
    return names["__init__"]
