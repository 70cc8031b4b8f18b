"""Decorators that put a class or a function into a table. They are run for that effect, and their result is not used.

A table that holds only some of its entries would mislead. So a script gets those of all that it imports, and any
other file only those of a registry that it defines itself.
"""

from __future__ import annotations

from devlint.static import ir
from devlint.static.interpreter import calls, expressions, imports, names, syntax
from devlint.static.interpreter.heap import Class, Function, Instance
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import Bound

_MAX_FILES = 16
_MAX_ENTRIES = 32


def fill(m: Machine) -> None:
    """Before a script runs, define what its imports register."""
    body = m.checked.module.body
    if not any(map(_does_work, body)):
        return
    units = imports.run_by(m, m.checked, _MAX_FILES)
    decorated = [
        (unit, step)
        for unit in units or ()
        for step in unit.module.body
        if isinstance(step, (ir.ClassDef, ir.FunctionDef)) and step.decorators
    ]
    if units is None or len(decorated) > _MAX_ENTRIES:
        return
    m.program.sees_registries = True
    for unit, step in decorated:
        if any(_registers(names.referent(m, decorator, unit)) for decorator in step.decorators):
            imports.global_of(m, unit, step.name)


def _does_work(step: ir.Stmt) -> bool:
    is_call = isinstance(step, ir.ExprStmt) and isinstance(step.value, ir.Call)
    return is_call or isinstance(step, (ir.For, ir.With)) or imports.is_main(step)


def register(m: Machine, definition: Class | Function) -> None:
    frame, program = m.frame, m.program
    for decorator in definition.node.decorators if frame is frame.unit else ():
        root = syntax.dotted(decorator.func if isinstance(decorator, ir.Call) else decorator).partition(".")[0]
        is_own = frame is m.checked and isinstance(frame.cells.get(root), (Function, Class, Instance))
        if (is_own or program.sees_registries) and _registers(names.referent(m, decorator, frame)):
            program.has_registry = m.registering = True
            calls.invoke(m, expressions.evaluate(m, decorator), Call(m.site(decorator), [definition]))
            m.registering = False


def _registers(decorator: object) -> bool:
    """Whether it is the project's own, and it or a method beside it stores an item."""
    function = decorator.function if isinstance(decorator, Bound) else decorator
    if not isinstance(function, Function):
        return False
    code = function.node.body if function.owner is None else function.owner.node.body
    return any(
        isinstance(node, ir.Assign) and any(isinstance(target, ir.Subscript) for target in node.targets)
        for node in syntax.walk(code)
    )
