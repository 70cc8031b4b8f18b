"""Finding one's way around models, optimizers, their wrappers and containers of tensors."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.optim import Optimizer

from devlint.runtime.errors import ArgumentError

CPU = torch.device("cpu")


class Model(NamedTuple):
    module: nn.Module
    label: str = ""  # Put before its tensors' names, where there are several models to tell apart.


class Owned(NamedTuple):
    """A parameter, with the module that holds it."""

    name: str
    tensor: Tensor
    owner: nn.Module


def join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def as_device(device: object, function: str) -> torch.device:
    if isinstance(device, bool) or not isinstance(device, str | int | torch.device):
        raise TypeError(f"{function}: device must be a string, an index or a torch.device, not {type(device).__name__}")
    try:
        return torch.device(device)
    except RuntimeError as error:
        raise ArgumentError(f"{function}: {device!r} is not a device: {error}") from None


def is_at(device: torch.device, wanted: torch.device) -> bool:
    """A device without an index stands for any of its type."""
    return device.type == wanted.type and (None in (device.index, wanted.index) or device.index == wanted.index)


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """A lazy module's parameters have no shape yet, and raise if asked."""
    return () if nn.parameter.is_lazy(tensor) else tuple(tensor.shape)


def has_plain_memory(tensor: Tensor) -> bool:
    """Whether its values lie in a storage, as its strides say."""
    special = tensor.is_quantized or tensor.is_nested or tensor.device.type in ("lazy", "xla")
    return type(tensor) is Tensor and tensor.layout == torch.strided and not special


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class that is slow to import, and can have no instances until something else imports it."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_sharded(value: object) -> bool:
    return (
        is_instance(value, "torch.distributed.tensor", "DTensor")
        or is_instance(value, "torch.distributed._shard.sharded_tensor", "ShardedTensor")
        or is_instance(value, "torch.distributed.fsdp", "FullyShardedDataParallel")
        or is_instance(value, "torch.distributed.fsdp", "FSDPModule")
        or is_instance(value, "torch.distributed.fsdp._flat_param", "FlatParameter")
        or (isinstance(value, nn.Parameter) and getattr(value, "_fsdp_flattened", False))
    )


def wrapped_attribute(module: nn.Module) -> str | None:
    """Where a parallel or compile wrapper keeps its model. None for any other module, whatever it calls its parts."""
    if isinstance(module, DataParallel | DistributedDataParallel):
        return "module"
    return "_orig_mod" if is_instance(module, "torch._dynamo.eval_frame", "OptimizedModule") else None


def labelled(modules: Sequence[tuple[str, nn.Module]]) -> list[Model]:
    """Label models by the keys they were given under, else by class, and only if there are several."""
    if len(modules) == 1:
        return [Model(modules[0][1], modules[0][0])]
    labels = [key or type(module).__name__ for key, module in modules]
    totals, seen = Counter(labels), Counter[str]()
    models = []
    for label, (_, module) in zip(labels, modules, strict=True):
        seen[label] += 1
        models.append(Model(module, f"{label}#{seen[label]}" if totals[label] > 1 else label))
    return models


def named_modules(models: Iterable[Model]) -> Iterator[tuple[str, nn.Module]]:
    """Each module once. This reads the tables themselves, since wrappers override `named_modules` and the like."""
    seen = set()
    pending = [(model.label, model.module) for model in models][::-1]
    while pending:
        path, module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield path, module
            pending += [(join(path, name), child) for name, child in children(module)][::-1]


def modules_in(module: nn.Module) -> Iterator[nn.Module]:
    return (inner for _, inner in named_modules([Model(module)]))


def children(module: nn.Module) -> list[tuple[str, nn.Module]]:
    return _registered(module, "_modules")


def own_parameters(module: nn.Module) -> list[tuple[str, Tensor]]:
    return _registered(module, "_parameters")


def own_buffers(module: nn.Module) -> list[tuple[str, Tensor]]:
    return _registered(module, "_buffers")


def member(module: nn.Module, name: str) -> nn.Module | Tensor | None:
    """The parameter, buffer or submodule of this name, without calling the module's `__getattr__`."""
    tables = (vars(module).get(table, ()) for table in ("_parameters", "_buffers", "_modules"))
    return next((table[name] for table in tables if name in table), None)  # TorchScript's tables have no `get`.


def plain_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """The tensors among a module's attributes that `.to()` does not reach."""
    registered = {id(tensor) for _, tensor in own_parameters(module) + own_buffers(module)}
    for name, value in vars(module).items():
        if name not in ("_parameters", "_buffers", "_former_parameters"):
            yield from (found for found in tensors_in(value, name, depth=2) if id(found[1]) not in registered)


def _registered(module: nn.Module, table: str) -> list[tuple[str, Any]]:
    # A module that is still being built or unpickled has no tables yet.
    entries = vars(module).get(table)
    return [] if entries is None else [(name, value) for name, value in entries.items() if value is not None]


def parameters(models: Iterable[Model]) -> dict[int, Owned]:
    """The models' parameters by identity, tied ones under their first name."""
    found: dict[int, Owned] = {}
    for path, module in named_modules(models):
        for name, tensor in own_parameters(module):
            found.setdefault(id(tensor), Owned(join(path, name), tensor, module))
    return found


def is_optimizer(value: object) -> bool:
    """Some libraries' wrappers act as optimizers without deriving from Optimizer."""
    if isinstance(value, Optimizer):
        return True
    return not isinstance(value, type | nn.Module) and hasattr(value, "param_groups") and hasattr(value, "step")


def with_inner(optimizer: Any) -> list[Optimizer]:
    """An optimizer and those that it forwards to, as Accelerate's, Lightning's, ZeRO and offloading wrappers do."""
    found = {id(optimizer): optimizer}
    pending = [optimizer]
    while pending:
        for value in getattr(pending.pop(), "__dict__", {}).values():
            members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
            for member in members:
                if isinstance(member, Optimizer) and id(member) not in found:
                    found[id(member)] = member
                    pending.append(member)
    return list(found.values())


def working_optimizers(*optimizers: Any) -> list[Optimizer]:
    """Those of `with_inner` that have state, with each state once and under the innermost that shows it."""
    every = (inner for optimizer in optimizers for inner in with_inner(optimizer))
    return list({id(each.state): each for each in every if isinstance(getattr(each, "state", None), Mapping)}.values())


def held_by(optimizer: object) -> list[Tensor]:
    return [parameter for group in getattr(optimizer, "param_groups", ()) for parameter in group["params"]]


def tensors_in(value: object, path: str = "", depth: int = 8) -> Iterator[tuple[str, Tensor]]:
    """The tensors in nested dicts, lists and tuples, each with the subscripts that lead to it."""
    if isinstance(value, Tensor):
        yield path, value
    elif depth and isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if not isinstance(item, int | float | str):
                yield from tensors_in(item, f"{path}[{key!r}]", depth - 1)
