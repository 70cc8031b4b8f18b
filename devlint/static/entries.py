"""Run a file: from the top, then each function and class that this did not reach, with symbolic inputs."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import re
from collections.abc import Iterator

from devlint.knowledge.torch_api import libraries
from devlint.knowledge.torch_api.cuda import LOADERS
from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import arguments, attributes, calls, classes, escapes, expressions, statements, syntax
from devlint.static.interpreter.conditions import FALSE, TRUE, TooComplexError
from devlint.static.interpreter.heap import (
    CONTENTS,
    TENSOR,
    Class,
    Frame,
    Function,
    Instance,
    Seq,
    Source,
    Table,
    Unknown,
)
from devlint.static.interpreter.machine import Machine, alternatives
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Api, Device, DeviceValue, Tensor, Value
from devlint.static.models import relevance
from devlint.static.models.python import builtins, options  # noqa: F401  (they register their models)
from devlint.static.models.pytorch import checkpoints, optimizers, tensors, weights
from devlint.static.trace.events import Entry, Loaded

# Statements that one entry may run in other files. It may run twice as many in all.
_PROGRAM_STEPS = 4_000
_LIBRARY_STEPS = 600
# What library code may spend on following calls, beyond what its own statements earn.
_FILE_CREDIT = 250
_ENTRY_CREDIT = 4

# Code that prepares data or converts files has no reason to see a GPU, and its name is the only sign of that.
_HOST_SIDE_NAME = re.compile(
    r"collat|pre_?process|dataset|sampler|tokeniz|(^|_)(load|read|convert|parse|plot|draw|visuali[sz]e)(_|$)",
    re.IGNORECASE,
)
_HOST_SIDE_PATH = re.compile(r"(^|_)(data(sets?|loaders?)?|preprocess\w*|convert|conversion)(_|$)")
_AUGMENTS = re.compile(r"(^|_)(augs?|augment\w*|transforms?)(_|$)")
_SAMPLE_NAME = re.compile(r"ima?ge?s?|pic|sample|data|results|points|wave?(form)?|audio|clip")
_LOADER_NAMES = frozenset(name.rpartition(".")[2] for name in LOADERS)


def run_file(m: Machine) -> None:
    m.credit = 2 * _PROGRAM_STEPS
    with _entry(m, Entry(0), _PROGRAM_STEPS, m.checked.module.body, keep=True):
        starts = m.checked.module.cell_starts
        for _, cell in itertools.groupby(m.checked.module.body, lambda step: bisect.bisect_right(starts, step.id)):
            _run_cell(m, tuple(cell))
    m.credit = _FILE_CREDIT
    _run_definitions(m, 0, set())
    _sweep(m)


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
def _entry(m: Machine, entry: Entry, steps: int, body: ir.Block, keep: bool = False) -> Iterator[None]:
    """Give a run its own budget and, unless `keep`, undo what it changes."""
    saved = m.frame, m.guard, m.ended, m.entry, m.calls, m.constructing, m.host, m.trail
    mark, known = len(m.trail), list(m.optimizers)
    m.entry, m.guard, m.steps, m.step_limit = entry, TRUE, 0, steps
    m.logic.renew_budget()
    try:
        yield
        m.guard = TRUE
        optimizers.finish(m, m.optimizers)
    except (TooComplexError, RecursionError):
        start = entry.function or Site(m.checked.path, body[0].id)
        m.gave_up[start] = "this code is too complex to follow to its end"
        m.skipped[-len(m.skipped) - 1] = (body, m.checked)
    m.frame, m.guard, ended, m.entry, m.calls, m.constructing, m.host, m.trail = saved
    m.active.clear()
    m.loops = m.repeats = m.quiet = m.no_grad = 0
    m.worker = m.replica = m.building = m.running = None
    m.spending = False
    if not keep:
        m.undo(mark)
        m.optimizers, m.ended = known, ended
    elif not entry.number:
        m.optimizers, m.ended = [], None


def _run_definitions(m: Machine, start: int, done: set[Site]) -> None:
    """Run what has been defined since `start`. Callers tend to come after their helpers, so the last goes first."""
    while len(m.definitions) > start:
        definition = m.definitions.pop()
        site = Site(m.checked.path, definition.node.id)
        if site in done:
            continue
        done.add(site)
        if isinstance(definition, Class):
            _run_class(m, definition, done)
        elif not m.was_called(site) and relevance.matters(m, definition):
            _run_function(m, definition, MISSING, done)


def _new_entry(m: Machine, function: Function, receiver: Value) -> Entry:
    owner, name = function.owner, function.node.name
    m.memo["entries"] = number = m.memo.get("entries", 0) + 1
    in_module = isinstance(receiver, Instance) and receiver.is_module
    folder, file = os.path.split(m.checked.path)
    in_test = _is_in_test(function)
    host_side = (
        in_test
        or bool(_HOST_SIDE_NAME.search(name))
        or (
            not in_module
            and (
                any(_HOST_SIDE_PATH.search(part) for part in (os.path.basename(folder), file.removesuffix(".py")))
                or (owner is not None and (_is_data_class(m, owner) or _is_transform(owner)))
                or (_AUGMENTS.search(file.removesuffix(".py")) is not None and not _speaks_of_devices(m))
            )
        )
    )
    return Entry(
        number,
        calls.identity(function),
        name,
        in_module,
        host_side,
        m.memo.get(("built in", receiver)),
        function.decorated or in_test,
    )


def _is_in_test(function: Function) -> bool:
    outer = function.closure.function
    return function.node.name.startswith("test") or (outer is not None and _is_in_test(outer))


def _is_data_class(m: Machine, cls: Class) -> bool:
    bases = classes.lineage(m, cls).libraries
    indexable = "__getitem__" in cls.cells and "__len__" in cls.cells and not {"to", "device"} & cls.cells.keys()
    return (
        indexable
        or bool(_HOST_SIDE_NAME.search(cls.node.name))
        or any(base.startswith(libraries.DATA_BASES) for base in bases)
    )


def _is_transform(cls: Class) -> bool:
    """A plain callable of one sample that knows nothing of devices, as is given to a dataset."""
    call = cls.cells.get("__call__")
    if not isinstance(call, Function) or "loss" in cls.node.name.lower():
        return False
    given = [param.name for param in call.node.params[1:]]
    takes_a_sample = len(given) == 1 or bool(given and _SAMPLE_NAME.fullmatch(given[0]))
    return takes_a_sample and not syntax.mentions_device(cls.node.body)


def _speaks_of_devices(m: Machine) -> bool:
    if "speaks of devices" not in m.memo:
        m.memo["speaks of devices"] = syntax.mentions_device(m.checked.module.body)
    return bool(m.memo["speaks of devices"])


def _run_function(m: Machine, function: Function, receiver: Value, done: set[Site]) -> None:
    command = function.decorated and arguments.is_command(m, function)
    is_program = command or (function.owner is None and function.node.name in ("main", "train"))
    m.credit = max(m.credit, 0) + (_PROGRAM_STEPS if is_program else _ENTRY_CREDIT)
    with _entry(
        m, _new_entry(m, function, receiver), _PROGRAM_STEPS if is_program else _LIBRARY_STEPS, function.node.body
    ):
        start = len(m.definitions)
        _call_symbolic(m, function, receiver, "option" if command else "input")
        optimizers.finish(m, m.optimizers)
        m.optimizers = []
        _run_definitions(m, start, done)  # Nested ones, while the variables they close over still hold.


def _call_symbolic(m: Machine, function: Function, receiver: Value, source: Source) -> None:
    frame = Frame(TRUE, function.closure.unit, function.closure)
    frame.function = function
    call = arguments.symbolic(m, function, source, skip_first=receiver is not MISSING)
    arguments.bind(m, frame, function, call, receiver)
    arguments.open_ends(m, frame, function)
    m.active.append(function.node)
    optimizers.note_handed_on(calls.run_body(m, frame, function))
    m.active.pop()


def _run_class(m: Machine, cls: Class, done: set[Site]) -> None:
    own = [f for f in classes.methods(m, cls) if f.owner is cls and not m.was_called(calls.identity(f))]
    if not any(relevance.matters(m, function) for function in own):
        return
    site = Site(m.checked.path, cls.node.id)
    constructor = classes.find(m, cls, "__init__")
    instance = classes.allocate(m, cls, Call(site, []))
    first = constructor if isinstance(constructor, Function) else own[0]
    mark, known = len(m.trail), list(m.optimizers)
    before = dict(m.runs)
    entry = _new_entry(m, first, instance)._replace(
        function=Site(m.checked.path, first.node.id if first.owner is cls else cls.node.id)
    )
    ended, m.memo["built in", instance] = m.ended, entry.number
    with _entry(m, entry, _LIBRARY_STEPS, first.node.body if first.owner is cls else cls.node.body, keep=True):
        m.constructing = True
        m.credit = max(m.credit, 0) + _ENTRY_CREDIT
        _construct(m, instance, constructor, site)
    ran = {key for key, count in m.runs.items() if count != before.get(key)}
    _allow_for_other_uses_of_parts(m, instance, ran)
    # `forward` and other public methods first, since they give the helpers their real arguments.
    for function in sorted(own, key=lambda f: (f.node.name != "forward", f.node.name.startswith("_"), -f.node.id)):
        if function is constructor or m.was_called(calls.identity(function)) or not relevance.matters(m, function):
            continue
        inner = len(m.trail)
        _forget_what_others_set(m, instance, function, ran)
        receiver = MISSING if function.flavour == "static" else cls if function.flavour == "class" else instance
        _run_function(m, function, receiver if function.node.params else MISSING, done)
        m.undo(inner)
    m.undo(mark)
    m.optimizers, m.ended = known, ended


def _construct(m: Machine, instance: Instance, constructor: Value, site: Site) -> None:
    assert instance.cls is not None
    if isinstance(constructor, Function) and not (instance.cls.record and constructor.owner is not instance.cls):
        _call_symbolic(m, constructor, instance, "setting" if instance.is_module else "input")
    else:
        unknown = Call(site, [])
        unknown.open_args = unknown.open_keywords = True
        classes.initialise(m, instance, unknown)
    for name, value in list(instance.cls.cells.items()):
        # A subclass may override a class-level constant.
        if name not in instance.cells and (value is None or isinstance(value, bool)):
            m.set(instance, name, Unknown("setting", str(name)))
    if instance.is_module:
        _send_anywhere(m, instance, site)


def _send_anywhere(m: Machine, module: Instance, site: Site) -> None:
    """Whoever uses the module may move it, except for parts that it has itself put on a GPU."""
    placed = {
        one: one.cells[TENSOR]
        for one in weights.of(m, module)
        if any(device.kind in ("cuda", "symbolic") for device in tensors.devices_of(one.cells[TENSOR]))
    }
    symbol = Unknown("setting", "device", "device")
    symbol.derived["#module"] = True
    target = DeviceValue(Device("symbolic", symbol))
    m.quiet += 1
    own = classes.method_of(m, module, "to")
    if own is not None:
        calls.invoke(m, own, Call(site, [target]))
    weights.move(m, module, target, site, None)
    m.quiet -= 1
    for one, seen in placed.items():
        m.set(one, TENSOR, seen)
    if module.open or any(classes.method_of(m, module, name) for name in ("cuda", "__setattr__")):
        escapes.escape_attributes(m, module)
    if classes.method_of(m, module, "cuda"):
        for key, value in list(module.cells.items()):
            if isinstance(value, Seq | Table) and key != CONTENTS:
                escapes.escape(m, value, None)


def _allow_for_other_uses_of_parts(m: Machine, whole: Instance, ran: set[Site]) -> None:
    for part in weights.tree(whole) if whole.is_module else ():
        if isinstance(part, Instance) and part.cls is not None and classes.PART in part.derived:
            _forget_what_others_set(m, part, classes.find(m, part.cls, "forward"), ran)
            if part.open or any(classes.method_of(m, part, name) for name in ("to", "cuda", "__setattr__")):
                escapes.escape_attributes(m, part)


def _forget_what_others_set(m: Machine, instance: Instance, entry: Value, ran: set[Site]) -> None:
    """Any other method may have run before this one."""
    assert instance.cls is not None
    key = ("set by", instance)
    if key not in m.memo:
        others = [
            f for f in classes.methods(m, instance.cls) if calls.identity(f) not in ran and f.node.name != "__init__"
        ]
        m.memo[key] = [(f, stored) for f in others if (stored := syntax.summarise(f.node.body).attributes)]
    changed = {name for function, stored in m.memo[key] if function is not entry for name in stored}
    own = {name for function, stored in m.memo[key] if function is entry for name in stored}
    for name in sorted(changed | own):
        value = instance.cells.get(name, MISSING)
        is_tensor = any(isinstance(one, Tensor) or one is None for _, one in alternatives(value))
        if value is not MISSING and (name in changed or not is_tensor):
            attributes.forget(m, instance, name)


def _sweep(m: Machine) -> None:
    """Find the loads in code that never ran: whether they have a `map_location` needs no flow."""
    seen = {event.point.site for event in m.events if isinstance(event, Loaded)}
    for first, (code, frame) in list(m.skipped.items()):
        if first in m.reached:
            continue
        for node in syntax.walk(code):
            if isinstance(node, ir.Call) and syntax.last_name(node.func) in _LOADER_NAMES and syntax.dotted(node.func):
                m.frame = frame
                callee = expressions.evaluate(m, node.func)
                if isinstance(callee, Api) and callee.name in LOADERS and m.site(node) not in seen:
                    m.emit(
                        Loaded(m.point(m.site(node)), callee.name, checkpoints.is_mapped_as_written(node, callee.name))
                    )
