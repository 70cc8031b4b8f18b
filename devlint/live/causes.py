"""From evidence to a rule: which operand is the misplaced one, and why. The rule is the one that `check` gives.

The simulator knows every tensor's origin, and the guard only the moves that it saw. A cause needs its evidence, so
where that is missing the answer is the general DVL011, and never another cause.
"""

from __future__ import annotations

import inspect
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Adagrad, Optimizer

from devlint.live import calls, spelling
from devlint.live.frames import TRACED, Place, Site, Stop
from devlint.live.holdings import Holding, running, tensors_of
from devlint.live.origin import How, Origin

# `{device}` stands for the device, as the program can spell it there.
_WITHOUT_DEVICE = {
    How.DEFAULT: "say where it belongs when you make it, with device={device}",
    How.NUMPY: "a tensor made from a NumPy array is on the CPU: move it with .to({device})",
    How.CPU_TYPE: "a type such as torch.FloatTensor names the CPU as well as a dtype: use .float() or .to(dtype)",
}


class Placement(NamedTuple):
    device: torch.device
    origin: Origin | None = None


class Operand(NamedTuple):
    """What is known of one of the tensors that met."""

    name: str
    device: torch.device
    origin: Origin | None = None
    holding: Holding = Holding("", None)  # How the program reaches it,
    is_derived: bool = False  # or reaches only the tensor that it was computed from.
    dropped: Placement | None = None  # A moved copy of it, which the program threw away.
    was_split: bool = False  # Its model was on several devices until the move that is its origin.
    was_exposed: bool = False  # Its optimizer's `state_dict()` has been called.
    expression: str = ""  # The part of a running statement that gave it, if no variable holds it.

    @property
    def on_gpu(self) -> bool:
        return self.device.type not in ("cpu", "meta")

    @property
    def how(self) -> How | None:
        return self.origin and self.origin.how

    @property
    def sites(self) -> Sequence[Site]:
        return self.origin.sites if self.origin else ()

    @property
    def is_registered(self) -> bool:
        """Whether it is itself a parameter or buffer of a module."""
        return self.holding.is_registered and not self.is_derived


class Scene(NamedTuple):
    operands: Sequence[Operand]
    running_modules: Sequence[nn.Module]
    locate: Callable[[Tensor], Placement]
    in_replica: bool = False
    wanted: torch.device | None = None  # Where the operation is known to belong.
    stack: Sequence[Stop] = ()


class StateStory(NamedTuple):
    """What has happened to an optimizer's state since it was last beside its parameters."""

    loaded: bool
    overwritten: bool
    exposed: bool  # `state_dict()` was called.
    offloaded: bool = False  # By `move_optimizer()`.


class Diagnosis(NamedTuple):
    code: str
    advice: str
    events: tuple[tuple[str, Origin], ...] = ()
    root: Place | str | None = None  # What makes it the same bug as another, if not the operand's own origin.
    edit: Sequence[Site] = ()  # Where the advice is to be applied, if that is not the operand's origin.


def diagnose(scene: Scene) -> tuple[Diagnosis, Operand, Operand]:
    """For operands on different devices. Also gives the misplaced one, and one that is where it should be."""
    pairs = []
    for operand in sorted(scene.operands, key=_trust):
        others = [other for other in scene.operands if other.device != operand.device]
        if operand.device != scene.wanted:
            pairs.append((operand, min(others, key=lambda other: other.device != scene.wanted, default=operand)))
    for pattern in _PATTERNS:
        for operand, other in pairs:
            if diagnosis := pattern(operand, other, scene):
                return diagnosis, operand, other
    operand, other = pairs[0]
    return _general(operand, other, scene), operand, other


def _general(operand: Operand, other: Operand, scene: Scene) -> Diagnosis:
    if operand.is_registered:  # A weight is not moved by itself, and nothing shows which module should be.
        return Diagnosis("DVL011", "")
    is_fresh = operand.origin is not None and operand.how is How.DEFAULT and not operand.origin.in_layer
    if is_fresh and _device_at(operand.sites, other, scene):
        return Diagnosis("DVL011", _advice_without_device(operand, other, scene))
    name = operand.expression or ("" if operand.is_derived else operand.holding.name)
    own = [stop for stop in scene.stack if stop.author == "user"]
    # A model's input is moved by the code that calls the model.
    outside = [stop for stop in own if not running([stop], nn.Module)][:1]
    given = spelling.tensor_at([stop.site for stop in outside], own, lambda tensor: tensor is operand.holding.value)
    name, uses = (given, outside) if given and not operand.is_derived else (name, own[:1])
    device = _device_at([stop.site for stop in uses], other, scene)
    advice = f"move {f'`{name}`' if name else 'the tensor'} to {other.device} with .to({device})"
    is_at_use = bool(device) or operand.how in (*_WITHOUT_DEVICE, How.BATCHED)
    return Diagnosis("DVL011", advice, edit=tuple(stop.site for stop in uses) if is_at_use else ())


def _device_at(sites: Sequence[Site], other: Operand, scene: Scene) -> str:
    """How the first of these lines can spell the device that `other` is on. Empty if it has no name for it."""
    name = spelling.tensor_at(sites, scene.stack, lambda tensor: scene.locate(tensor).device == other.device)
    return name and f"{name}.device"


def _advice_without_device(operand: Operand, other: Operand, scene: Scene) -> str:
    assert operand.how is not None
    if operand.how is How.DEFAULT and calls.takes_no_device(operand.sites):
        template = "a constructor such as torch.Tensor(...) makes it on the CPU: move it with .to({device})"
    else:
        template = _WITHOUT_DEVICE[operand.how]
    if device := _device_at(operand.sites, other, scene):
        return template.format(device=device)
    return (
        f"{template.format(device='...')}, taking the device from a tensor on {other.device}"
        if "{" in template
        else template
    )


def stranded_state(optimizer: Optimizer, state: Tensor, story: StateStory) -> Diagnosis:
    """Either the state left its parameters, or they left it."""
    if story.offloaded:
        return Diagnosis("DVL004", "call devlint.move_optimizer(opt), with no device, before the step")
    if story.overwritten and story.exposed:
        advice = "state_dict() holds the optimizer's live dicts: leave it as it is, or take devlint.cpu_state_dict(opt)"
        return Diagnosis("DVL005", advice)
    if story.overwritten:
        advice = "move state with devlint.move_optimizer(opt), which puts each tensor where the step needs it"
    elif story.loaded:
        advice = "move the model before loading the optimizer, or call devlint.move_optimizer(opt) after the move"
    elif _is_as_built(optimizer, state):
        advice = "Adagrad makes its state when it is built: move the model first, or call devlint.move_optimizer(opt)"
        return Diagnosis("DVL001", advice)
    else:
        advice = "a model's move leaves the state behind: move the model back, or call devlint.move_optimizer(opt)"
    return Diagnosis("DVL004", advice)


def dropped_move(operand: Operand) -> Diagnosis | None:
    if operand.dropped is None or operand.dropped.origin is None:
        return None
    advice = "moving a tensor returns a copy and leaves the tensor as it was: assign the result"
    return Diagnosis(
        "DVL014",
        advice,
        (("moved, but the result is dropped", operand.dropped.origin),),
        edit=operand.dropped.origin.sites,
    )


def _is_as_built(optimizer: Optimizer, state: Tensor) -> bool:
    initial = optimizer.defaults.get("initial_accumulator_value") if isinstance(optimizer, Adagrad) else None
    return initial is not None and (state.is_meta or bool((state == initial).all()))


def _trust(operand: Operand) -> tuple[bool, ...]:
    """Lowest for the operand most likely to be the misplaced one. The CPU is where a tensor lands by default."""
    is_weight = operand.is_registered or operand.how is How.MODULE_MOVED
    return operand.on_gpu, is_weight, operand.holding.value is not None


def _meta(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    advice = "a meta tensor holds no data: load it with assign=True, or make it again on a real device"
    return Diagnosis("DVL027", advice) if operand.device.type == "meta" else None


def _optimizer_state(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    optimizer = operand.holding.optimizer
    if optimizer is None:
        return None
    story = StateStory(operand.how is How.STATE_LOADED, operand.how is How.MOVED, operand.was_exposed)
    name = operand.holding.name.partition("[")[0].removesuffix(".state")
    root = f"{type(optimizer).__name__} {name}"
    if not story.overwritten and _is_alone(operand.holding.value, optimizer, other.device, scene):
        # As a step count is, when `fused` is set later. The model was moved in time.
        advice = "the rest of its state is in place: call devlint.move_optimizer(opt) just before the step"
        return Diagnosis("DVL004", advice, root=root)
    diagnosis = stranded_state(optimizer, operand.holding.value, story)
    # Unless the state itself was moved, the line at fault is the one that took its parameters away.
    if other.origin is not None and other.how is How.MODULE_MOVED and not story.overwritten:
        diagnosis = diagnosis._replace(events=(("but its model is moved", other.origin),), edit=other.sites)
    return diagnosis._replace(root=root)


def _is_alone(stray: Tensor, optimizer: Optimizer, device: torch.device, scene: Scene) -> bool:
    """Whether the other state of the same parameter is on this device."""
    states = (state.values() for state in optimizer.state.values() if isinstance(state, dict))
    kept = next((values for values in states if any(value is stray for value in values)), ())
    return {scene.locate(each).device for each in kept if isinstance(each, Tensor) and each is not stray} == {device}


def _dropped_move(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    return dropped_move(operand) if operand.dropped and operand.dropped.device == other.device else None


def _replica(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if (
        not (scene.in_replica and operand.on_gpu and other.on_gpu)
        or operand.device.index == torch.cuda.current_device()
    ):
        return None
    advice = "each DataParallel replica runs on its own GPU: take the device from the input, or register a buffer"
    return Diagnosis("DVL025", advice)


def _left_behind(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    holder, modules = operand.holding.left_by, operand.holding.modules
    if holder is None:
        return None
    # The module itself may have no tensors to show where it went. Then the model around it does.
    inside_out = itertools.dropwhile(lambda module: module is not holder, reversed(modules))
    placements = [scene.locate(tensor) for module in inside_out for tensor in tensors_of(module)]
    moved = next((placement for placement in placements if placement.device == other.device), None)
    if moved is None and placements:
        return None
    events = (("but its module is placed", moved.origin),) if moved and moved.origin else ()
    return Diagnosis(
        "DVL013", _how_to_register(operand.holding), events, f"{type(holder).__name__}.{operand.holding.attribute}"
    )


def _how_to_register(holding: Holding) -> str:
    container, is_layer = holding.hidden_in, holding.modules[-1] is not holding.left_by
    if container is None and is_layer:
        return "`.to()` reaches only registered submodules: assign the layer as an ordinary attribute"
    if container is None:
        way = (
            "make it an nn.Parameter"
            if holding.value.requires_grad and holding.value.is_leaf
            else "use register_buffer()"
        )
        return f"`.to()` moves only parameters and buffers: {way}, or make the tensor where it is used"
    if not issubclass(container, list | tuple | dict | deque):
        kind = container.__name__
        return (
            f"{kind} is no nn.Module, so `.to()` does not look inside it: make it one, or move what it holds yourself"
        )
    shape = "Dict" if issubclass(container, dict) else "List"
    if is_layer or isinstance(holding.value, nn.Parameter):
        way = f"use nn.{'Module' if is_layer else 'Parameter'}{shape}"
    else:
        way = "give each tensor to register_buffer(), or move it where it is used"
    return f"`.to()` does not look inside a {container.__name__}: {way}"


def _model_moved_away(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    origin = operand.origin
    if origin is None or origin.how is not How.MODULE_MOVED or origin.moved_from != other.device or not other.on_gpu:
        return None
    if not operand.on_gpu and not other.is_registered:  # Beside another model, it may be on the CPU by design.
        advice = "a module's `.cpu()` moves it in place: move it back. To save it, take devlint.cpu_state_dict(model)"
        return Diagnosis("DVL007", advice, root=_first_place(origin))
    advice = "moving a model moves all its parts to one device: leave out that move, or place the parts after it"
    return Diagnosis("DVL009", advice, root=_first_place(origin)) if operand.on_gpu and operand.was_split else None


def _built_into_graph(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    inner = list(itertools.takewhile(lambda stop: stop.author != "user", scene.stack))
    in_graph = any(stop.site[0].co_filename.startswith(TRACED) for stop in inner)
    is_from_this_call = any(stop.site in operand.sites[:1] for stop in scene.stack)
    if not (in_graph and is_from_this_call and operand.how in (How.NAMED, How.MOVED)):
        return None
    placements = (scene.locate(tensor) for module in scene.running_modules for tensor in tensors_of(module))
    moves = [each.origin for each in placements if each.origin and each.device == other.device][:1]
    advice = f"the traced graph has {operand.device} built into it: trace the model on {other.device}"
    events = tuple(("but the graph's module is placed", move) for move in moves)
    return Diagnosis("DVL011", advice, events, edit=moves[0].sites if moves else ())


def _device_defaulted(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if not calls.defaults_its_device(operand.sites):
        return None
    return Diagnosis(
        "DVL020", f"the call of {operand.sites[0][0].co_name}() leaves `device` to its default: pass it on"
    )


def _wrong_gpu(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if operand.origin is None or not (operand.on_gpu and other.on_gpu) or operand.is_registered:
        return None
    is_first = operand.device.index == 0 and operand.how in (How.NAMED, How.MOVED)
    device = _device_at(operand.sites, other, scene) or "the other operand's device"
    if operand.origin.assumed_gpu:
        advice = f'"cuda" with no index means the current GPU, here {operand.device}: use {device}'
    elif is_first:
        advice = f"the work is on {other.device}, not on GPU 0: use {device}"
    else:
        return None
    # The rule is about a fixed GPU beside a chosen one. Two that are both written out merely differ.
    is_fixed = operand.origin.assumed_gpu or calls.spells_gpu(operand.sites, 0)
    return Diagnosis(
        "DVL022" if is_fixed and not calls.spells_gpu(other.sites, other.device.index) else "DVL011", advice
    )


def _stale_device(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if operand.how not in (How.NAMED, How.MOVED) or not other.is_registered or other.how is not How.MODULE_MOVED:
        return None
    for module in scene.running_modules:
        kept, kind = vars(module).get("device"), type(module).__name__
        # It is read as text, since a string such as "auto" names no device.
        kept_type = str(kept).partition(":")[0] if isinstance(kept, str | torch.device) else None
        if kept_type == operand.device.type != other.device.type:
            advice = f"{kind}.device still says {kept}, as `.to()` does not change it: ask a parameter"
            return Diagnosis("DVL013", advice, root=f"{kind}.device")
    return None


def _made_without_device(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    function = calls.function_of(operand.sites)
    if operand.origin is None or operand.how not in _WITHOUT_DEVICE or function is None:
        return None
    # A layer, what a module keeps and what a model is given are meant to be moved afterwards, not made in place.
    if (operand.origin.in_layer or operand.holding.modules) and function.co_name != "forward":
        return None
    methods = (vars(base).get(function.co_name) for module in scene.running_modules for base in type(module).__mro__)
    in_module = any(getattr(inspect.unwrap(method), "__code__", None) is function for method in methods if method)
    if other.is_registered and not in_module:
        return None
    return Diagnosis("DVL012", _advice_without_device(operand, other, scene))


def _model_not_moved(operand: Operand, other: Operand, scene: Scene) -> Diagnosis | None:
    if operand.on_gpu or not operand.holding.is_registered:
        return None
    for module in operand.holding.modules:
        placements = [scene.locate(tensor) for tensor in tensors_of(module)]
        if placements and all(placement.device == operand.device for placement in placements):
            kind = type(module).__name__
            advice = f"move the {kind} to {other.device} with .to()"
            if operand.how is How.LOADED:
                advice = f"the {kind} has its tensors where they were loaded: move it afterwards, or set map_location"
            elif operand.how is How.MODULE_MOVED:
                advice = f"the {kind} was last moved to {operand.device}: move it to {other.device} before this use"
            elif module is not operand.holding.modules[0]:
                advice += ", or add it to its parent before the parent is moved"
            # Each layer fails on a line of its own, but they all share the first one's origin.
            return Diagnosis("DVL011", advice, root=_first_place(placements[0].origin) or type(module).__name__)
    return None


def _first_place(origin: Origin | None) -> Place | None:
    return Place.of(origin.sites[0]) if origin and origin.sites else None


# The more telling patterns come first.
_PATTERNS: list[Callable[[Operand, Operand, Scene], Diagnosis | None]] = [
    _meta,
    _optimizer_state,
    _dropped_move,
    _replica,
    _left_behind,
    _model_moved_away,
    _built_into_graph,
    _device_defaulted,
    _wrong_gpu,
    _stale_device,
    _made_without_device,
    _model_not_moved,
]
