"""Which rank a process is, and what it does that the other ranks must do too."""

from __future__ import annotations

from devlint.knowledge import guesses
from devlint.knowledge.torch_api import ranks
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts, names, syntax, truth
from devlint.static.interpreter.conditions import FALSE, TRUE, Condition
from devlint.static.interpreter.heap import NUMBER, Function, Instance, Scope, Seq, Slot, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.protocol import Call
from devlint.static.interpreter.values import MISSING, Value, alternatives, among
from devlint.static.models.guessing import guessed
from devlint.static.models.pytorch import process
from devlint.static.models.pytorch.process import point
from devlint.static.trace.events import GpuNumbered, OneNode, RankGiven, RankStep, Sides, StepKind
from devlint.static.trace.values import DeviceValue, Parameter, StateDict

# In the process.
BACKEND = Slot[Value](None)  # Markers that name the process group's.
_ALONE = Slot(False)  # Its group has no other process.
_NUMBERS = Slot[tuple[Unknown, ...]](())  # Whatever else is a rank, such as an option.
_LAUNCHER = Slot(None)  # With an object: True for a library's trainer or launcher; False if it only knows the rank.
_IS_AHEAD = Slot(False)  # It has written or restored something, perhaps alone.


def world_size(m: Machine) -> Unknown:
    size = m.once(world_size, lambda: Unknown("option", "world_size", NUMBER))
    size.least, size.optional = 1, False
    return size


def has_started(m: Machine) -> Condition:
    """Whether there is a process group. Code that starts none leaves that to its caller."""
    if BACKEND in m.process.cells:
        return m.where(m.read(m.process, BACKEND, None), bool)
    return facts.ask(m, process.rank(m, "rank"), "has started")


def sides(m: Machine) -> Sides:
    first = others = m.logic.both(has_started(m), facts.exceeds(m, world_size(m), 1))
    if _ALONE.of(m.process):
        return Sides(FALSE, FALSE)
    for number in (process.rank(m, "rank"), process.rank(m, "local_rank"), *_NUMBERS.of(m.process)):
        first = m.logic.both(first, facts.equals(m, number, 0))
        others = m.logic.both(others, facts.exceeds(m, number, 0))
    only_first = any(names.library_name(one) in ranks.FIRST_RANK_ONLY for f in m.active for one in f.decorators)
    return Sides(first, FALSE if only_first else others)


def note_compared(m: Machine, number: Unknown, other: Value) -> None:
    if other is process.gpu_count(m) and number in (world_size(m), process.rank(m, "rank")):
        m.emit(OneNode(), even_if_expected=True)
    elif number.source != "rank" and isinstance(other, int) and guessed(m, guesses.RANK, number.name):
        _add_number(m, number)


def _add_number(m: Machine, number: Unknown) -> None:
    if number not in (known := _NUMBERS.of(m.process)):
        _NUMBERS.set(m, m.process, (*known, number))


def note_start(m: Machine, call: Call) -> None:
    """What `init_process_group` shows of the job."""
    given, local = call.get(4, "rank"), process.rank(m, "local_rank")
    for number in among(given, Unknown):
        _add_number(m, number)
        m.emit(RankGiven(number), even_if_expected=True)
    if call.get(3, "world_size") == 1:
        _ALONE.set(m, m.process, True)
    if given is local or _ALONE.of(m.process) or call.get(3, "world_size") is process.gpu_count(m):
        m.emit(OneNode(), even_if_expected=True)
    note_address(m, call.get(1, "init_method"))


def note_address(m: Machine, address: Value) -> None:
    if isinstance(address, str) and any(host in address for host in ranks.LOOPBACK):
        m.emit(OneNode(), even_if_expected=True)


def note_gpu(m: Machine, target: Value, site: Site) -> None:
    """A GPU is used, which may be one that the rank picks."""
    numbers = [one.device.which for one in among(target, DeviceValue) if one.device.kind == "cuda"]
    # Beside the local rank, the global one is the fallback for a launcher that sets no other.
    for number in numbers if process.rank(m, "local_rank") not in numbers else ():
        if isinstance(number, Unknown) and (number is process.rank(m, "rank") or _is_computed(number)):
            m.emit(GpuNumbered(point(m, site), number))


def _is_computed(number: Unknown) -> bool:
    """As `node * gpus + index` is. A bare option may be meant for one node."""
    return number.source in ("option", "rank") and number.is_computed


def attribute(m: Machine, owner: Scope, name: str) -> Value:
    """What a trainer or a launcher says of the rank."""
    if name in ranks.SIZES and not (isinstance(owner, Unknown) and owner.source == "option"):
        return world_size(m)
    which = ranks.NUMBERS.get(name) or ranks.FLAGS.get(name)
    if which is None and not guessed(m, guesses.FIRST_RANK, name):
        return MISSING
    if which and not (isinstance(owner, Unknown) and owner.source == "option"):
        is_sure = name == "is_global_zero" or m.process.cells.get((_LAUNCHER, owner), False)
        m.set(m.process, (_LAUNCHER, owner), is_sure)
    number = process.rank(m, which or "rank")
    return number if name in ranks.NUMBERS else truth.as_value(m, facts.equals(m, number, 0))


def note_launcher(m: Machine, owner: Scope, is_alone: bool = False) -> None:
    m.set(m.process, (_LAUNCHER, owner), True)
    if is_alone:
        _ALONE.set(m, m.process, True)


def note_method(m: Machine, owner: Scope, name: str, call: Call) -> None:
    """A method is called on something that may be a trainer or a launcher."""
    known = m.process.cells.get((_LAUNCHER, owner))
    # Projects have trainers of their own, whose `save_checkpoint` only writes.
    is_launcher = known is True or (known is not None and name != "save_checkpoint")
    if name in ranks.ALWAYS_WAITING or (is_launcher and name in ranks.WAITING_METHODS):
        note_call(m, name, call)
    elif name in ranks.GOES_FIRST:
        note(m, "may wait", name, call.site)
    elif name in ("log", "log_dict") and call.get(None, "sync_dist") is True and not call.get(None, "rank_zero_only"):
        note(m, "waits", f"{name}(sync_dist=True)", call.site)
    elif is_launcher:
        note_unread(m, call)


def note_call(m: Machine, name: str, call: Call, group_position: int | None = None) -> None:
    """A call that waits for every rank, unless it is told of a smaller group."""
    group = call.get(group_position, *ranks.NARROWING_KEYWORDS)
    whole = all(one in (None, False) or names.library_name(one) == "WORLD" for _, one in alternatives(group))
    if whole and not call.open_keywords and not call.open_args:
        note(m, "waits", name, call.site)
    else:
        note(m, "may wait", name, call.site)


def note_unfollowed(m: Machine, function: Function, site: Site) -> None:
    """Its file has calls that wait, so it may be where the other ranks join in."""
    if not ranks.WAITING_NAMES.isdisjoint(syntax.summarise(function.closure.unit.module.body).calls):
        note(m, "may wait", "", site)


def note_unread(m: Machine, call: Call) -> None:
    if _IS_AHEAD.of(m.process):
        given = (one for value in call.values() for _, one in alternatives(value))
        holds_state = any(isinstance(one, (Instance, Seq, Parameter, StateDict)) for one in given)
        note(m, "unread", "", call.site, holds_state)


def note(m: Machine, kind: StepKind, operation: str, site: Site, subject: Value = None) -> None:
    if kind in ("writes", "restores") and m.guard != TRUE:
        _IS_AHEAD.set(m, m.process, True)
    m.emit(RankStep(point(m, site), kind, operation, sides(m), subject), even_if_expected=True)
