"""Making a finding of a failure: the failing line, each operand's name and device, and the lines that put it there."""

from __future__ import annotations

import dis
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.live import calls, causes, spelling
from devlint.live.causes import Diagnosis, Operand, Placement, Scene
from devlint.live.findings import Event, Finding, Offender, listing
from devlint.live.frames import VISIBLE, Place, Site, Stop, author
from devlint.live.holdings import Holding, Holdings, running, tensors_of
from devlint.live.origin import How, Origin
from devlint.live.weak import WeakIdMap
from devlint.simulator.core.tags import LAST_COPY, META, storage_of, tag_of

if TYPE_CHECKING:
    from devlint.simulator.explain.failure import Failure

_CALLERS_SHOWN = 3
_CALLER = "  called from"
_LOOKUPS = ("LOAD_METHOD", "LOAD_ATTR")
_ADDERS = ("append", "extend", "insert")

_ADVICE = {
    "DVL016": "keep it on the CPU, or call .cpu() on it first",
    "DVL017": "a forked worker cannot use CUDA: let the dataset return CPU tensors, and move each batch in the loop",
    "DVL019": "make the generator with torch.Generator(device=...) on the tensor's device, or draw on the CPU and move",
}
PICKLED_WRAPPER = "the wrapper was pickled whole, with its GPUs: save model.module.state_dict(), or use its .module"

exposed: WeakIdMap[Optimizer, None] = WeakIdMap()  # Those whose `state_dict()` has been called.
wrapped_at: WeakIdMap[nn.Module, Origin] = WeakIdMap()  # Where each wrapper was made, copied or loaded.


def was_unpickled(wrapper: nn.Module) -> bool:
    origin = wrapped_at.get(wrapper)
    return origin is not None and origin.how is How.LOADED


def shown(stack: Sequence[Stop]) -> list[Stop]:
    """The user's innermost frames, after the library frame that failed, if there is one."""
    visible = [stop for stop in stack if stop.author in VISIBLE]
    own = [stop for stop in visible if stop.author == "user"]
    in_library = visible[:1] if visible[:1] != own[:1] else []
    return in_library + list({Place.of(stop.site): stop for stop in own[:_CALLERS_SHOWN]}.values())


def build(failure: Failure, stack: Sequence[Stop], passed_over: bool) -> Finding:
    failure = _from_pickled_wrapper(failure, stack) or failure
    holdings = Holdings.around(stack if failure.suspects else [])
    operands = [_operand(role, tensor, holdings, stack) for role, tensor in failure.suspects.items()]
    diagnosis, misplaced, other = _diagnose(failure, operands, stack)
    stops = shown(stack) or stack[:1]
    places = [Place.of(stop.site) for stop in stops]
    # The report points at the user's own line, which is the one they can change, also if a library failed below it.
    failed_in = places[0] if len(stops) > 1 and stops[0].author != "user" else None
    own = places[1:] if failed_in else places

    offenders, root, to_edit = [], (diagnosis.code, diagnosis.root or own[0]), None
    message = failure.message or f"{failure.operation}() got tensors on {listing(each.device for each in operands)}"
    for operand, tensor in zip(operands, failure.suspects.values(), strict=True):
        computed = (site := tag_of(tensor).computed_at) and Place.of(site)
        heading = f"{_describe(operand)} is on {operand.device}"
        if operand is misplaced:
            trail = list(_history(operand.origin, computed, places[0]))
            trail = [*_assignment(operand, stops, trail), *trail, *_events(diagnosis.events)]
            trail = [event for event in trail if event.label != _CALLER or event.place not in places]
        else:
            trail = _in_brief(operand.origin, is_computed=computed is not None)
        if operand is misplaced and other is not None:
            message = failure.message or f"{heading}, but {failure.operation}() uses it with a tensor on {other.device}"
            to_edit = _line_to_edit(diagnosis.edit or operand.sites, [*own, *(each.place for each in trail)]) or own[0]
            if diagnosis.root is None and operand.origin and operand.sites:
                root = (f"{operand.origin.part} {computed and tuple(computed)}", Place.of(operand.sites[0]))
        name = operand.name if operand.is_derived else operand.holding.name or operand.name
        offenders.append(Offender(name, operand.device, (other or operand).device, problem=heading, trail=trail))

    events = list(_events(failure.events))
    if failure.expected is not None:
        label = f"the result is on {failure.expected.device}"
        events += [Event(f"{label}, {each.label}", each.place) for each in _in_brief(failure.expected.origin)]
    return Finding(
        diagnosis.code,
        message,
        diagnosis.advice,
        offenders,
        events,
        stack=own,
        failed_in=failed_in,
        to_edit=to_edit,
        root=repr(root),
        passed_over=passed_over,
    )


def _from_pickled_wrapper(failure: Failure, stack: Sequence[Stop]) -> Failure | None:
    """A GPU that does not exist is asked for, not by the program but by a DataParallel from another machine."""
    inside_torch = list(itertools.takewhile(lambda stop: stop.author not in VISIBLE, stack))
    for wrapper in running(inside_torch, nn.DataParallel) if failure.code == "DVL022" else ():
        if was_unpickled(wrapper) and (origin := wrapped_at.get(wrapper)):
            message = f"a loaded DataParallel still has device_ids={wrapper.device_ids}, but {failure.message}"
            return failure._replace(
                message=message, code="DVL003", advice=PICKLED_WRAPPER, events=(("loaded", origin),)
            )
    return None


def _diagnose(
    failure: Failure, operands: list[Operand], stack: Sequence[Stop]
) -> tuple[Diagnosis, Operand | None, Operand | None]:
    if not failure.code and len(operands) > 1:
        in_replica = any(stop.frame.f_globals.get("__name__") == "torch.nn.parallel.parallel_apply" for stop in stack)
        return causes.diagnose(Scene(operands, running(stack, nn.Module), _locate, in_replica, stack=stack))
    code, misplaced = failure.code or "DVL011", next(iter(operands), None)
    dropped = causes.dropped_move(misplaced) if misplaced and code in ("DVL016", "DVL018") else None
    return dropped or Diagnosis(code, failure.advice or _ADVICE.get(code, "")), misplaced, None


def _locate(tensor: Tensor) -> Placement:
    tag = tag_of(tensor)
    return Placement(META if tensor.is_meta else tag.device, tag.origin)


def _operand(role: str, tensor: Tensor, holdings: Holdings, stack: Sequence[Stop]) -> Operand:
    device, origin = _locate(tensor)
    holding = _holding(tensor, holdings)
    relatives = (held for held in holdings if origin is not None and tag_of(held.value).origin is origin)
    source = None if holding else next(relatives, None)
    made_at = tag_of(tensor).computed_at or next(iter(origin.sites if origin else ()), None)
    expression = spelling.expression(made_at, stack) if made_at and not holding else ""
    holding = holding or source or Holding("", tensor)
    origins = [tag_of(part).origin for model in holding.modules[:1] for part in tensors_of(model)]
    was_split = len({each and each.moved_from for each in origins}) > 1
    was_exposed = holding.optimizer is not None and holding.optimizer in exposed
    dropped = _dropped_copy(tensor)
    return Operand(role, device, origin, holding, source is not None, dropped, was_split, was_exposed, expression)


def _holding(tensor: Tensor, holdings: Holdings) -> Holding | None:
    """Of the tensor itself, or of one that shares its memory."""
    same, storage = holdings.of(tensor), storage_of(tensor)
    if (same is not None and same.is_kept) or storage is None:
        return same
    views = [held for held in holdings if storage_of(held.value) is storage]
    return min(views, key=lambda held: (not held.is_kept, held is not same), default=None)


def _dropped_copy(tensor: Tensor) -> Placement | None:
    """The last copy that a move made of this tensor, if nothing kept that copy."""
    copy = getattr(storage_of(tensor), LAST_COPY, None)
    if copy is None or copy.origin is None or copy.origin.how is not How.MOVED or not copy.origin.sites:
        return None
    return Placement(copy.device, copy.origin) if calls.drops_its_result(copy.origin.sites[0]) else None


def _describe(operand: Operand) -> str:
    if operand.expression:
        return f"`{operand.expression}`"
    if operand.holding.name:
        return f"{'a tensor computed from ' if operand.is_derived else ''}`{operand.holding.name}`"
    return operand.name if " " in operand.name else "a temporary tensor"


def _line_to_edit(sites: Sequence[Site], shown: Sequence[Place | None]) -> Place | None:
    places = (Place.of(site) for site in sites if author(site[0].co_filename) == "user")
    return next((place for place in places if place in shown), None)


def _assignment(operand: Operand, stops: Sequence[Stop], history: Sequence[Event]) -> list[Event]:
    """The line that bound the variable, which is often where the move is missing. Only if no other line can have."""
    holding = operand.holding
    variable = re.split(r"\W", holding.name)[0]
    stop = next((stop for stop in stops if variable in stop.frame.f_locals), None)
    if stop is None or operand.is_derived or holding.is_kept:
        return []
    code = stop.site[0]
    instructions = list(dis.get_instructions(code))
    label, stores = "assigned", [i for i in instructions if i.opname.startswith("STORE_") and i.argval == variable]
    if holding.name.startswith(f"{variable}["):  # The line that fills a list says more than the one that makes it.
        pairs = itertools.pairwise(instructions)
        additions = [b for a, b in pairs if a.argval == variable and b.opname in _LOOKUPS and b.argval in _ADDERS]
        label, stores = ("added", additions) if additions else (label, stores)
    told = {Place.of(stop.site), *(event.place for event in history)}
    places = [Place.of((code, store.offset)) for store in stores]
    return [Event(label, places[0])] if len(places) == 1 and places[0] not in told else []


def _history(origin: Origin | None, computed: Place | None, failing: Place) -> Iterator[Event]:
    sites = origin.sites if origin else ()
    is_news = computed not in (None, failing, *map(Place.of, sites[:1]))
    if is_news:
        yield Event("computed", computed)
    if origin is not None:
        yield from _lines(f"from a tensor {origin.how.value}" if is_news else origin.how.value, sites)
        if origin.default_set is not None:
            yield from _lines("which was chosen", origin.default_set.sites[:1])


def _in_brief(origin: Origin | None, is_computed: bool = False) -> list[Event]:
    """The one line, the user's if there is one, that decided the device."""
    if origin is None:
        return []
    label, sites = f"{'from a tensor ' if is_computed else ''}{origin.how.value}", origin.sites
    if origin.default_set is not None and origin.default_set.sites:
        label, sites = "the default device that was chosen", origin.default_set.sites
    own = [site for site in sites if author(site[0].co_filename) == "user"]
    return list(_lines(label, (own or sites)[:1]))


def _events(labelled: Sequence[tuple[str, Origin]]) -> list[Event]:
    return [event for label, origin in labelled for event in _lines(label, origin.sites)]


def _lines(label: str, sites: Sequence[Site]) -> Iterator[Event]:
    # A comprehension has a frame of its own, on the same line.
    for index, place in enumerate(dict.fromkeys(map(Place.of, sites))):
        yield Event(_CALLER if index else label, place)
