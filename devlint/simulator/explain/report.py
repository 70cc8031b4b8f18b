"""Writing the report: the failing line, each operand's name and device, and the lines that put it there."""

from __future__ import annotations

import dis
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from devlint.live.frames import VISIBLE, Place, Site, Stop, author
from devlint.live.origin import Origin
from devlint.simulator import errors
from devlint.simulator.core.tags import META, Tag, tag_of
from devlint.simulator.explain.diagnosis import Diagnosis, Operand, Scene, diagnose
from devlint.simulator.explain.dropped import dropped_copy
from devlint.simulator.explain.names import Names
from devlint.text import harmless, table

if TYPE_CHECKING:
    from devlint.simulator.explain.failure import Failure

_CALLERS_SHOWN = 3
_CALLER = "  called from"
_LOOKUPS = ("LOAD_METHOD", "LOAD_ATTR")
_ADDERS = ("append", "extend", "insert")

_ADVICE = {
    "DVL011": "put the operands on one device",
    "DVL016": "keep it on the CPU, or call .cpu() on it first",
    "DVL017": "a forked worker cannot use CUDA: let the dataset return CPU tensors, and move each batch in the loop",
    "DVL019": "make the generator with torch.Generator(device=...) on the tensor's device, or draw on the CPU and move",
}

Row = tuple[str, Site]


def shown(stack: Sequence[Stop]) -> list[Stop]:
    """The user's innermost frames, after the library frame that failed, if there is one."""
    visible = [stop for stop in stack if stop.author in VISIBLE]
    own = [stop for stop in visible if stop.author == "user"]
    in_library = visible[:1] if visible[:1] != own[:1] else []
    return in_library + list({Place.of(stop.site): stop for stop in own[:_CALLERS_SHOWN]}.values())


def build(failure: Failure, stack: Sequence[Stop]) -> errors.Mismatch:
    operands, diagnosis = _examine(failure, stack)
    sites = [stop.site for stop in shown(stack)] or [stack[0].site]
    failing = next((site for site in sites if author(site[0].co_filename) == "user"), sites[0])
    devices = " and ".join(dict.fromkeys(str(operand.tag.device) for operand in operands))
    message = failure.message or f"{failure.operation}() got tensors on {devices}"

    lines = [f"error[{diagnosis.code}]: {message}"]
    lines += _whereabouts(sites, failing)
    for operand in operands:
        is_misplaced = operand is diagnosis.misplaced
        rows = list(_history(operand.tag, sites[0], brief=not is_misplaced))
        if is_misplaced:
            rows[:0] = _assignment(operand, stack, rows)
            rows += [row for label, origin in diagnosis.events for row in _rows(label, origin)]
        verdict = "  <-- likely the misplaced one" if is_misplaced and len(operands) > 1 else ""
        lines += ["", f"  {_describe(operand)} is on {operand.tag.device}{verdict}", *_table(rows, "    ", sites)]
    if failure.expected is not None and failure.expected.origin is not None:
        rows = list(_history(failure.expected, sites[0], brief=True))
        lines += ["", f"  the result is on {failure.expected.device}", *_table(rows, "    ", sites)]
    if failure.events:
        lines += ["", *_table([row for label, origin in failure.events for row in _rows(label, origin)], "  ")]
    lines += ["", f"help: {diagnosis.advice}"]

    records = tuple(errors.Operand(_name(operand), str(operand.tag.device)) for operand in operands)
    filename = failing[0].co_filename
    cause = repr(_cause(diagnosis, failing, len(operands)))
    return errors.Mismatch(
        diagnosis.code, message, filename, Place.of(failing).line, records, "\n".join(map(harmless, lines)), cause
    )


def _whereabouts(sites: Sequence[Site], failing: Site) -> list[str]:
    """The arrow marks the user's own line, which is the one they can change, also if a library failed below it."""
    at = sites.index(failing)
    own = [("-->", failing), *(("called from", site) for site in sites[at + 1 :])]
    # A table of its own, since a library's long path would push the user's source off the screen.
    return _table(own, "  ") + _table([("failed in", site) for site in sites[:at]], "  ")


def _examine(failure: Failure, stack: Sequence[Stop]) -> tuple[list[Operand], Diagnosis]:
    try:
        names = Names([stop.frame for stop in stack] if failure.suspects else [])
    except Exception:  # The program's objects can be anything, and the error matters more than their names.
        names = Names([])
    operands = []
    for role, tensor in failure.suspects:
        tag = Tag(META, tag_of(tensor).origin) if tensor.is_meta else tag_of(tensor)
        operands.append(Operand(role, tensor, tag, names.find(tensor)))
    if not failure.code and len(operands) > 1:
        in_replica = any(stop.frame.f_globals.get("__name__") == "torch.nn.parallel.parallel_apply" for stop in stack)
        return operands, diagnose(Scene(operands, names.running_modules, in_replica))
    misplaced = operands[0] if operands else None
    dropped = dropped_copy(misplaced.tensor) if misplaced else None
    if dropped is not None and dropped.origin is not None and failure.code in ("DVL016", "DVL018"):
        advice = "moving a tensor returns a copy and leaves the tensor as it was: assign the result"
        return operands, Diagnosis("DVL014", advice, misplaced, (("moved, but the result is dropped", dropped.origin),))
    code = failure.code or "DVL011"
    return operands, Diagnosis(code, failure.advice or _ADVICE[code], misplaced)


def _cause(diagnosis: Diagnosis, failing: Site, operand_count: int) -> Hashable:
    if diagnosis.cause is not None:
        return diagnosis.code, Place.of(diagnosis.cause) if isinstance(diagnosis.cause, tuple) else diagnosis.cause
    tag = diagnosis.misplaced.tag if diagnosis.misplaced and operand_count > 1 else None
    if tag is None or tag.origin is None or not tag.origin.sites:
        return diagnosis.code, Place.of(failing)
    return Place.of(tag.origin.sites[0]), tag.origin.part, tag.computed_at and Place.of(tag.computed_at)


def _name(operand: Operand) -> str:
    return operand.holding.name if operand.found and not operand.found.is_source else operand.role


def _describe(operand: Operand) -> str:
    if operand.found is None:
        return operand.role if " " in operand.role else f"the argument `{operand.role}`"
    return (
        f"a tensor computed from `{operand.holding.name}`" if operand.found.is_source else f"`{operand.holding.name}`"
    )


def _assignment(operand: Operand, stack: Sequence[Stop], history: Sequence[Row]) -> list[Row]:
    """The line that bound the variable, which is often where the move is missing. Only if no other line can have."""
    holding = operand.holding
    if operand.found is None or operand.found.is_source or holding.is_kept:
        return []
    variable = re.split(r"\W", holding.name)[0]
    stop = next((stop for stop in shown(stack) if variable in stop.frame.f_locals), None)
    if stop is None:
        return []
    code = stop.site[0]
    instructions = list(dis.get_instructions(code))
    label, stores = "assigned", [i for i in instructions if i.opname.startswith("STORE_") and i.argval == variable]
    if holding.name.startswith(f"{variable}["):  # The line that fills a list says more than the one that makes it.
        pairs = itertools.pairwise(instructions)
        additions = [b for a, b in pairs if a.argval == variable and b.opname in _LOOKUPS and b.argval in _ADDERS]
        label, stores = ("added", additions) if additions else (label, stores)
    told = {Place.of(site) for site in (stop.site, *(site for _, site in history))}
    is_news = len(stores) == 1 and Place.of((code, stores[0].offset)) not in told
    return [(label, (code, stores[0].offset))] if is_news else []


def _history(tag: Tag, failing: Site, brief: bool) -> Iterator[Row]:
    computed = tag.computed_at
    told = [Place.of(site) for site in (failing, *(tag.origin.sites[:1] if tag.origin else ()))]
    is_news = computed is not None and Place.of(computed) not in told
    if computed is not None and is_news:
        yield "computed", computed
    if tag.origin is not None:
        label = f"from a tensor {tag.origin.how.value}" if is_news else tag.origin.how.value
        yield from _rows(label, tag.origin._replace(sites=tag.origin.sites[: 2 if brief else None]))
        if tag.origin.default_set is not None:
            yield from (("which was chosen", site) for site in tag.origin.default_set.sites[:1])


def _rows(label: str, origin: Origin) -> Iterator[Row]:
    # A comprehension has a frame of its own, on the same line.
    for index, site in enumerate({Place.of(site): site for site in origin.sites}.values()):
        yield _CALLER if index else label, site


def _table(rows: Sequence[Row], indent: str, told: Sequence[Site] = ()) -> list[str]:
    """Callers that are in `told` are left out."""
    cells = [
        (label, str(Place.of(site)), Place.of(site).source())
        for label, site in rows
        if label != _CALLER or site not in told
    ]
    return table(cells, indent)
