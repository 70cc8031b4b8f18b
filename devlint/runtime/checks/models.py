"""A model's parameters against the stated device, and its buffers against its parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import nn

from devlint.live.findings import Event, Finding, Offender
from devlint.runtime import objects
from devlint.runtime.checks.subject import Subject
from devlint.runtime.history import History, Move
from devlint.runtime.objects import Model, is_at


def check_device(models: Sequence[Model], device: torch.device, history: History) -> Iterator[Finding]:
    astray = [each for each in objects.parameters(models).values() if not is_at(each.tensor.device, device)]
    if astray:
        offenders = [Offender(each.name, each.tensor.device, device) for each in astray]
        yield _off_device(offenders, device, history.last_move(each.owner for each in astray))


def check_held_device(subject: Subject, device: torch.device, named: Sequence[Model]) -> Iterator[Finding]:
    """The optimizer's parameters, apart from those of the `named` models, which `check_device` covers."""
    astray = [tensor for tensor in objects.held_by(subject.optimizer) if not is_at(tensor.device, device)]
    astray = [tensor for tensor in astray if not named or id(tensor) not in subject.owned]
    if astray:
        offenders = [Offender(subject.name(tensor), tensor.device, device) for tensor in astray]
        yield _off_device(offenders, device, subject.last_move(astray))


def _off_device(offenders: list[Offender], device: torch.device, move: Move | None) -> Finding:
    return Finding(
        "DVL011",
        f"{{count}} {{parameter is|parameters are}} not on {device}, the device given to the guard",
        f'move the model with .to("{device}") first, or name what belongs elsewhere in ignore=',
        offenders,
        [Event("model moved", move.place if move else None)],
    )


def check_buffers(models: Sequence[Model]) -> Iterator[Finding]:
    modules = list(objects.named_modules(models))
    offenders = []
    for path, module in modules:
        # A 0-dim tensor on the CPU mixes with any device.
        buffers = [(name, buffer) for name, buffer in objects.own_buffers(module) if _has_dimensions(buffer)]
        homes = (_devices([module]) or _devices(objects.modules_in(module))) if buffers else []
        for name, buffer in buffers:
            if homes and buffer.device not in homes:
                offenders.append(Offender(objects.join(path, name), buffer.device, homes[0]))
    if offenders and not any(_offloads_parameters(module) for _, module in modules):
        yield Finding(
            "DVL011",
            "{count} {buffer is apart from its module's|buffers are apart from their modules'} parameters",
            "make the buffer on the parameters' device, or name it in ignore= if it belongs where it is",
            offenders,
            severity="warning",
        )


def _has_dimensions(buffer: torch.Tensor) -> bool:
    return not nn.parameter.is_lazy(buffer) and buffer.dim() > 0 and buffer.numel() > 0


def _devices(modules: Iterable[nn.Module]) -> list[torch.device]:
    return list(dict.fromkeys(tensor.device for module in modules for _, tensor in objects.own_parameters(module)))


def _offloads_parameters(module: nn.Module) -> bool:
    """FSDP and Accelerate may keep parameters elsewhere between forward passes, and leave the buffers on the GPU."""
    return objects.is_sharded(module) or "_hf_hook" in vars(module)
