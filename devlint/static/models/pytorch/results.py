"""What library code returns, and what becomes of the tensors that it makes on the CPU."""

from __future__ import annotations

from devlint.static import ir
from devlint.static.interpreter import facts, syntax
from devlint.static.interpreter.conditions import TRUE
from devlint.static.interpreter.heap import Frame, Seq, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Value, among
from devlint.static.models import relevance
from devlint.static.models.pytorch import tensors
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import Operand, Returned

_GIVEN = Slot[tuple[Value, ...]](())  # On a frame: its arguments, which its code may rebind.


def note_call(m: Machine, frame: Frame, function: ir.FunctionDef) -> None:
    if m.entry and frame.unit is m.checked and relevance.makes_a_tensor(function.body):
        frame.cells[_GIVEN] = tuple(frame.cells[one.name] for one in function.params)


def note_return(m: Machine, node: ir.Return, value: Value) -> None:
    frame = m.frame
    if frame.function is None or not (given := _GIVEN.of(frame)):
        return
    inputs = tuple(
        (m.logic.negate(facts.is_none(m, one)) if isinstance(one, Unknown) else TRUE, tensors.view(m, one))
        for one in filter(tensors.may_be_one, given)
    )
    through_host = syntax.summarise(frame.function.node.body).calls >= {"cpu", "numpy"}
    is_tuple = isinstance(value, Seq) and value.kind == "tuple"
    for position, part in enumerate(value.values() if isinstance(value, Seq) and is_tuple else [value]):
        if tensors.may_be_one(part) and not among(part, Seq):
            result = Operand(tensors.view(m, part), None if is_tuple else node.value)
            m.emit(Returned(point(m, m.site(node)), (frame, position), result, inputs, through_host))
