"""Bind a call's arguments to a function's parameters."""

from __future__ import annotations

from devlint.static.interpreter import calls, containers
from devlint.static.interpreter.heap import REST, Frame, Function, Seq, Table, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Value


def bind(m: Machine, frame: Frame, function: Function, call: Call, receiver: Value) -> None:
    args = call.args if receiver is MISSING else [receiver, *call.args]
    keywords = dict(call.keywords)
    cells = frame.cells
    position, defaulted = 0, []
    for param in function.node.params:
        value: Value
        if param.kind == "*":
            value, position = m.seq(args[position:], "tuple"), len(args)
            if call.open_args:
                containers.extend(m, value, call.spread_args)
        elif param.kind == "**":
            value = Table(m.guard)
            value.cells.update(keywords.items())
            if call.open_keywords:
                value.cells[REST] = Unknown()
        elif param.kind == "positional" and position < len(args):
            value = args[position]
            position += 1
        elif param.name in keywords:
            value = keywords.pop(param.name)
        elif call.open_keywords or (call.open_args and param.kind == "positional"):
            spread = call.spread_args.contents[0] if isinstance(call.spread_args, Seq) else ()
            alike = len(spread) == 1 and param.default is None and not call.open_keywords
            value = spread[0][1] if alike and m.places(spread[0][1]) else Unknown(name=param.name)
        elif param.default is None:
            value = Unknown("option" if function.decorators else "opaque", param.name)
        else:
            value = calls.default_of(m, function, param)
            defaulted.append(param)
        cells[param.name] = value
    if args and function.owner is not None:
        frame.receiver = args[0]
    m.domain.on_call(m, frame, call, defaulted)
