"""Gathers the evidence that a traceback and the guard's history hold, and makes a finding of its diagnosis."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import torch
from torch import nn
from torch.nn.parallel import DataParallel

from devlint.live import causes
from devlint.live.causes import Operand, Placement
from devlint.live.findings import Event, Finding, Offender
from devlint.live.holdings import Holding, Holdings, tensors_of
from devlint.live.origin import How, Origin
from devlint.runtime import objects
from devlint.runtime.explain.expression import Met
from devlint.runtime.explain.scene import Scene
from devlint.runtime.history import History
from devlint.runtime.objects import CPU, Model

_TEMPORARY = "a temporary"


def blame(scene: Scene, models: Sequence[Model], stated: torch.device | None, history: History) -> Iterator[Finding]:
    # A tensor goes by its path in the guarded models, or else in the outermost module that was running.
    others = [*scene.modules, *(each.owner for each in scene.met if each.owner is not None)]
    guarded = [Holding(label, module) for module, label in models]
    holdings = Holdings.within(guarded, *([Holding("", module)] for module in others))
    if scene.modules and isinstance(wrapper := scene.modules[-1], DataParallel):
        yield from _blame_replicas(scene, wrapper, holdings, history)
        return
    path = holdings.name_of(scene.modules[-1]) if scene.modules else ""
    operands = [_operand(each, path, holdings, history) for each in _relevant(scene)]
    if not operands and scene.by_raise_statement:
        return
    # A tensor that was computed on the spot has no name.
    for device in sorted(_devices_met(scene, operands) - {each.device for each in operands}, key=str):
        operands.append(Operand(_TEMPORARY, device, scene.factory if device == CPU else None))
    if len({each.device for each in operands}) < 2:
        return  # Some wordings also cover dtypes.

    wanted = _wanted(scene, operands, stated)
    evidence = causes.Scene(operands, scene.modules, lambda tensor: Placement(tensor.device), wanted=wanted)
    diagnosis, misplaced, other = causes.diagnose(evidence)
    astray = [each for each in operands if each.device != other.device]
    kinds = {_kind(each) for each in astray}
    kind = kinds.pop() if len(kinds) == 1 else "tensor"
    where = type(scene.modules[-1]).__name__ if scene.modules else "an operation"
    where = f"submodule {path} ({where})" if path else where
    owners = [misplaced.holding.modules[-1]] if misplaced.is_registered else []
    if misplaced.holding.left_by is not None:  # The move that passed it over.
        owners = [each for module in reversed(scene.modules) for each in objects.modules_in(module)]
    move = history.last_move(owners)
    yield Finding(
        diagnosis.code,
        f"{where} failed: {{count}} {{{kind} is|{kind}s are}} not on {other.device}",
        diagnosis.advice,
        [Offender(each.name, each.device, other.device, _aliases(each, path)) for each in astray],
        [Event("model moved", move.place if move else None), Event("failed at", scene.place)],
    )


def _relevant(scene: Scene) -> list[Met]:
    # Where torch names both devices, a tensor on a third is not one of the two that met.
    met = [each for each in scene.met if len(scene.devices) < 2 or each.tensor.device in scene.devices]
    # A 0-dim CPU tensor mixes with anything in most operations, so it is blamed last.
    sized = [each for each in met if each.tensor.dim() > 0 or each.tensor.device != CPU]
    return sized if len({each.tensor.device for each in sized}) > 1 else met


def _devices_met(scene: Scene, operands: list[Operand]) -> set[torch.device]:
    devices = scene.devices | {each.device for each in operands}
    if (
        len(devices) < 2
        and scene.modules
        and re.search("indices should be|is not an? (lazy|XLA) tensor", scene.message)
    ):
        devices |= {tensor.device for tensor in tensors_of(scene.modules[-1])}  # Those wordings leave out one device.
    return devices


def _operand(met: Met, path: str, holdings: Holdings, history: History) -> Operand:
    holding = holdings.of(met.tensor)
    if holding is None or (met.is_input and not holding.is_registered):
        name = f"input {met.name}" if met.is_input and met.name != "input" else met.name
        name = f"{name} of {path}" if met.is_input and path else name
        return Operand(name, met.tensor.device, holding=Holding(met.name, met.tensor))
    move = history.last_move(holding.modules[-1:]) if holding.is_registered else None
    origin = move and Origin(How.MODULE_MOVED, (), moved_from=move.source)
    return Operand(holding.name, met.tensor.device, origin, holding, was_split=bool(move and move.collapsed))


def _wanted(scene: Scene, operands: list[Operand], stated: torch.device | None) -> torch.device | None:
    """The device that was given to the guard, or else the one that the running module and its first input share."""
    devices = {each.device for each in operands}
    matching = [device for device in devices if stated is not None and objects.is_at(device, stated)]
    if len(matching) == 1:
        return matching[0]
    if not scene.inputs or any(each.was_split for each in operands):
        return None
    first = scene.inputs[0].tensor.device
    return first if {tensor.device for tensor in tensors_of(scene.modules[-1])} == {first} <= devices else None


def _kind(operand: Operand) -> str:
    holding = operand.holding
    if not holding.modules:
        return "tensor"
    if holding.left_by is holding.modules[-1]:
        return "plain attribute"
    return "parameter" if isinstance(holding.value, nn.Parameter) else "buffer"


def _aliases(operand: Operand, path: str) -> tuple[str, ...]:
    return (operand.holding.name, path) if operand.holding.name not in ("", operand.name) else ()


def _blame_replicas(
    scene: Scene, wrapper: DataParallel[nn.Module], holdings: Holdings, history: History
) -> Iterator[Finding]:
    """DataParallel raises a replica's error anew, so the replica's frames are gone and only its text is left."""
    home = vars(wrapper).get("src_device_obj")
    if home is None:
        return
    if replica := re.search(r"in replica \d+ on device (\d+)", scene.message):
        home = torch.device(home.type, int(replica[1]))
    away = [each for each in holdings if wrapper in each.modules and each.value.device != home]
    if "module must have its parameters and buffers" in scene.message:
        offenders = [Offender(each.name, each.value.device, home) for each in away if each.is_registered]
        summary = f"DataParallel needs its model on {home}, but {{count}} {{tensor is|tensors are}} elsewhere"
        advice = f'move the model to "{home}", or list its device first in device_ids. On the CPU, call model.module'
    else:
        used = [each for each in away if not each.is_registered and f".{each.attribute}" in scene.message]
        offenders = [Offender(each.name, each.value.device, home) for each in used]
        if replica and not used:
            offenders = [Offender(_TEMPORARY, other, home) for other in sorted(scene.devices - {home}, key=str)]
        summary = f"DataParallel's replica on {home} failed: {{count}} {{tensor is|tensors are}} not copied to it"
        advice = "replicas get only parameters and buffers: use register_buffer(), or take the device from an input"
    if offenders:
        # A wrapper that was unpickled may be DVL003's mistake, but the guard cannot tell it from a deep copy.
        code = "DVL011" if wrapper in history.copies and not replica else "DVL025"
        yield Finding(code, summary, advice, offenders, [Event("failed at", scene.place)])
