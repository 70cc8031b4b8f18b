"""Deciding which operand is the misplaced one, and which rule it breaks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from devlint.live.frames import Site
from devlint.live.origin import How, Origin
from devlint.simulator.core.tags import Tag, tag_of
from devlint.simulator.explain.dropped import dropped_copy
from devlint.simulator.explain.names import Found, Holding, tensors_of

_WITHOUT_DEVICE = {
    How.DEFAULT: "say where it belongs when you make it, with device=other.device or other.new_zeros(...)",
    How.NUMPY: "a tensor made from a NumPy array is on the CPU: move it with .to(other.device)",
    How.CPU_TYPE: "a type such as torch.FloatTensor names the CPU as well as a dtype: use .float() or .to(dtype)",
}


class Operand(NamedTuple):
    role: str
    tensor: torch.Tensor
    tag: Tag
    found: Found | None

    @property
    def holding(self) -> Holding:
        return self.found.holding if self.found else Holding("", self.tensor)

    @property
    def how(self) -> How | None:
        return self.tag.origin and self.tag.origin.how

    @property
    def is_registered(self) -> bool:
        """Whether it is itself a parameter or buffer of a module."""
        return bool(self.found and not self.found.is_source and self.holding.is_registered)


class Scene(NamedTuple):
    operands: Sequence[Operand]
    running_modules: Sequence[nn.Module]
    in_replica: bool


class Diagnosis(NamedTuple):
    code: str
    advice: str
    misplaced: Operand | None = None
    events: tuple[tuple[str, Origin], ...] = ()
    cause: Site | str | None = None  # What makes it the same bug as another, if not the operand's own origin.


def diagnose(scene: Scene) -> Diagnosis:
    """For two or more operands on different devices."""
    for pattern in _PATTERNS:
        for operand in sorted(scene.operands, key=_trust):
            other = next((other for other in scene.operands if other.tag.device != operand.tag.device), operand)
            diagnosis = pattern(operand, other, scene)
            if diagnosis is not None:
                return diagnosis._replace(misplaced=operand)
    return _plain_mismatch(min(scene.operands, key=_trust), scene)


def _trust(operand: Operand) -> tuple[bool, bool]:
    """Lowest for the operand most likely to be the misplaced one."""
    return operand.tag.on_gpu, operand.is_registered or operand.how is How.MODULE_MOVED


def _optimizer_state(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if operand.holding.optimizer is None or (other.holding.optimizer is not None and other.is_registered):
        return None
    cause = (
        f"{type(operand.holding.optimizer).__name__} {operand.holding.name.partition('[')[0].removesuffix('.state')}"
    )
    if operand.how is How.MOVED and not operand.tag.on_gpu:
        advice = "optimizer.state_dict() holds the optimizer's own dicts: put moved tensors in new dicts, not in those"
        return Diagnosis("DVL005", advice, cause=cause)
    advice = "moving a model leaves its optimizer's state behind: move the model before you build or load the optimizer"
    return Diagnosis("DVL004", advice, cause=cause)


def _dropped_move(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    copy = dropped_copy(operand.tensor)
    if copy is None or copy.origin is None or copy.device is not other.tag.device:
        return None
    advice = "moving a tensor returns a copy and leaves the tensor as it was: assign the result"
    return Diagnosis("DVL014", advice, events=(("moved, but the result is dropped", copy.origin),))


def _replica(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if not (scene.in_replica and operand.tag.on_gpu and other.tag.on_gpu):
        return None
    if operand.tag.device.index == torch.cuda.current_device():
        return None
    advice = "each DataParallel replica runs on its own GPU: take the device from the input, or register a buffer"
    return Diagnosis("DVL025", advice)


def _left_behind(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    holder = operand.holding.left_by
    if holder is None:
        return None
    # The module itself may have no tensors to show where it went. Then the model around it does.
    inside_out = operand.holding.modules[: operand.holding.modules.index(holder) + 1][::-1]
    tags = [tag_of(tensor) for module in inside_out for tensor in tensors_of(module)]
    moved = next((tag for tag in tags if tag.device is other.tag.device), None)
    if moved is None and tags:
        return None
    if operand.holding.modules[-1] is holder:
        advice = "`.to()` moves only parameters and buffers: use register_buffer(), or make the tensor where it is used"
    else:
        advice = "`.to()` does not look inside lists, dicts or plain objects: use nn.ModuleList or nn.ModuleDict"
    events = (("but its module is placed", moved.origin),) if moved and moved.origin else ()
    attribute = operand.holding.name.partition("[")[0].rpartition(".")[2]
    return Diagnosis("DVL013", advice, events=events, cause=f"{type(holder).__name__}.{attribute}")


def _model_moved_away(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    origin = operand.tag.origin
    if origin is None or origin.how is not How.MODULE_MOVED or origin.moved_from is not other.tag.device:
        return None
    if not other.tag.on_gpu:
        return None
    if not operand.tag.on_gpu:
        advice = "a module's `.cpu()` moves it in place: move it back, or save its state_dict() from where it is"
        return Diagnosis("DVL007", advice, cause=next(iter(origin.sites), None))
    advice = "moving a model moves all its parts to one device: leave out that move, or place the parts after it"
    return Diagnosis("DVL009", advice, cause=next(iter(origin.sites), None))


def _wrong_gpu(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    origin = operand.tag.origin
    if origin is None or not (operand.tag.on_gpu and other.tag.on_gpu) or operand.is_registered:
        return None
    if origin.assumed_gpu:
        advice = (
            f'"cuda" with no index means the current GPU, here {operand.tag.device}: use the other operand\'s device'
        )
        return Diagnosis("DVL022", advice)
    if operand.tag.device.index == 0 and origin.how in (How.NAMED, How.MOVED):
        return Diagnosis("DVL011", f"the work is on {other.tag.device}, not on GPU 0: use the other operand's device")
    return None


def _model_not_moved(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if operand.tag.on_gpu or not operand.holding.is_registered:
        return None
    modules = operand.holding.modules
    whole = next((m for m in modules if not any(tag_of(tensor).on_gpu for tensor in tensors_of(m))), None)
    if whole is None:
        return None
    advice = f"move the {type(whole).__name__} with .to(device)"
    if whole is not modules[0]:
        advice += ", or add it to its parent before the parent is moved"
    # Each layer fails on a line of its own, but they all share the first one's origin.
    origin = tag_of(next(tensors_of(whole), operand.tensor)).origin
    return Diagnosis("DVL011", advice, cause=origin.sites[0] if origin and origin.sites else type(whole).__name__)


def _made_without_device(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    origin = operand.tag.origin
    if origin is None or origin.how not in _WITHOUT_DEVICE:
        return None
    named = (code.co_name for code, _ in origin.sites if not code.co_name.endswith(("comp>", "genexpr>")))
    function = next(named, "<module>")
    # What a script, a constructor or a data set makes is meant to be moved afterwards, not made in place.
    if function in ("<module>", "__init__", "__getitem__", "__iter__") or "collate" in function:
        return None
    if operand.holding.modules and function != "forward":
        return None
    return Diagnosis("DVL012", _WITHOUT_DEVICE[origin.how])


def _stale_device(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if operand.how not in (How.NAMED, How.MOVED) or not other.is_registered:
        return None
    for module in scene.running_modules:
        kept = vars(module).get("device")
        if (
            isinstance(kept, str | torch.device)
            and torch.device(kept).type == operand.tag.device.type != other.tag.device.type
        ):
            advice = f"{type(module).__name__}.device still says {kept}, as `.to()` does not change it: ask a parameter"
            return Diagnosis("DVL013", advice, cause=f"{type(module).__name__}.device")
    return None


def _plain_mismatch(misplaced: Operand, scene: Scene) -> Diagnosis:
    name = f"`{misplaced.holding.name}`" if misplaced.found and not misplaced.found.is_source else "the tensor"
    other = next((o.tag.device for o in scene.operands if o.tag.device != misplaced.tag.device), "the same device")
    advice = f"move {name} to {other} with .to(device), or keep both operands on {misplaced.tag.device}"
    return Diagnosis("DVL011", advice, misplaced)


# The more telling patterns come first.
_PATTERNS: list[Callable[[Operand, Operand, Scene], Diagnosis | None]] = [
    _optimizer_state,
    _dropped_move,
    _replica,
    _left_behind,
    _model_moved_away,
    _wrong_gpu,
    _stale_device,
    _made_without_device,
    _model_not_moved,
]
