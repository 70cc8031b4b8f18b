"""What a traceback shows: the modules that were running, and the tensors at hand where it failed."""

from __future__ import annotations

import inspect
import itertools
import linecache
import re
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.runtime import objects
from devlint.runtime.places import Place, author

Kind = Literal["input", "parameter", "buffer", "attribute", "variable"]

_DOTTED_NAME = re.compile(r"(?<![\w.])([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)((?:\[(?:\d+|'[^']*'|\"[^\"]*\")\])*)")
_DEVICE = re.compile(r"\b(?:cpu|meta|(?:cuda|mps|xpu|hpu|mtia|npu|xla|lazy):\d+)\b")
# A tensor that is named only for one of these is no operand, nor is one that is moved on the spot.
_METADATA = frozenset({"shape", "size", "dim", "ndim", "numel", "dtype", "device", "item", "to", "cuda", "cpu"})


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
        entries = list(_entries(error.__traceback__))
        for entry in entries:
            self._visit(entry.tb_frame)
        outside = [entry for entry in entries if author(entry.tb_frame.f_code.co_filename) in ("user", "library")]
        users = [entry for entry in outside if author(entry.tb_frame.f_code.co_filename) == "user"] or outside
        self.place = Place(users[-1].tb_frame.f_code.co_filename, users[-1].tb_lineno) if users else None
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

    def _operands(self, entries: list[TracebackType], outside: TracebackType | None) -> list[Operand]:
        """The tensors that the failing expression names. In one of torch's own layers, all that the layer has."""
        last = max((i for i, entry in enumerate(entries) if _runs_module(entry.tb_frame)), default=-1)
        if self.calls and (outside is None or entries.index(outside) < last):
            module, inputs = self.calls[-1]
            return [*inputs, *members(module, recurse=True)]
        if outside is None:
            return []
        frame = outside.tb_frame
        found = [
            operand
            for name, subscripts in _DOTTED_NAME.findall(_failing_source(outside))
            for operand in _resolve(frame, name)
            if not subscripts or "[" not in operand.name or subscripts.replace('"', "'") in operand.name
        ]
        # Each tensor goes by the best name there is for it.
        known = [each for call in self.calls for each in members(call.module)]
        known += self.calls[-1].inputs if self.calls else []
        better = {id(each.tensor): each for each in reversed(known)}
        return list({id(o.tensor): o if o.owner else better.get(id(o.tensor), o) for o in found}.values())


def members(module: nn.Module, *, recurse: bool = False) -> Iterator[Operand]:
    for owner in objects.modules_in(module) if recurse else [module]:
        yield from (Operand("parameter", name, tensor, owner) for name, tensor in objects.own_parameters(owner))
        yield from (Operand("buffer", name, tensor, owner) for name, tensor in objects.own_buffers(owner))
        yield from (Operand("attribute", name, tensor, owner) for name, tensor in objects.plain_tensors(owner))


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry is not None:
        if author(entry.tb_frame.f_code.co_filename) != "devlint":
            yield entry
        entry = entry.tb_next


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


def _failing_source(entry: TracebackType) -> str:
    """The expression that raised. Python 3.10 knows only its line."""
    code = entry.tb_frame.f_code
    lines = linecache.getlines(code.co_filename, entry.tb_frame.f_globals)
    if not lines:  # Typed at a prompt: any local may be an operand.
        return " ".join(name for name in (*code.co_varnames, *code.co_names) if name.isidentifier())
    positions = itertools.islice(getattr(code, "co_positions", tuple)(), entry.tb_lasti // 2, None)
    first, last, start, end = next(positions, (None,) * 4)
    if first is None or last is None or start is None or last > len(lines):
        return "".join(lines[entry.tb_lineno - 1 : entry.tb_lineno]).partition("#")[0]
    encoded = [line.encode() for line in lines[first - 1 : last]]  # The columns count bytes.
    encoded[-1] = encoded[-1][:end]
    encoded[0] = encoded[0][start:]
    return b"".join(encoded).decode(errors="replace")


def _resolve(frame: FrameType, dotted: str) -> Iterator[Operand]:
    """The tensors that a name such as `self.mask.size` leads to, found without running any property."""
    path, *rest = dotted.split(".")
    value = frame.f_locals.get(path, frame.f_globals.get(path))
    for part in rest:
        if isinstance(value, Tensor):
            if part in _METADATA:
                return
            break
        if isinstance(value, nn.Module):
            if found := [each for each in members(value) if each.name.partition("[")[0] == part]:
                if rest[-1] not in _METADATA:
                    yield from found
                return
            value = dict(objects.children(value)).get(part)
        else:
            value = getattr(value, "__dict__", {}).get(part)
        path += f".{part}"
    yield from (Operand("variable", name, tensor) for name, tensor in objects.tensors_in(value, path, depth=2))
