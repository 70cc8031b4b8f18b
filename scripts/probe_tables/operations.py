"""What each tensor operation asks of its operands' devices, and what it returns."""

from __future__ import annotations

import collections
import inspect
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import get_overridable_functions

from devlint.knowledge.torch_api import words
from devlint.knowledge.torch_api.records import NAMESPACES, Accepts, Operation, ResultDtype, Shape, Slot
from scripts.probe_tables import samples
from scripts.probe_tables.calls import (
    CPU,
    FAILED,
    GPU,
    Function,
    Sample,
    accepted_from_cpu,
    attempt,
    first_element,
    fitting,
    is_on,
    kind_of,
    parts_of,
    real,
    sample,
    works,
)

# These move, pin or rebind a tensor, or take many tensors as equals. `check` has a model of each.
_MODELLED = words("to cpu cuda type type_as pin_memory requires_grad set isin meshgrid broadcast_tensors")
# Lists, slices, queues and dicts have these methods too, and far more often.
_AMBIGUOUS = words("index indices put values")
_FACTORY_TOO = "torch.normal"  # It has a model, and only the method is an operation.
_LENIENCY: list[Accepts] = ["none", "scalar", "any"]
_ENOUGH = 2  # How many calls of one form get the closer looks, which are slow.


class Observation(NamedTuple):
    """A call that works on a GPU. `call` holds the arguments on the CPU."""

    function: Function
    call: Sample
    result: Any


def tables(elsewhere: frozenset[str], by_name: dict[str, list[Sample]]) -> dict[str, Any]:
    """`elsewhere` holds the names that other tables cover."""
    common = samples.common()
    operations: dict[str, Operation] = {}
    exceptions: set[str] = set()
    for name in sorted({*by_name, *_documented_names()} - elsewhere - _MODELLED - _AMBIGUOUS):
        spellings = _spellings(name)
        seen = {
            dotted: [] if dotted == _FACTORY_TOO else _observe(function, by_name.get(name, []), common)
            for dotted, function in spellings.items()
        }
        operation = _describe(name, [one for observations in seen.values() for one in observations])
        if operation is not None:
            operations[name] = operation
            exceptions |= {dotted for dotted, observations in seen.items() if not observations}
    return {"OPERATIONS": operations, "EXCEPTIONS": frozenset(exceptions)}


def _namespace(dotted: str) -> Any:
    return operator.attrgetter(dotted.removeprefix("torch."))(torch) if "." in dotted else torch


def _documented_names() -> Iterator[str]:
    """Functions that a tensor subclass can override are those that work on tensors, so calling them does no harm."""
    overridable = {id(function) for group in get_overridable_functions().values() for function in group}
    for namespace in NAMESPACES:
        for name, function in inspect.getmembers(_namespace(namespace), callable):
            if not name.startswith("_") and function.__doc__ and id(function) in overridable:
                yield name.removesuffix("_")


def _spellings(name: str) -> dict[str, Function]:
    """All that `check` takes for this operation. A method may exist only in its in-place form."""
    found = {f"{space}.{name}": getattr(_namespace(space), name, None) for space in NAMESPACES}
    found[f"torch.Tensor.{name}"] = getattr(Tensor, name, None) or getattr(Tensor, f"{name}_", None)
    return {dotted: function for dotted, function in found.items() if function is not None}


def _observe(function: Function, own: list[Sample], common: list[Sample]) -> list[Observation]:
    if not inspect.isroutine(function):
        return []
    for calls in (own, common):
        found = (Observation(function, call, attempt(function, call.on(GPU))) for call in calls if call.tensors())
        if observations := [one for one in found if one.result is not FAILED]:
            return observations
    return []


def _describe(name: str, observations: list[Observation]) -> Operation | None:
    """None unless the result is always on the device of the operands, or is an answer about them."""
    if not observations or works(observations[0].function, observations[0].call.on(CPU).with_value("device", CPU)):
        return None
    operands = _operands(name, observations)
    if operands and all(isinstance(one.result, bool) for one in observations):
        return Operation("unknown", operands=operands)
    if not all(is_on(GPU, one.result) for one in observations):
        return None
    if not operands and not all(map(_follows_first, observations[:_ENOUGH])):
        return None
    observations += _with_fewer_dimensions(observations)
    single = [one for one in observations if isinstance(one.result, Tensor)]
    shape = _shape(single, operands) if single else "parts"
    dtype = _dtype(single or observations)
    dim = _position_of_dim(single[0].function) if shape == "reduced" else 1
    return Operation(shape, dtype, operands, _only_tensors(observations, operands), dim)


def _follows_first(one: Observation) -> bool:
    first = one.call.arguments[0]
    if not isinstance(first, Tensor):
        return False
    return is_on(GPU, attempt(one.function, one.call.on(CPU).with_value(0, first.to(GPU))))


def _with_fewer_dimensions(observations: list[Observation]) -> list[Observation]:
    """The same calls with 0-dim and 1-dim tensors, which few samples have."""
    found = []
    for one in observations[:_ENOUGH]:
        scalars = one.call.converted(first_element)
        for call in fitting(one.function, [scalars, scalars.converted(lambda scalar: scalar[None])]):
            found.append(Observation(one.function, call, attempt(one.function, call.on(CPU))))
    return found


def _operands(name: str, observations: list[Observation]) -> dict[Slot, Accepts]:
    """The most that any spelling, in any call, lets come from the CPU. Empty if no two arguments must be together."""
    verdicts: dict[Slot, Accepts] = {}
    saw_more_than_scalars = False
    tried: collections.Counter[Any] = collections.Counter()
    for function, call, _ in observations:
        tensors = call.tensors()
        form = (function, *((slot, tensor.numel() > 1) for slot, tensor in tensors.items()))
        tried[form] += 1
        if len(tensors) < 2 or tried[form] > _ENOUGH:
            continue
        saw_more_than_scalars |= any(tensor.numel() > 1 for tensor in tensors.values())
        for slot in tensors:
            verdict = accepted_from_cpu(function, call, slot)
            for same in _same_parameter(name, function, slot):
                verdicts[same] = max(verdict, verdicts.get(same, "none"), key=_LENIENCY.index)
    bound = [slot for slot in verdicts if verdicts[slot] != "any"]
    if not saw_more_than_scalars or not set(bound) - {0, "input", "self"} or verdicts.get(0) == "any":
        return {}
    return {slot: verdicts[slot] for slot in sorted(bound, key=lambda slot: (isinstance(slot, str), slot))}


def _same_parameter(name: str, function: Function, slot: Slot) -> set[Slot]:
    """The positions and keywords by which this argument can be given."""
    pairs = list(_positional_tensors(name, function))
    return {slot, *(one for pair in pairs if slot in pair for one in pair)}


def _positional_tensors(name: str, function: Function) -> Iterator[tuple[int, str]]:
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters.values()
        yield from ((at, one.name) for at, one in enumerate(parameters) if one.kind is one.POSITIONAL_OR_KEYWORD)
        return
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{function.__name__}"):
        for position, parameter in enumerate(schema.arguments):
            if "Tensor" in str(parameter.type) and not parameter.kwarg_only:
                yield position, "input" if parameter.name == "self" else parameter.name


def _only_tensors(observations: list[Observation], operands: dict[Slot, Accepts]) -> tuple[int, ...]:
    """The positions after the first at which every call has a tensor, and nothing else will do."""

    def needs_tensor(one: Observation, position: int) -> bool:
        return not any(works(one.function, one.call.on(CPU).with_value(position, other)) for other in (None, 0, 0.5))

    def is_always_tensor(position: int) -> bool:
        given = [one for one in observations if position in one.call.arguments]
        if not given or not all(position in one.call.tensors() for one in given):
            return False
        return all(needs_tensor(one, position) for one in {one.function: one for one in given}.values())

    return tuple(slot for slot in operands if isinstance(slot, int) and slot > 0 and is_always_tensor(slot))


def _shape(single: list[Observation], operands: dict[Slot, Accepts]) -> Shape:
    def operand_rank(one: Observation) -> int:
        tensors = one.call.tensors()
        return max((tensors[slot].dim() for slot in operands or [0] if slot in tensors), default=0)

    # The functions of torch.sparse cannot take the dense tensors by which reductions are told.
    functions = {one.function for one in single if not _first_tensor(one.call).is_sparse}
    growth = {one.result.dim() - operand_rank(one) for one in single}
    never_scalar = all(one.result.dim() for one in single)
    if functions and all(map(_is_extreme, functions)):
        return "extreme"
    if functions and not operands and all(map(_is_reduction, functions)):
        return "reduced"
    if growth == {0}:
        return "kept" if never_scalar else "same"
    if growth == {1} and not operands:
        return "unsqueezed"
    if all(one.result.dim() == _rank_asked(one.call) for one in single):
        return "reshaped"
    if never_scalar:
        return "some"
    return "grown" if all(one.result.dim() >= _first_tensor(one.call).dim() for one in single) else "unknown"


def _first_tensor(call: Sample) -> Tensor:
    return next(iter(call.tensors().values()))


def _rank(function: Function, call: Sample) -> int | None:
    result = attempt(function, call)
    return result.dim() if isinstance(result, Tensor) else None


def _position_of_dim(reduction: Function) -> int:
    """A norm takes its order first."""
    return 1 if _rank(reduction, sample(real(4, 4, 4), 1)) == 2 else 2


def _is_reduction(function: Function) -> bool:
    """Alone it leaves no dimension, and given a `dim` it takes one away. It may lack one of the two forms."""
    cube = real(4, 4, 4)
    whole = {_rank(function, sample(tensor)) for tensor in (real(4, 4), cube)} - {None}
    by_keyword = _rank(function, sample(cube, dim=1))
    if by_keyword is None:
        return whole == {0} and not works(function, sample(cube, 1))
    return whole <= {0} and by_keyword == 2


def _is_extreme(function: Function) -> bool:
    return _rank(function, sample(real(4, 4))) == 0 and len(parts_of(attempt(function, sample(real(4, 4), 0)))) == 2


def _rank_asked(call: Sample) -> int | None:
    """The number of dimensions of the size after the tensor, given as one sequence or as separate numbers."""
    size = [value for slot, value in call.arguments.items() if slot != 0]
    if len(size) == 1 and isinstance(size[0], tuple | list):
        size = list(size[0])
    return len(size) if all(type(length) is int for length in size) else None


def _dtype(observations: list[Observation]) -> ResultDtype:
    wider = {torch.float32: torch.float64, torch.int64: torch.bool}

    def other_dtype(tensor: Tensor) -> Tensor:
        return tensor.to(wider.get(tensor.dtype, tensor.dtype), copy=True)

    pairs = set()
    for function, call, result in observations:
        if "dtype" in call.arguments:
            continue
        changed = call.converted(other_dtype)
        for given, made in ((call, result), (changed, attempt(function, changed))):
            pairs |= {(kind_of(_first_tensor(given).dtype), kind_of(part.dtype)) for part in parts_of(made)}
    results = {made for _, made in pairs}
    if results == {"bool"}:
        return "bool"
    if results == {"integer"}:
        return "integer"
    return "same" if all(given == made for given, made in pairs) else "other"
