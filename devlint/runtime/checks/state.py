"""An optimizer's state and gradients against its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch
from torch.optim import Optimizer

from devlint.live import causes
from devlint.live.findings import Event, Finding, Offender, listing
from devlint.live.frames import user_place
from devlint.runtime import fetching, placement
from devlint.runtime.checks.subject import Subject
from devlint.runtime.history import Move
from devlint.runtime.objects import CPU, held_by, tensors_in
from devlint.runtime.placement import Slot

# At a "step" every pre-hook has run.
Moment = Literal["between steps", "step", "failed"]


def layout(optimizer: Optimizer) -> list[object]:
    """All that `check` depends on, apart from nested state. While it stays equal, so does the verdict.

    This is the whole cost of a sound step. It reads no values, so it never waits for a GPU.
    """
    found: list[object] = []
    for group in optimizer.param_groups:
        found += group.get("fused"), group.get("capturable")
        for parameter in group["params"]:
            gradient = parameter.grad
            found += parameter.device, None if gradient is None else gradient.device
    for state in optimizer.state.values():
        if isinstance(state, dict):
            for value in state.values():
                found.append(getattr(value, "device", None))
    return found


def has_nested_state(optimizer: Optimizer) -> bool:
    return any(slot.subscripts for slot in placement.slots(optimizer))


def check(subject: Subject, moment: Moment) -> Iterator[Finding]:
    optimizer = subject.optimizer
    if stranded := _stranded_slots(subject):
        if not _may_be_fetched(subject, stranded, moment):
            yield _stranded(subject, stranded)
    elif subject.has_torchs_step:
        slow = [slot for slot in _live_slots(optimizer) if placement.slows_step(slot, optimizer)]
        if slow and not _counters_placed_by_others(subject):
            yield _slow_counters(subject, slow)
    if (offenders := _gradients_apart(subject)) and not _may_be_fetched(subject, [], moment):
        yield _stray_gradients(subject, offenders)


def is_left_to_the_step(subject: Subject) -> bool:
    stranded = _stranded_slots(subject)
    return bool(stranded) and _may_be_fetched(subject, stranded, "between steps")


def _stranded_slots(subject: Subject) -> list[Slot]:
    """The state that a step cannot use where it is."""
    apart = (slot for slot in _live_slots(subject.optimizer) if slot.tensor.device != slot.parameter.device)
    return [slot for slot in apart if placement.breaks_step(slot, subject.has_torchs_step)]


def _live_slots(optimizer: Optimizer) -> Iterator[Slot]:
    """No step touches the state of a frozen parameter."""
    slots = placement.slots(optimizer)
    return (slot for slot in slots if slot.parameter.requires_grad or slot.parameter.grad is not None)


def _may_be_fetched(subject: Subject, stranded: list[Slot], moment: Moment) -> bool:
    """Whether code that the guard cannot see into is yet to run. If the step then fails, its error is explained."""
    if moment == "failed":
        return False
    if moment == "between steps" and fetching.precedes_step(subject.optimizer, subject.wrappers):
        return True
    if subject.has_torchs_step:
        return False
    if fetching.is_known_to_fetch(subject.optimizer):
        return True
    move = _move(subject, stranded)
    return move is None or move.undoes > subject.past.sound_at


def check_load(subject: Subject, saved: object) -> Iterator[Finding]:
    """State from an accelerator is about to follow parameters that are still on the CPU."""
    optimizer = subject.optimizer
    held = held_by(optimizer)
    if not isinstance(saved, Mapping) or any(parameter.device != CPU for parameter in held):
        return
    try:
        indices = [index for group in saved["param_groups"] for index in group["params"]]
        states = [(parameter, saved["state"].get(index, {})) for parameter, index in zip(held, indices, strict=True)]
    except (AttributeError, KeyError, TypeError, ValueError):
        return  # Not this optimizer's state dict, as torch is about to say.
    # State that is already on that device is the optimizer's own: reloading it is how it follows a model to the CPU.
    own = {(id(slot.parameter), slot.key, slot.tensor.device) for slot in placement.slots(optimizer)}
    offenders = [
        _offender(subject, Slot(parameter, {}, key, subscripts, tensor), CPU)
        for parameter, state in states
        if isinstance(state, Mapping)
        for key, value in state.items()
        for subscripts, tensor in tensors_in(value)
        if key != "step" and tensor.device != CPU and (id(parameter), key, tensor.device) not in own
    ]
    if offenders:
        yield Finding(
            "DVL004",
            f"{subject.title}.load_state_dict() is given state on {listing(o.device for o in offenders)}, but the "
            "parameters are still on cpu: the state would follow them there, and stay behind when the model moves",
            "move the model before loading the optimizer. To train on the CPU, load the file with "
            'map_location="cpu" or pass device="cpu" to the guard',
            offenders,
            [Event("state loaded", user_place())],
        )


def _offender(subject: Subject, slot: Slot, expected: torch.device) -> Offender:
    name = subject.name(slot.parameter)
    shown = f"state[{name!r}][{slot.key!r}]{slot.subscripts}"
    return Offender(shown, slot.tensor.device, expected, (name, str(slot.key), f"{name}.{slot.key}"))


def _stranded(subject: Subject, stranded: list[Slot]) -> Finding:
    past, move = subject.past, _move(subject, stranded)
    overwritten = past.overwritten()
    story = causes.StateStory(past.fresh_load, bool(overwritten), bool(past.exposed), bool(past.moved))
    diagnosis = causes.stranded_state(subject.optimizer, stranded[0].tensor, story)
    taken = Event("state_dict() taken", past.exposed if overwritten or not move else None)  # Often on one rank only.
    offenders = [_offender(subject, slot, slot.parameter.device) for slot in stranded]
    trail = [
        Event("state loaded", past.loaded if past.fresh_load else None),
        Event("state moved", past.moved),
        taken,
        Event("state overwritten", overwritten),
        Event("model moved", move.place if move else None),
    ]
    return Finding(
        diagnosis.code,
        f"{subject.title}.step() would fail: {{count}} state "
        "{tensor is not on its parameter's|tensors are not on their parameters'} device",
        diagnosis.advice,
        offenders,
        trail,
        root=repr((diagnosis.code, offenders[0].name, [event for event in trail if event is not taken])),
    )


def _move(subject: Subject, stranded: list[Slot]) -> Move | None:
    """The move that took the parameters away from this state, if one was seen."""
    move = subject.last_move(slot.parameter for slot in stranded)
    return move if move and move.time > subject.past.sound_at else None


def _counters_placed_by_others(subject: Subject) -> bool:
    """torch itself counts on the GPU under a default device and in a compiled step; trainers load state their way."""
    # In older releases `get_default_device()` does not know of `with torch.device(...)`.
    return subject.past.compiled or subject.past.loaded_by_library or torch.empty(0).device != CPU


def _slow_counters(subject: Subject, slow: list[Slot]) -> Finding:
    return Finding(
        "DVL026",
        f"{subject.title} has {{count}} step {{counter|counters}} on {listing(slot.tensor.device for slot in slow)}: "
        "every step waits for the device once for each",
        'load checkpoints with map_location="cpu", and move state with devlint.move_optimizer(opt), which keeps '
        "`step` on the CPU",
        [_offender(subject, slot, CPU) for slot in slow],
        [Event("state loaded", subject.past.loaded), Event("state overwritten", subject.past.overwritten())],
        "warning",
    )


def _gradients_apart(subject: Subject) -> list[Offender]:
    offenders = []
    for parameter in held_by(subject.optimizer):
        gradient: Any = parameter.grad
        if gradient is not None and gradient.device != parameter.device:
            name = subject.name(parameter)
            offenders.append(Offender(f"{name}.grad", gradient.device, parameter.device, (name,)))
    return offenders


def _stray_gradients(subject: Subject, offenders: list[Offender]) -> Finding:
    return Finding(
        "DVL011",
        f"{subject.title}.step() would fail: {{count}} "
        "{gradient is not on its parameter's|gradients are not on their parameters'} device",
        "assigning to `.data` moves a parameter without its gradient: use model.to(), or call zero_grad() first",
        offenders,
    )
