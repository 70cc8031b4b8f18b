"""What a traceback shows: the modules that were running, and the tensors at hand where it failed."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Iterator
from types import FrameType

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.live.frames import VISIBLE, Place, Stop, stack_of
from devlint.live.origin import How, Origin
from devlint.runtime import objects
from devlint.runtime.explain.expression import Met, makes_tensor_by_default, tensors_named

_DEVICE = re.compile(r"\b(?:cpu|meta|(?:cuda|mps|xpu|hpu|mtia|npu|xla|lazy):\d+)\b")


class Scene:
    def __init__(self, error: BaseException) -> None:
        self.message = str(error)
        self.devices = {torch.device(name) for name in _DEVICE.findall(self.message)}
        self.modules: list[nn.Module] = []  # Those that were running, outermost first.
        self.inputs: list[Met] = []  # Of the innermost.
        self.optimizer: Optimizer | None = None
        self.factory: Origin | None = None  # Of a tensor that the failing expression makes with no device.
        stack = stack_of(error)
        for stop in reversed(stack):
            self._visit(stop.frame)
        outside = [stop for stop in stack if stop.author in VISIBLE]
        users = [stop for stop in outside if stop.author == "user"] or outside
        self.place = Place.of(users[0].site) if users else None
        # An error from a worker is raised anew, by a line that computed nothing.
        self.by_raise_statement = any(dis.opname[code.co_code[at]] == "RAISE_VARARGS" for _, (code, at) in stack[:1])
        below = stack[: stack.index(outside[0])] if outside else stack
        if any(_running_module(stop.frame) is not None for stop in below):
            # In one of torch's own layers, all that the layer has.
            self.met = [*self.inputs, *_members(self.modules[-1])]
        else:
            self.met = self._named_at(outside[0], below[-1:]) if outside else []

    def _visit(self, frame: FrameType) -> None:
        names = frame.f_locals
        if isinstance(names.get("self"), Optimizer) and frame.f_code.co_name == "step":
            self.optimizer = names["self"]
        elif (module := _running_module(frame)) is not None:
            self.optimizer = None  # The failure is in a closure.
            if not self.modules or self.modules[-1] is not module:
                self.modules.append(module)
                self.inputs = []
            # These are the inputs as they came. `forward` may have rebound its own names for them.
            if frame.f_code.co_name == "_call_impl" and not self.inputs:
                self.inputs = list(_inputs(module, names.get("args", ()), names.get("kwargs", {})))

    def _named_at(self, failing: Stop, callee: list[Stop]) -> list[Met]:
        if makes_tensor_by_default(failing):
            self.factory = Origin(How.DEFAULT, (failing.site,))
        inputs = {id(each.tensor): each for each in reversed(self.inputs)}
        met: dict[int, Met] = {}
        # One of torch's functions, such as a loss, also has names for the arguments that were computed on the spot.
        for each in (*tensors_named(failing), *(each for stop in callee for each in _arguments(stop.frame))):
            met.setdefault(id(each.tensor), each if each.owner is not None else inputs.get(id(each.tensor), each))
        return list(met.values())


def _arguments(frame: FrameType) -> Iterator[Met]:
    code = frame.f_code
    if frame.f_globals.get("__name__") == "torch.nn.functional":
        for name in code.co_varnames[: code.co_argcount]:
            if isinstance(value := frame.f_locals.get(name), Tensor):
                yield Met(f"{name} of {code.co_name}()", value)


def _members(module: nn.Module) -> Iterator[Met]:
    for owner in objects.modules_in(module):
        tensors = (*objects.own_parameters(owner), *objects.own_buffers(owner), *objects.plain_tensors(owner))
        yield from (Met(name, tensor) for name, tensor in tensors)


def _running_module(frame: FrameType) -> nn.Module | None:
    this = frame.f_locals.get("self")
    return this if isinstance(this, nn.Module) and frame.f_code.co_name != "__init__" else None


def _inputs(module: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> Iterator[Met]:
    try:
        declared = inspect.signature(module.forward).parameters.values()
        names = [each.name for each in declared if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    except (TypeError, ValueError):  # TorchScript
        names = []
    positional = ((names[index] if index < len(names) else f"args[{index}]", arg) for index, arg in enumerate(args))
    for name, value in (*positional, *kwargs.items()):
        # The other fields of a packed sequence belong on the CPU.
        value = value.data if isinstance(value, nn.utils.rnn.PackedSequence) else value
        yield from (Met(path, tensor, is_input=True) for path, tensor in objects.tensors_in(value, name, depth=3))
