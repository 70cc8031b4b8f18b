"""Following control as it crosses between the tests and the package, and simulating GPUs while it is inside.

It is Python's profiling hook that tells of each call. Unlike wrappers, it sees closures and properties too, and changes
nothing that the package or its tests could inspect.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from devlint.gpu_inputs import gpus, lending
from devlint.gpu_inputs.judging import Judge
from devlint.gpu_inputs.lending import Loan
from devlint.gpu_inputs.reach import FEEDERS, is_a
from devlint.gpu_inputs.repeats import Repeats, TooLong
from devlint.gpu_inputs.territory import Side, Territory
from devlint.live import frames
from devlint.live.findings import Finding
from devlint.live.frames import Place, Site
from devlint.live.patching import Patches
from devlint.simulator import placements
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import tag_of
from devlint.simulator.explain import failure
from devlint.simulator.ops import devices, function_mode, queries

_MOST_DECORATORS = 8
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# Python and torch call these by themselves, often on objects that are half built.
_PLUMBING = frozenset(
    f"__{name}__"
    for name in """getattr getattribute setattr delattr new del hash repr str format len copy deepcopy reduce reduce_ex
    getstate setstate init_subclass class_getitem instancecheck subclasscheck torch_function torch_dispatch""".split()  # noqa: SIM905
)


class Crossings:
    def __init__(self, territory: Territory, on_finding: Callable[[Finding], None], patches: Patches) -> None:
        self.called: set[str] = set()  # The packages.
        self.calls = 0  # Those that had GPU inputs.
        self.simulated = 0
        self.eased = 0  # Times that the simulation let pass what may fail without it: a use of CUDA, a compilation.
        self.lines: set[Place] = set()  # Those that have placed a tensor with GPU inputs.
        self._territory = territory
        self.judge = Judge(territory, on_finding)
        self._crossed: list[FrameType] = []  # The outermost call into the package, its callback, and so on.
        self._forwarding: FrameType | None = None  # A wrapper that passes the test's arguments on.
        self._decorators: list[object] = []  # Of the running test. They are part of it, even if the package has them.
        self._undo = Patches()
        self._loan: Loan | None = None
        self._built: nn.Module | None = None
        self._repeats = Repeats()
        self._may_lend = self._is_on = False
        placements.watch(patches, self.lines.add, when=lambda: self._has_gpu_inputs)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: sys.setprofile(None) if self._is_on else None)

    @property
    def _has_gpu_inputs(self) -> bool:
        return self._loan is not None and (self._loan.has_tensors or self._loan.has_device)

    @contextlib.contextmanager
    def followed(self, *, may_lend: bool, test: object = None) -> Iterator[None]:
        """Without loans, only imports and modules' constructors are followed, for the lines that make their tensors."""
        previous, self._may_lend, self._is_on = sys.getprofile(), may_lend, True
        self._repeats.in_test = 0
        self._decorators = list(_codes_of(test))
        sys.setprofile(self._hook())
        try:
            yield
        finally:
            sys.setprofile(previous)
            self._is_on = False
            if self._crossed:  # The hook has raised, or another profiler has displaced it.
                self._crossed.clear()
                self._end(None, None)

    def _hook(self) -> Callable[[FrameType, str, Any], None]:
        sides, side_of, crossed = self._territory.sides, self._territory.side_of, self._crossed

        def hook(frame: FrameType, event: str, result: Any) -> None:  # It runs for every call, so it does little.
            if event == "call":
                side = sides.get(frame.f_code.co_filename) or side_of(frame)
                if side != "neither":
                    self._entered(frame, side)
            elif event == "return" and crossed and frame is crossed[-1]:
                crossed.pop()
                self._left(frame, result)

        return hook

    def _entered(self, frame: FrameType, side: Side) -> None:
        if side == "dynamo":
            if "callback" in frame.f_code.co_freevars:  # A compiled function is being called.
                if self._loan is None:
                    sys.setprofile(None)  # Dynamo would compile the hook too.
                else:
                    self.eased += 1
        elif not self._crossed:
            if side == "package" and frame.f_code not in self._decorators:
                self._crossed.append(frame)
                self._begin(frame)
        elif self._loan is None:
            return
        elif side != ("package" if len(self._crossed) % 2 else "tests"):
            self._crossed.append(frame)
            if side == "package" and self._has_gpu_inputs and frame.f_code.co_name not in _PLUMBING:
                self._lend(frame, self._loan)
        elif frame.f_back is self._forwarding and _passes_on_to(self._forwarding, frame):
            self._lend_devices(frame, self._loan)

    def _left(self, frame: FrameType, result: Any) -> None:
        if not self._crossed:
            self._end(frame, result)
        elif len(self._crossed) % 2 and self._loan and not _is_feeder(frame):  # A callback has returned.
            is_source = self._built is None and not any(is_a(each, Tensor) for each in _arguments(frame))
            if self._has_gpu_inputs or is_source:
                with _unwatched():  # What it computes from a CPU tensor of the package's is no input.
                    self._loan.lend([], [result], (frame.f_code, frame.f_lasti))

    def _begin(self, frame: FrameType) -> None:
        code, name = frame.f_code, frame.f_code.co_name
        if self._may_lend and name != "<module>":
            self.called.add(self._territory.package_of(frame.f_globals.get("__name__")) or "")
        if name in _PLUMBING or machines or _is_tracing() or _is_feeder(frame):
            return
        first, *_ = arguments = _arguments(frame)
        if len(arguments) == 2 and lending.is_device_name(name):
            return  # The test asks where something is. `arguments` ends with the `**options`.
        if any(is_a(each, Tensor) and not each.is_cpu for each in arguments):
            return
        builds = is_a(first, nn.Module) and (name == "__init__" or "_modules" not in vars(first))
        if name == "<module>" or (builds and not self._may_lend):
            gpus.note_origins(self._undo)
        # A generator's variables may name the GPU from an earlier turn.
        elif self._may_lend and (self._repeats.is_due(code, arguments) or builds or code.co_flags & _RESUMABLE):
            self._built, self._loan = first if builds else None, Loan(self._territory)
            self._simulate(self._loan)
            self._lend(frame, self._loan)

    def _simulate(self, loan: Loan) -> None:
        def record(original: Callable[..., Any], what: Any, stack: Any, passed_over: bool = False) -> Any:
            if not passed_over:
                return original(what, stack)
            with _unwatched():
                return self.judge.failed(what, stack, loan) if self._has_gpu_inputs else None

        def device(function: Any, args: tuple[Tensor], kwargs: Any) -> Any:
            # The test made it, and no argument leads to it. What follows it must not be blamed on the package.
            origin = (tag := tag_of(args[0])).origin
            if self._has_gpu_inputs and not tag.on_gpu and not (origin and self._territory.owns(origin.sites)):
                with _unwatched():
                    loan.lend_tensor(args[0], _test_site(self._crossed[0]))
            self.judge.asked_where(args[0])
            return queries.HANDLERS[function](function, args, kwargs)

        def unhooked(mode: object, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            hook = sys.getprofile()
            sys.setprofile(None)  # Under the hook, the simulator's own calls would take three times as long.
            try:
                self._repeats.charge()
                self.judge.calls_since_asked += 1
                return handle(mode, *args, **kwargs)
            except TooLong:
                self.eased += 1  # Whatever the test makes of it, that is not its outcome.
                raise
            finally:
                sys.setprofile(hook)

        def index(check: Callable[[int | None], int], wanted: int | None) -> int:
            self.eased += wanted != lending.GPU.index
            return check(wanted)

        self.judge.stray = None
        self._undo.wrap(devices, "checked_index", index)
        gpus.simulate(self._undo)
        # A callback is the test's code, which has found no GPU.
        self._undo.wrap(torch.cuda, "is_available", lambda ask: len(self._crossed) % 2 == 1 and ask())
        handle: Any = function_mode.FunctionMode.__torch_function__
        self._undo.set(function_mode.FunctionMode, "__torch_function__", unhooked)
        self._undo.wrap(failure, "record", record)
        self._undo.set_item(function_mode.HANDLERS, queries.getter("device"), device)
        self.simulated += 1

    def _lend(self, frame: FrameType, loan: Loan) -> None:
        arguments, variables = _arguments(frame), frame.f_locals
        held = [variables.get(name) for name in frame.f_code.co_freevars]
        self._lend_devices(frame, loan)
        with _unwatched():
            # A user builds a module on the CPU and then moves it, unless it is told a device.
            if self._built is not None:
                loan.lend(arguments, held, _test_site(frame), tensors=False)
            if self._built is None or loan.has_device:
                loan.lend(arguments, held, _test_site(frame))

    def _lend_devices(self, frame: FrameType, loan: Loan) -> None:
        self._forwarding = frame
        variables = frame.f_locals  # Python copies it back into the frame when the hook returns.
        for name in inspect.getargs(frame.f_code).args:
            if device := lending.gpu_for(name, variables.get(name), is_parameter=True):
                variables[name], loan.has_device = device, True

    def _end(self, frame: FrameType | None, result: Any) -> None:
        loan, built, had_gpu_inputs = self._loan, self._built, self._has_gpu_inputs
        self._loan = self._built = self._forwarding = None
        self._undo.close()
        if loan is None:
            return
        with _unwatched():
            if frame and had_gpu_inputs:
                self.judge.returned(result, (frame.f_code, frame.f_lasti))
            loan.take_back(result)
            if built is not None and not had_gpu_inputs:
                lending.note_what_is_kept(built, self._territory)
        self.judge.call_ended()
        self.calls += had_gpu_inputs
        self.lines.update(map(Place.of, loan.placed))


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def _arguments(frame: FrameType) -> list[Any]:
    names, rest, options = inspect.getargs(frame.f_code)
    variables = frame.f_locals
    more = variables.get(rest or "")
    return [*map(variables.get, names), *(more if type(more) is tuple else ()), variables.get(options or "")]


def _codes_of(function: object) -> Iterator[object]:
    for _ in range(_MOST_DECORATORS):
        yield getattr(function, "__code__", None)
        function = getattr(function, "__wrapped__", None)


def _passes_on_to(wrapper: FrameType | None, frame: FrameType) -> bool:
    """As a decorator does to its function, or a method to the one that it overrides."""
    if wrapper is None or not (code := wrapper.f_code).co_flags & inspect.CO_VARKEYWORDS:
        return False
    return code.co_name == frame.f_code.co_name or bool(code.co_flags & inspect.CO_VARARGS and code.co_freevars)


def _test_site(frame: FrameType) -> Site:
    return frames.user_site(frame.f_back) or (frame.f_code, frame.f_lasti)


def _is_feeder(frame: FrameType) -> bool:
    """Whether it is a method of a data set or the like, or is called by a loader, as a collate function is."""
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else ""
    return is_a(next(iter(_arguments(frame)), None), FEEDERS) or str(caller).startswith("torch.utils.data.")


def _is_tracing() -> bool:
    """A graph would have the GPU built into it."""
    is_symbolic = torch.fx._symbolic_trace.CURRENT_PATCHER is not None
    return bool(is_symbolic or torch._C._is_tracing() or torch._C._len_torch_dispatch_stack())
