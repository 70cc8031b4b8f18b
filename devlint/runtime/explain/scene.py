"""What a traceback shows: the modules that were running, and the tensors at hand where it failed."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Iterator
from types import FrameType
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.live.frames import VISIBLE, Place, Stop, stack_of
from devlint.runtime import objects
from devlint.runtime.explain.expression import tensors_named

Kind = Literal["input", "parameter", "buffer", "attribute", "variable"]

_DEVICE = re.compile(r"\b(?:cpu|meta|(?:cuda|mps|xpu|hpu|mtia|npu|xla|lazy):\d+)\b")


class Operand(NamedTuple):
    kind: Kind
    name: str  # Within `owner`, if it has one.
    tensor: Tensor
    owner: nn.Module | None = None


class Call(NamedTuple):
    module: nn.Module
    inputs: list[Operand]


class Scene:
    def __init__(self, error: BaseException) -> None:
        self.message = str(error)
        self.devices = {torch.device(name) for name in _DEVICE.findall(self.message)}
        self.calls: list[Call] = []  # Outermost first.
        self.optimizer: Optimizer | None = None
        entries = stack_of(error)[::-1]
        for entry in entries:
            self._visit(entry.frame)
        outside = [entry for entry in entries if entry.author in VISIBLE]
        users = [entry for entry in outside if entry.author == "user"] or outside
        self.place = Place.of(users[-1].site) if users else None
        # An error from a worker is raised anew, by a line that computed nothing.
        self.by_raise_statement = bool(entries) and _is_raise(entries[-1])
        self.operands = self._operands(entries, outside[-1] if outside else None)

    def _visit(self, frame: FrameType) -> None:
        this, names = frame.f_locals.get("self"), frame.f_locals
        if isinstance(this, Optimizer) and frame.f_code.co_name == "step":
            self.optimizer = this
        elif isinstance(this, nn.Module) and frame.f_code.co_name != "__init__":
            self.optimizer = None  # The failure is in a closure.
            if not self.calls or self.calls[-1].module is not this:
                self.calls.append(Call(this, []))
            # These are the inputs as they came. `forward` may have rebound its own names for them.
            if frame.f_code.co_name == "_call_impl" and not self.calls[-1].inputs:
                self.calls[-1].inputs.extend(_inputs(this, names.get("args", ()), names.get("kwargs", {})))

    def _operands(self, entries: list[Stop], outside: Stop | None) -> list[Operand]:
        """The tensors that the failing expression names. In one of torch's own layers, all that the layer has."""
        last = max((i for i, entry in enumerate(entries) if _runs_module(entry.frame)), default=-1)
        if self.calls and (outside is None or entries.index(outside) < last):
            module, inputs = self.calls[-1]
            return [*inputs, *members(module, recurse=True)]
        if outside is None:
            return []
        named = list(tensors_named(outside))
        # Each tensor goes by the best name there is for it.
        owners = [each.owner for each in named if each.owner is not None] + [call.module for call in self.calls]
        known = [each for owner in owners for each in members(owner)] + (self.calls[-1].inputs if self.calls else [])
        best = {id(each.tensor): each for each in reversed(known)}
        for each in named:
            best.setdefault(id(each.tensor), Operand("variable", each.text, each.tensor))
        # One of torch's functions, such as a loss, also has names for the arguments that were computed on the spot.
        received = [each for entry in entries[entries.index(outside) + 1 :][:1] for each in _arguments(entry.frame)]
        for operand in received:
            best.setdefault(id(operand.tensor), operand)
        identities = [id(each.tensor) for each in named] + [id(each.tensor) for each in received]
        return [best[identity] for identity in dict.fromkeys(identities)]


def _arguments(frame: FrameType) -> Iterator[Operand]:
    code = frame.f_code
    for name in (
        code.co_varnames[: code.co_argcount] if frame.f_globals.get("__name__") == "torch.nn.functional" else ()
    ):
        if isinstance(value := frame.f_locals.get(name), Tensor):
            yield Operand("variable", f"{name} of {code.co_name}()", value)


def members(module: nn.Module, *, recurse: bool = False) -> Iterator[Operand]:
    for owner in objects.modules_in(module) if recurse else [module]:
        yield from (Operand("parameter", name, tensor, owner) for name, tensor in objects.own_parameters(owner))
        yield from (Operand("buffer", name, tensor, owner) for name, tensor in objects.own_buffers(owner))
        yield from (Operand("attribute", name, tensor, owner) for name, tensor in objects.plain_tensors(owner))


def _is_raise(stop: Stop) -> bool:
    code, offset = stop.site
    return dis.opname[code.co_code[offset]] == "RAISE_VARARGS"


def _runs_module(frame: FrameType) -> bool:
    return frame.f_code.co_name != "__init__" and isinstance(frame.f_locals.get("self"), nn.Module)


def _inputs(module: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> Iterator[Operand]:
    try:
        declared = inspect.signature(module.forward).parameters.values()
        names = [each.name for each in declared if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    except (TypeError, ValueError):  # TorchScript
        names = []
    positional = ((names[index] if index < len(names) else f"args[{index}]", arg) for index, arg in enumerate(args))
    for name, value in (*positional, *kwargs.items()):
        # The other fields of a packed sequence belong on the CPU.
        value = value.data if isinstance(value, nn.utils.rnn.PackedSequence) else value
        yield from (Operand("input", path, tensor) for path, tensor in objects.tensors_in(value, name, depth=3))
