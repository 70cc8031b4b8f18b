"""Run a file: from the top, then each function and class that this did not reach, with symbolic inputs."""

from __future__ import annotations

import bisect
import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import cuda
from devlint.knowledge.torch_api.cuda import LOADERS
from devlint.static import ir
from devlint.static.diagnostic import GpuDefault, Site
from devlint.static.interpreter import (
    arguments,
    attributes,
    calls,
    classes,
    escapes,
    names,
    registries,
    statements,
    syntax,
)
from devlint.static.interpreter.conditions import FALSE, TRUE, TooComplexError
from devlint.static.interpreter.heap import (
    CONTENTS,
    OPENED,
    Class,
    Frame,
    Function,
    Instance,
    Scope,
    Seq,
    Source,
    Table,
    Unknown,
)
from devlint.static.interpreter.machine import Budget, Machine, Program
from devlint.static.interpreter.protocol import CLASSES, Call
from devlint.static.interpreter.values import MISSING, Api, Value, alternatives
from devlint.static.models import language, purposes, relevance, signatures
from devlint.static.models.libraries.frameworks import Driven
from devlint.static.models.pytorch import checkpoints, devices, kept, module_moves, optimizers, process, weights
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import Entry, FileRead, Loaded
from devlint.static.trace.evidence import about
from devlint.static.trace.values import TENSOR, Device, DeviceValue, Module, Tensor, may_be_on_gpu

# Statements that one entry may run in other files. It may run twice as many in all.
_PROGRAM_STEPS = 4_000
_LIBRARY_STEPS = 600
# What library code may spend on following calls, beyond what its own statements earn.
_FILE_CREDIT = 250
_ENTRY_CREDIT = 4

_LOADER_NAMES = frozenset(name.rpartition(".")[2] for name in LOADERS)


class _Schedule(NamedTuple):
    done: set[Site]
    entries: list[Entry]


def run_file(program: Program, given: GpuDefault) -> None:
    module, top = program.checked.module, Machine(program, 0, Budget(0), Scope())
    program.credit = 2 * _PROGRAM_STEPS
    if given == "on import":
        program.at_start[process.DEFAULT_DEVICE] = devices.UNKNOWN_DEVICE
        top.process.cells.update(program.at_start)
    with _entry(top, Entry(0), _PROGRAM_STEPS, module.body) as m:
        registries.fill(m)
        for _, cell in itertools.groupby(module.body, lambda step: bisect.bisect_right(module.cell_starts, step.id)):
            _run_cell(m, tuple(cell))
    optimizers.FOLLOWED.set(top, top.process, ())
    if given:
        process.DEFAULT_DEVICE.set(top, top.process, devices.UNKNOWN_DEVICE)
    program.credit = _FILE_CREDIT
    schedule = _Schedule(set(), [])
    _run_definitions(top, 0, schedule)
    program.logic.renew_budget()
    _sweep(top)
    summary = syntax.summarise(module.body)
    # The call may be in code that no run reached. A module's own device is symbolic in any case.
    named = {entry for entry in schedule.entries if not entry.in_module and ("", entry.name) in summary.callees}
    called = {entry for entry in schedule.entries if entry.function and program.was_called(entry.function)}
    superseded = frozenset(entry.number for entry in named | called)
    settled = {entry for entry in called if entry.function and program.settled.get(entry.function)}
    settled |= named if purposes.is_script(top) else set()
    outside = frozenset(name for owner, name in summary.stores if owner)
    top.emit(FileRead(process.has_gpu(top), superseded, frozenset(entry.number for entry in settled), outside))


def _run_cell(m: Machine, cell: ir.Block) -> None:
    """Run a notebook's cell, or the whole of any other file.

    The next cell runs even if this one always fails. A stop on only some paths is a check that the user heeds.
    """
    before, m.guard = m.ended, TRUE
    statements.run(m, cell)
    stopped, ended = FALSE, m.ended
    while m.checked.module.cell_starts and ended is not None and ended is not before:
        stopped, ended = m.logic.either(stopped, ended.when), ended.earlier
    if stopped == TRUE:
        m.ended = before


@contextlib.contextmanager
def _entry(outer: Machine, entry: Entry, steps: int, body: ir.Block) -> Iterator[Machine]:
    """A new run, with its own budget. What it changes stays until its machine's `undo`."""
    m = Machine(outer.program, entry.number, Budget(steps), outer.process)
    m.ended = outer.ended
    process.ENTRY.set(m, m.process, entry)
    m.logic.renew_budget()
    try:
        yield m
        followed = optimizers.FOLLOWED.of(m.process)
        optimizers.finish(m)
        optimizers.FOLLOWED.set(m, m.process, followed)  # A class's methods may use those that its constructor built.
    except (TooComplexError, RecursionError):
        start = entry.function or Site(m.checked.path, body[0].id)
        m.program.gave_up[start] = "this code is too complex to follow to its end"
        m.program.skipped[-len(m.program.skipped) - 1] = (body, m.checked)


def _run_definitions(m: Machine, start: int, schedule: _Schedule) -> None:
    """Run what has been defined since `start`. Callers tend to come after their helpers, so the last goes first."""
    while len(m.program.definitions) > start:
        definition = m.program.definitions.pop()
        site = Site(m.checked.path, definition.node.id)
        if site in schedule.done:
            continue
        schedule.done.add(site)
        if isinstance(definition, Class):
            _run_class(m, definition, schedule)
        elif not _is_covered(m, definition) and (
            relevance.matters(m, definition) or purposes.is_program(m, definition)
        ):
            _run_function(m, definition, MISSING, None, schedule)


def _is_covered(m: Machine, function: Function) -> bool:
    """Whether its calls have shown all that a run with symbolic inputs would."""
    site = calls.identity(function)
    return m.program.was_called(site) and (m.program.settled.get(site) or not relevance.may_miss_a_device(function))


def _new_entry(m: Machine, function: Function, receiver: Value, constructor: int | None, schedule: _Schedule) -> Entry:
    name, in_module, in_test = function.node.name, isinstance(receiver, Module), purposes.is_test(m, function)
    host_side = in_test or (not in_module and (purposes.prepares_data(m, function) or purposes.is_cpu_script(m)))
    may_be_skipped = in_test or name == "cuda" or not {Api(one) for one in cuda.NO_GRAD}.issuperset(function.decorators)
    number = len(schedule.entries) + 1
    is_public = isinstance(receiver, Module) and purposes.is_public(function)
    entry = Entry(number, calls.identity(function), name, in_module, host_side, constructor, may_be_skipped, is_public)
    entry = entry._replace(is_test=in_test, is_for_gpus=guesses.fits(guesses.ABOUT_DEVICES, name))
    schedule.entries.append(entry)
    return entry


def _run_function(
    outer: Machine, function: Function, receiver: Value, constructor: int | None, schedule: _Schedule
) -> dict[str, kept.Kept]:
    """Run it, and give what it leaves on its object."""
    program, command = outer.program, signatures.is_command(function)
    is_program = command or purposes.is_program(outer, function)
    program.credit = max(program.credit, 0) + (_PROGRAM_STEPS if is_program else _ENTRY_CREDIT)
    entry = _new_entry(outer, function, receiver, constructor, schedule)
    left: dict[str, kept.Kept] = {}
    with _entry(outer, entry, _PROGRAM_STEPS if is_program else _LIBRARY_STEPS, function.node.body) as m:
        start = len(program.definitions)
        call = _call_symbolic(m, function, receiver, "option" if command else "input")
        left = kept.collect(m, receiver, call) if isinstance(receiver, Instance) else {}
        optimizers.finish(m)
        _run_definitions(m, start, schedule)  # Nested ones, while the variables they close over still hold.
    m.undo(0)
    return left


def _call_symbolic(m: Machine, function: Function, receiver: Value, source: Source) -> Call:
    frame = Frame(TRUE, function.closure.unit, function.closure)
    frame.function = function
    call = signatures.symbolic(m, function, source, skip_first=receiver is not MISSING)
    arguments.bind(m, frame, function, call, receiver)
    signatures.open_ends(m, frame, function)
    optimizers.note_handed_on(m, calls.run_body(m, frame, function))
    return call


def _run_class(m: Machine, cls: Class, schedule: _Schedule) -> None:
    own = [f for f in classes.methods(m, cls) if f.owner is cls and not _is_covered(m, f)]
    hooks = _run_in_framework(m, cls, own[0], schedule) if own else frozenset()
    if is_driven := bool(hooks):
        run_by_it = [f for f in own if f.node.name in hooks and m.program.was_called(calls.identity(f))]
        own = [f for f in own if f.node.name == "forward" or not (f in run_by_it or _is_covered(m, f))]
    if not any(relevance.matters(m, function) for function in own):
        return
    site = Site(m.checked.path, cls.node.id)
    constructor = classes.find(m, cls, "__init__")
    instance = classes.allocate(m, cls, site, language.kind_of_instance(m, cls))
    first = constructor if isinstance(constructor, Function) else own[0]
    start = first.node if first.owner is cls else cls.node
    entry = _new_entry(m, first, instance, None, schedule)._replace(function=Site(m.checked.path, start.id))
    schedule.entries[-1], before = entry, dict(m.program.runs)
    m.program.credit = max(m.program.credit, 0) + _ENTRY_CREDIT
    with _entry(m, entry, _LIBRARY_STEPS, start.body) as builder:
        builder.constructing = True
        _construct(builder, instance, constructor, site)
        if isinstance(instance, Module):
            module_moves.note_overrides(builder, cls)
            _send_anywhere(builder, instance, site)
        elif instance.incomplete:
            escapes.escape(builder, instance, None)  # Its unread base may be a module, or may move those that it holds.
    ran = {key for key, count in m.program.runs.items() if count != before.get(key)}
    user = Machine(m.program, m.entry, m.budget, m.process)
    user.ended = builder.ended
    _allow_for_other_uses_of_parts(user, instance, ran)

    def run_method(function: Function, state: dict[str, kept.Kept]) -> dict[str, kept.Kept]:
        mark = len(user.trail)
        _forget_what_others_set(user, instance, function, ran)
        kept.restore(user, instance, state)
        receiver = MISSING if function.flavour == "static" else cls if function.flavour == "class" else instance
        built_in = entry.number if receiver is instance and function.node.params else None
        left = _run_function(user, function, receiver if function.node.params else MISSING, built_in, schedule)
        user.undo(mark)
        return left

    entered: list[Function] = []
    state: dict[str, kept.Kept] = {}
    # `forward` and other public methods first, since they give the helpers their real arguments.
    for function in sorted(
        own, key=lambda f: (f.node.name not in ("forward", "__call__"), f.node.name.startswith("_"), -f.node.id)
    ):
        was_called = _is_covered(m, function)
        has_run = function is constructor or (was_called and not (is_driven and function.node.name == "forward"))
        if not has_run and (relevance.matters(m, function) or relevance.may_keep_an_input(m, function)):
            entered.append(function)
            state = run_method(function, {}) | state
    for function in entered if state else ():
        if found := kept.worth_a_run(m, function, instance, state):
            run_method(function, found)
    user.undo(0)
    builder.undo(0)


def _run_in_framework(outer: Machine, cls: Class, first: Function, schedule: _Schedule) -> frozenset[str]:
    """If a framework calls this class's methods, build one and let the framework drive it. Gives their names."""
    if not any(issubclass(CLASSES.get(name, Instance), Driven) for name in classes.lineage(outer, cls).libraries):
        return frozenset()
    site = Site(outer.checked.path, cls.node.id)
    instance = classes.allocate(outer, cls, site, language.kind_of_instance(outer, cls))
    if not isinstance(instance, Driven) or not any(f.node.name in instance.hooks for f in classes.methods(outer, cls)):
        return frozenset()
    in_test = purposes.is_test(outer, first)
    entry = Entry(len(schedule.entries) + 1, site, in_module=True, host_side=in_test, may_be_skipped=in_test)
    schedule.entries.append(entry)
    outer.program.credit = max(outer.program.credit, 0) + _FILE_CREDIT
    with _entry(outer, entry, _LIBRARY_STEPS, cls.node.body) as m:
        m.constructing = True
        _construct(m, instance, classes.find(m, cls, "__init__"), site)
        m.constructing = False
        instance.drive(m, site)
    m.undo(0)
    return instance.hooks


def _construct(m: Machine, instance: Instance, constructor: Value, site: Site) -> None:
    assert instance.cls is not None
    if isinstance(constructor, Function) and not (
        classes.lineage(m, instance.cls).record and constructor.owner is not instance.cls
    ):
        _call_symbolic(m, constructor, instance, "setting" if isinstance(instance, Module) else "input")
    else:
        unknown = Call(site, [])
        unknown.open_args = unknown.open_keywords = True
        classes.initialise(m, instance, unknown)
    for name, value in list(instance.cls.cells.items()):
        # A subclass may override a class-level constant.
        if name not in instance.cells and (value is None or isinstance(value, bool)):
            m.set(instance, name, Unknown("setting", str(name)))


def _send_anywhere(m: Machine, module: Module, site: Site) -> None:
    """Whoever uses the module may move it, except for parts that it has itself put on a GPU."""
    placed = {one: TENSOR.of(one) for one in weights.of(m, module) if may_be_on_gpu(TENSOR.of(one))}
    symbol = Unknown("setting", "device", roles.DEVICE)
    about(symbol).of_module = True
    target = DeviceValue(Device("symbolic", symbol))
    m.quiet += 1
    own = classes.method_of(m, module, "to")
    if own is not None:
        calls.invoke(m, own, Call(site, [target]))
    module_moves.move(m, module, target, site, None)
    m.quiet -= 1
    for one, seen in placed.items():
        m.set(one, TENSOR, m.choose(m.where(seen, may_be_on_gpu), seen, TENSOR.of(one)))
    if OPENED.of(module) or any(classes.method_of(m, module, name) for name in ("cuda", "__setattr__")):
        escapes.escape_attributes(m, module)
    if classes.method_of(m, module, "cuda"):
        for key, value in list(module.cells.items()):
            if isinstance(value, Seq | Table) and key != CONTENTS:
                escapes.escape(m, value, None)


def _allow_for_other_uses_of_parts(m: Machine, whole: Instance, ran: set[Site]) -> None:
    for part in weights.tree(whole) if isinstance(whole, Module) else ():
        if isinstance(part, Instance) and part.cls is not None and part.is_part:
            _forget_what_others_set(m, part, classes.find(m, part.cls, "forward"), ran)
            if part.open or any(classes.method_of(m, part, name) for name in ("to", "cuda", "__setattr__")):
                escapes.escape_attributes(m, part)


def _forget_what_others_set(m: Machine, instance: Instance, entry: Value, ran: set[Site]) -> None:
    """Any other method may have run before this one."""
    assert instance.cls is not None
    changed: set[str] = set()
    own: set[str] = set()
    for other in classes.methods(m, instance.cls):
        if other.node.name != "__init__" and calls.identity(other) not in ran:
            (own if other is entry else changed).update(syntax.summarise(other.node.body).attributes)
    for name in sorted(changed | own):
        value = instance.cells.get(name, MISSING)
        is_tensor = any(isinstance(one, Tensor) or one is None for _, one in alternatives(value))
        if value is not MISSING and (name in changed or not is_tensor):
            attributes.forget(m, instance, name)
            if value is None and isinstance(unknown := instance.cells[name], Unknown):
                unknown.optional = True  # It is still None in the first call.


def _sweep(m: Machine) -> None:
    """Find the loads in code that never ran: whether they have a `map_location` needs no flow."""
    for first, (code, frame) in list(m.program.skipped.items()):
        for node in syntax.walk(code) if first not in m.program.reached else ():
            if isinstance(node, ir.Call) and _may_be_loader(node.func, frame):
                callee = names.referent(m, node.func, frame) if syntax.dotted(node.func) else None
                if isinstance(callee, Api) and callee.name in LOADERS:
                    mapped = checkpoints.is_mapped_as_written(node, callee.name)
                    m.emit(Loaded(point(m, Site(frame.unit.path, node.id)), callee.name, mapped))


def _may_be_loader(node: ir.Expr, frame: Frame) -> bool:
    """This spares resolving every call, which could read many other files."""
    return syntax.last_name(node) in _LOADER_NAMES or isinstance(frame.unit.cells.get(syntax.dotted(node)), Api)
