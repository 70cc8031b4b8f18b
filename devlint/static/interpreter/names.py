"""Look up and bind names."""

from __future__ import annotations

import builtins

from devlint.static import ir
from devlint.static.interpreter import expressions, imports, syntax
from devlint.static.interpreter.heap import Frame, Unit, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import MISSING, Api, Choice, Imported, Value, alternatives

_BUILTINS: dict[str, Value] = {name: Api(f"builtins.{name}") for name in [*dir(builtins), "exit", "quit"]}


def look_up(m: Machine, name: str) -> Value:
    frame: Frame | None = m.frame
    while frame is not None:
        value: Value = frame.cells.get(name, MISSING)
        if type(frame) is Unit and (value is MISSING or frame.lazy):
            value = imports.global_of(m, frame, name)
        if value is not MISSING:
            if type(value) is Choice:
                return _settle(m, value)
            return imports.resolve(m, value) if type(value) is Imported else value
        if frame.function is not None and name in frame.function.node.local_names:
            return Unknown(name=name)
        frame = frame.parent
    return _unbound(m, name)


def _settle(m: Machine, choice: Choice) -> Value:
    """The alternatives that are bound and possible here."""
    value = m.narrow(choice)
    if isinstance(value, Choice):
        for _, odd in value.alternatives:
            if odd is MISSING or type(odd) is Imported:
                return m.merge([(at, imports.resolve(m, one)) for at, one in value.alternatives if one is not MISSING])
        return value
    return Unknown() if value is MISSING else imports.resolve(m, value)


def _unbound(m: Machine, name: str) -> Value:
    if name == "__name__":
        return "__main__" if m.frame.unit is m.checked else "imported"
    if name in _BUILTINS and not name.startswith("__"):
        return _BUILTINS[name]
    if (meaning := m.domain.unbound(m, name)) is not MISSING:
        return meaning
    return m.once(("unbound", m.frame.unit.path, name), lambda: Unknown(name=name))


def referent(m: Machine, node: ir.Expr | None, frame: Frame) -> Value:
    """What a name or a chain of attributes, called or not, refers to in this frame. Nothing is called."""
    while isinstance(node, (ir.Call, ir.Subscript)):
        node = node.func if isinstance(node, ir.Call) else node.value
    if node is None or not syntax.dotted(node):
        return Unknown(name=syntax.last_name(node))
    value = expressions.evaluate_in(m, frame, node, m.guard)
    # Where an import has a fallback, the fallback does the same job.
    found = [one for _, one in alternatives(value)]
    return next((one for one in found if isinstance(one, Api)), found[0])


def library_name(value: Value) -> str:
    """The name that a library gives to something, however it was imported. Empty for what the project defines."""
    return value.name.rpartition(".")[2] if isinstance(value, (Api, Unknown)) else ""


def bind(m: Machine, name: str, value: Value) -> None:
    frame = m.frame
    if frame.function is not None:
        node = frame.function.node
        if name in node.global_names:
            frame = frame.unit
        elif name in node.nonlocal_names:
            while frame.parent is not None:
                frame = frame.parent
                if frame.function is not None and name in frame.function.node.local_names:
                    break
    if type(value) is Unknown and not value.name:
        value.name = name
    if name in frame.cells:
        m.write(frame, name, value)
    else:
        # On a path that never bound it the program could not read it, so those paths need no alternative.
        m.set(frame, name, value)
