"""See any value as a tensor, and combine the operands of an operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from devlint.static import ir
from devlint.static.diagnostic import Site
from devlint.static.interpreter import facts, syntax
from devlint.static.interpreter.conditions import FALSE, FLAG, Condition
from devlint.static.interpreter.heap import NUMBER, PLAIN, Seq, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Alternatives, Choice, Value, alternatives, among, is_constant
from devlint.static.models.pytorch import process
from devlint.static.models.pytorch.process import point
from devlint.static.trace import roles
from devlint.static.trace.events import EarlyRead, Filled, Handled, HostUse, LeafUsed, Meeting, Operand
from devlint.static.trace.evidence import IS_TENSOR, about, is_on_default, is_tensor, learn
from devlint.static.trace.values import (
    SOME,
    SOME_TENSOR,
    TENSOR,
    Device,
    DeviceValue,
    Origin,
    Parameter,
    Rank,
    Tensor,
    devices_of,
)

_NEVER_TENSORS = frozenset([NUMBER, PLAIN, roles.SHAPE, roles.HOST, roles.MODULE, roles.DEVICE, roles.TENSORS])
_UNPLACED = ("unknown", "initial")


def has_view(unknown: Unknown) -> bool:
    if unknown.role in _NEVER_TENSORS:
        return False
    if unknown.source == "input" or TENSOR in unknown.cells:
        return True
    if unknown.notes is not None and about(unknown).view is not None:
        return True
    return unknown.source == "opaque" and "device" in unknown.derived


def may_be_one(value: Value) -> bool:
    if isinstance(value, Choice):
        return any(may_be_one(one) for _, one in value.alternatives)
    return has_view(value) if isinstance(value, Unknown) else isinstance(value, (Tensor, Parameter))


def surely(unknown: Unknown) -> bool:
    return (about(unknown).sure and TENSOR not in unknown.cells and has_view(unknown)) or is_tensor(unknown)


def view(m: Machine, value: Value) -> Value:
    """The value as a Tensor, a Choice of them, or None where it is not one."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Unknown):
        return _view_of_unknown(m, value)
    if isinstance(value, Parameter):
        return m.read(value.members[0] if value.members else value, TENSOR)
    if isinstance(value, Choice):
        if all(isinstance(one, Tensor) for _, one in value.alternatives):
            return value
        return m.map(value, lambda one: view(m, one))
    return None


def _view_of_unknown(m: Machine, unknown: Unknown) -> Value:
    if not has_view(unknown):
        return None if unknown.role in _NEVER_TENSORS or unknown.source in ("data", "option") else SOME_TENSOR
    seen = m.read(unknown, TENSOR, about(unknown).view)
    if seen is None:
        symbol = facts.derive(unknown.root or unknown, "device", "device", roles.DEVICE)
        about(symbol).carried = True
        symbol.trust = FLAG if unknown.source == "input" else symbol.trust  # A caller keeps its inputs together.
        rank = SOME if about(unknown).batched else None
        seen = Tensor(Device("symbolic", symbol), rank, Origin("input", unknown.site))
    if surely(unknown) and IS_TENSOR not in unknown.answers:
        return seen
    return change(m, seen, lambda tensor: tensor._replace(claim=unknown))


def change(m: Machine, value: Value, edit: Callable[[Tensor], Value]) -> Value:
    """Apply a function to the alternatives that are tensors, and drop the others."""
    if isinstance(value, Tensor):
        return edit(value)
    if isinstance(value, Choice):
        return m.merge([(when, edit(one)) for when, one in value.alternatives if isinstance(one, Tensor)])
    return edit(SOME_TENSOR)


def reshape(m: Machine, value: Value, rank: Callable[[Rank], Rank], dtype: Any = None) -> Value:
    """A new tensor on the same device."""
    return change(
        m, value, lambda t: Tensor(t.device, rank(t.rank), t.origin, t.dtype if dtype is None else dtype, claim=t.claim)
    )


def on(m: Machine, target: Value, rank: Rank, origin: Origin) -> Value:
    """A tensor on each of these devices."""
    return m.map(target, lambda one: Tensor(one.device, rank, origin) if isinstance(one, DeviceValue) else None)


def rank_of(m: Machine, value: Value) -> Rank:
    """The number of dimensions, if it is the same on every path."""
    ranks = {one.rank for one in among(view(m, value), Tensor)}
    return ranks.pop() if len(ranks) == 1 else None


def learn_tensor(value: Value, weak: bool = False) -> None:
    """The value is used as only a tensor can be, or, if `weak`, as only a tensor or an array can."""
    for one in among(value, Unknown):
        if one.role is roles.BATCH and not weak:
            one.role = roles.TENSOR
        learn(one, roles.SHAPED if weak else roles.TENSOR)


def unless_doubtful(m: Machine, result: Value, inputs: Sequence[Value]) -> Value:
    """Arithmetic on things that may be mere numbers gives a thing that may be a mere number."""
    if any(one.claim is None for one in among(result, Tensor)) and not all(
        isinstance(value, Unknown) and not surely(value) for value in inputs if not isinstance(value, (int, float))
    ):
        return result
    parents = tuple(one for value in inputs for _, one in alternatives(value) if isinstance(one, Unknown))
    doubtful = Unknown("input" if all(parent.source == "input" for parent in parents) else "opaque")
    about(doubtful).view, doubtful.parents = change(m, result, lambda tensor: tensor._replace(claim=None)), parents
    return doubtful


def combine(m: Machine, site: Site, operation: str, operands: Sequence[Operand], inputs: Sequence[Value] = ()) -> Value:
    """Record where the operands meet, and give the tensor that results if they agree."""
    present = [operand for operand in operands if operand.tensor is not None]
    if not present:
        return SOME_TENSOR
    result = present[0].tensor
    for position, operand in enumerate(present):
        note_read(m, operand.tensor, site)
        for earlier in present[:position]:
            meet(m, site, operation, earlier, operand)
        if position:
            result = _join(m, result, operand.tensor)
    if len(present) == 1:
        arrays = any(not isinstance(value, (int, float, Tensor, Unknown, Parameter, Choice)) for value in inputs)
        return reshape(m, result, lambda rank: None if arrays and not rank else rank)
    return result


def meet(m: Machine, site: Site, operation: str, first: Operand, second: Operand) -> None:
    if type(first.tensor) is Tensor and type(second.tensor) is Tensor and first.tensor.device == second.tensor.device:
        return  # As most are.
    for when, a in alternatives(first.tensor):
        if isinstance(a, Tensor) and a.device.kind not in _UNPLACED:
            for also, b in alternatives(second.tensor):
                if isinstance(b, Tensor) and _may_differ(a, b) and m.logic.overlap(when, also):
                    m.emit(Meeting(point(m, site), operation, first, second))
                    return


def _may_differ(a: Tensor, b: Tensor) -> bool:
    if a.device.kind == "symbolic" == b.device.kind:
        return a.device != b.device and (is_on_default(a) or is_on_default(b))
    return a.device != b.device and b.device.kind not in _UNPLACED


def _join(m: Machine, first: Value, second: Value) -> Value:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return _result(first, second)
    pairs = [
        (together, _result(a if isinstance(a, Tensor) else b, b if isinstance(b, Tensor) else a))
        for when, a in alternatives(first)
        for also, b in alternatives(second)
        if (together := m.logic.both(when, also)) != FALSE and (isinstance(a, Tensor) or isinstance(b, Tensor))
    ]
    return m.narrow(m.merge(pairs))


def _result(a: Value, b: Value) -> Tensor:
    assert isinstance(a, Tensor) and isinstance(b, Tensor)
    lead = a if _standing(a) >= _standing(b) else b
    rank: Rank = None
    if a.rank is not None and b.rank is not None and SOME not in (a.rank, b.rank):
        rank = max(a.rank, b.rank)
    elif a.rank or b.rank:
        rank = SOME
    wide = any(tensor.dtype == "float64" and tensor.rank for tensor in (a, b))
    dtype = "float64" if wide else a.dtype if a.dtype == b.dtype else ""
    origin = lead.origin._replace(size="") if lead.origin.size else lead.origin
    return Tensor(lead.device, rank, origin, dtype, claim=lead.claim)


def _standing(tensor: Tensor) -> int:
    """Which operand's device the result has. After a clash it is the GPU's, so that one mistake is found once."""
    kind = tensor.device.kind
    if kind == "cpu":
        return 3 if tensor.rank else 0
    if kind in _UNPLACED:
        return 1
    if tensor.claim is not None:
        return 2
    return 4 if tensor.origin.how == "input" else 6 if tensor.origin.weights else 5


def note_read(m: Machine, value: Value, site: Site) -> None:
    """The tensor's contents are read, which is too early if a copy into it may still be running."""
    for one in among(value, Tensor):
        if one.in_flight is not None and one.in_flight[1] == process.SYNCHRONISATIONS.of(m.process):
            m.emit(EarlyRead(point(m, site), one.in_flight[0]))


def made_on_cpu(m: Machine, seen: Value) -> list[Site | None]:
    """Where library code made this tensor, if it gave it no device."""
    return [one.origin.made for one in among(seen, Tensor) if one.origin.how == "factory"] if m.entry else []


def note_filled(m: Machine, target: Value, source: Value, site: Site, depth: int = 2) -> None:
    """`source`, or what this nest of lists holds, is copied into `target`."""
    if isinstance(source, Seq):
        for part in source.values() if depth else ():
            note_filled(m, target, part, site, depth - 1)
        return
    for made in made_on_cpu(m, target):
        for one in among(view(m, source), Tensor):
            if one.device.kind == "symbolic" and not _brings_to_cpu(m):
                m.emit(Filled(site, made, one))


def _brings_to_cpu(m: Machine) -> bool:
    """Whether the running function calls `.cpu()`, and so knows of GPUs and wants results on the host."""
    return bool(m.active) and "cpu" in syntax.summarise(m.active[-1].node.body).calls


def note_handled(m: Machine, seen: Value) -> None:
    for made in made_on_cpu(m, seen):
        m.emit(Handled(made), even_if_expected=True)


def wrap(seen: Value, sure: bool, name: str = "") -> Unknown:
    """Something that is a tensor like this one, or holds some."""
    unknown = Unknown(name=name)
    if any(device.kind not in _UNPLACED for device in devices_of(seen)):
        about(unknown).view, about(unknown).sure = seen, sure
    return unknown


def as_traced(m: Machine, site: Site, made: Value) -> Value:
    """A new tensor. In a trace that is run, it is where it was when the trace was taken."""
    trace = process.TRACE.of(m.process)
    if trace is None:
        return made
    if not trace.is_taken:
        # A line that makes tensors in several places is not told apart.
        trace.made[site] = made if devices_of(trace.made.get(site, made)) == devices_of(made) else None
        return made
    if (then := trace.made.get(site)) is None:
        return made
    return change(m, then, lambda one: one._replace(origin=Origin("traced", trace.site, site, fixed=True)))


def rank_of_size(size: list[Value], more: bool = False) -> Rank:
    """The number of dimensions that a size gives, as one sequence or as separate numbers."""
    if more or not size:
        return SOME
    if len(size) > 1:
        return len(size)
    if isinstance(size[0], Seq):
        return len(size[0].contents[0]) if size[0].contents[1] else SOME
    return 1 if isinstance(size[0], int) or (isinstance(size[0], Unknown) and size[0].role is NUMBER) else SOME


def note_leaf_use(m: Machine, value: Value, use: Any, site: Site) -> None:
    if any(one.unleafed for one in among(value, Tensor)):
        m.emit(LeafUsed(point(m, site), use, value))


def first_tensor(m: Machine, values: list[Value]) -> Value:
    for value in values:
        seen = view(m, value)
        if any(one.device.kind != "unknown" for one in among(seen, Tensor)):
            return seen
    return None


def on_host(
    m: Machine, site: Site, kind: Any, operation: str, value: Value, node: ir.Expr | None, nested: bool = False
) -> None:
    """The value is used where a tensor has to be on the CPU."""
    seen = view(m, value)
    note_handled(m, seen)
    found = among(seen, Tensor)
    if any(tensor.device.kind not in ("cpu", "unknown", "initial") for tensor in found):
        m.emit(HostUse(point(m, site), kind, operation, Operand(seen, node, nested=nested)))
    for tensor in found:
        # The author takes this input to be on the CPU, so it is no evidence against other CPU tensors.
        if tensor.origin.how == "input" and isinstance(tensor.device.which, Unknown) and tensor.grad != "detached":
            about(tensor.device.which).on_host = True


def meets_array(m: Machine, value: Value, node: ir.Expr | None, operation: str, site: Site) -> None:
    """An array works with a tensor by converting it, unless the tensor is a single number."""
    if all(isinstance(one, Tensor) and one.rank for _, one in alternatives(value)):
        on_host(m, site, "converted", operation, value, node)


def widen(m: Machine, found: Alternatives) -> Alternatives:
    """One alternative for each device, and one for all that is neither a tensor nor an object."""
    merged: dict[object, tuple[Condition, Value]] = {}
    for when, value in found:
        key: object = (type(value), value)
        if isinstance(value, Tensor):
            key = (value.device, value.claim)
        elif isinstance(value, (Unknown, Seq)) or (value is not None and is_constant(value)):
            key = None
        if key in merged:
            earlier, other = merged[key]
            when = m.logic.either_roughly(earlier, when)
            if isinstance(value, Tensor) and isinstance(other, Tensor):
                rank = value.rank if value.rank == other.rank else SOME if value.rank and other.rank else None
                value = Tensor(other.device, rank, other.origin, claim=other.claim)
            else:
                value = _either_unknown(m, (earlier, other), (m.logic.negate(earlier), value))
        merged[key] = (when, value)
    return tuple(merged.values())


def _either_unknown(m: Machine, *pairs: tuple[Condition, Value]) -> Unknown:
    """One unknown for two values. If both hold tensors, as the outputs of two models do, it does too."""
    merged = Unknown()
    held = [
        (when, about(one).view) for when, one in pairs if isinstance(one, Unknown) and about(one).sure and not one.cells
    ]
    if len(held) == len(pairs) and isinstance(view := m.merge(held), Tensor | Choice):
        about(merged).view, about(merged).sure = view, True
    return merged
