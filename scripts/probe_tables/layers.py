"""What each class of torch.nn holds and asks of its inputs, and where each optimizer keeps its step."""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from scripts.probe_tables.calls import (
    CPU,
    FAILED,
    GPU,
    Sample,
    accepted_from_cpu,
    attempt,
    fitting,
    index,
    is_on,
    parts_of,
    real,
    sample,
    works,
)

# Constructor arguments, by the parameter's name. Any other that is required is 4.
_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(["nhead", "num_heads", "num_groups", "groups", "kernel_size", "norm_type"], 2),
    **dict.fromkeys(["upscale_factor", "downscale_factor", "scale_factor"], 2),
    **dict.fromkeys(["num_encoder_layers", "num_decoder_layers", "padding", "dim"], 1),
    **dict.fromkeys(["d_model", "dim_feedforward"], 4),
    "unflattened_size": (2, 2),
    "output_size": 3,
}
# Where the signature does not show what is required.
_ARGUMENTS = dict.fromkeys(["RNN", "LSTM", "GRU"], (4, 4))
_CLASSES = "WEIGHTED STATELESS LOSSES STRICT_LOSSES WEIGHT_FIRST_LOSSES KEEP_DIMENSIONS RETURNS_PAIR RECURRENT"

Switch = tuple[str, int, bool]


def tables() -> dict[str, Any]:
    members: dict[str, set[str]] = collections.defaultdict(set)
    switched: dict[str, tuple[Switch, ...]] = {}
    for name, cls in inspect.getmembers(nn, inspect.isclass):
        is_container = hasattr(cls, "__getitem__")
        if not issubclass(cls, nn.Module) or is_container or not works(_build, sample(cls)):
            continue
        switches = tuple(_switches(cls))
        # With a switch, each state that it can hold has to bind the input.
        off = {keyword: False for keyword, _, _ in switches}
        variants = [{**off, keyword: True} for keyword in off] or [{}]
        found = set.intersection(*(set(_classify(cls, options)) for options in variants))
        if switches and "WEIGHTED" in found:
            switched[name] = switches
            found.remove("WEIGHTED")
        for table in found:
            members[table].add(name)
    methods = [name for name, _ in inspect.getmembers(nn.Module, inspect.isfunction) if not name.startswith("_")]
    return {
        **{table: frozenset(members[table]) for table in _CLASSES.split()},
        "SWITCHED": switched,
        "PUBLIC_MODULE_METHODS": frozenset(methods),
        **_optimizers(),
    }


def _build(cls: type[nn.Module], **options: Any) -> nn.Module:
    if cls.__name__ in _ARGUMENTS:
        return cls(*_ARGUMENTS[cls.__name__], **options)
    settings = {}
    for name, parameter in inspect.signature(cls).parameters.items():
        is_required = parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        if is_required or name in _SETTINGS:
            settings[name] = _SETTINGS.get(name, 4)
    return cls(**{**settings, **options})


def _has_state(module: nn.Module) -> bool:
    return bool([*module.parameters(), *module.buffers()])


def _switches(cls: type[nn.Module]) -> Iterator[Switch]:
    """The flags that give parameters or buffers to a layer that has none without them."""
    parameters = inspect.signature(cls).parameters
    off = {name: False for name, parameter in parameters.items() if isinstance(parameter.default, bool)}
    if not _has_state(_build(cls, **off)):
        for position, (name, parameter) in enumerate(parameters.items()):
            if name in off and _has_state(_build(cls, **{**off, name: True})):
                yield name, position, parameter.default


def _inputs() -> list[Sample]:
    matrix, vector = real(4, 4), real(4)
    images = [real(2, *[4] * rank) for rank in (2, 3, 4)]
    return [
        *map(sample, [vector, matrix, *images, real(4, 16), real(2, 6, 6, 6), index(4, 4)]),
        *(sample(image, index(*image.shape)) for image in [matrix, *images]),
        sample(matrix, matrix),
        sample(matrix, index(4)),
        sample(matrix, matrix, matrix),
        sample(vector, vector, vector),
        sample(vector, vector, real()),
        sample(matrix, matrix, vector),
    ]


def _classify(cls: type[nn.Module], options: dict[str, bool]) -> Iterator[str]:
    """The tables that this class belongs in."""

    def run(device: torch.device, *inputs: Tensor) -> Any:
        return _build(cls, **options).to(device)(*inputs)  # A new one each time, since a lazy layer keeps its sizes.

    on_cpu, on_gpu = functools.partial(run, CPU), functools.partial(run, GPU)
    calls = list(fitting(on_cpu, _inputs()))
    fewest = min((len(call.arguments) for call in calls), default=0)
    calls = [call for call in calls if len(call.arguments) == fewest]
    # CUDA's pooling takes no whole numbers, which says nothing about devices.
    calls = [call for call in calls if call.arguments[0].is_floating_point()] or calls
    results = [attempt(on_gpu, call.on(GPU)) for call in calls]
    if not calls or not all(is_on(GPU, result) for result in results):
        return
    has_state = _has_state(_build(cls, **options))
    if not has_state and fewest > 1:
        yield from _classify_loss(cls, calls)
        return
    if not all(part.dim() for part in parts_of(results)):
        return  # `check` takes a layer's result for no scalar.
    if has_state and (works(on_cpu, calls[0].on(GPU)) or _accepted(on_gpu, calls[:1]) != {"none"}):
        return
    yield "WEIGHTED" if has_state else "STATELESS"
    if isinstance(results[0], tuple):
        yield "RETURNS_PAIR"
        if works(on_cpu, sample(nn.utils.rnn.pack_sequence([real(4, 4)]))):
            yield "RECURRENT"
    elif all(result.dim() == call.arguments[0].dim() for call, result in zip(calls, results, strict=True)):
        yield "KEEP_DIMENSIONS"


def _accepted(function: Any, calls: list[Sample]) -> set[str]:
    return {accepted_from_cpu(function, call, slot) for call in calls for slot in call.arguments}


def _classify_loss(cls: type[nn.Module], calls: list[Sample]) -> Iterator[str]:
    accepted = _accepted(_build(cls), calls)
    if "any" in accepted:
        return
    yield "LOSSES"
    takes_scalar = "pos_weight" in inspect.signature(cls).parameters and works(cls(pos_weight=real()), calls[0].on(GPU))
    if accepted == {"none"} and not takes_scalar:
        yield "STRICT_LOSSES"
    if next(iter(inspect.signature(cls).parameters), "") == "weight":
        weighted = cls(real(4))
        if not works(weighted, calls[0].on(GPU)) and works(weighted.to(GPU), calls[0].on(GPU)):
            yield "WEIGHT_FIRST_LOSSES"


def _optimizers() -> dict[str, frozenset[str]]:
    steps = {}
    for name, cls in inspect.getmembers(torch.optim, inspect.isclass):
        for sparse in (False, True):
            if (step := attempt(_step_counter, sample(cls, sparse))) is not FAILED:
                steps[name] = step
    return {
        "OPTIMIZERS": frozenset(steps),
        "CPU_STEP": frozenset(name for name, step in steps.items() if is_on(CPU, step)),
    }


def _step_counter(cls: type[torch.optim.Optimizer], sparse: bool) -> Any:
    table = nn.Embedding(4, 4, sparse=sparse).to(GPU)
    optimizer = cls(table.parameters())

    def closure() -> Tensor:
        loss = table(index(2).to(GPU)).square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    return optimizer.state[table.weight].get("step")
