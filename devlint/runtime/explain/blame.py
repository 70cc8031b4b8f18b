"""Decides which of the tensors at a failure are the misplaced ones, and why."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch import nn
from torch.nn.parallel import DataParallel

from devlint.runtime import objects
from devlint.runtime.explain.scene import Operand, Scene, members
from devlint.runtime.findings import Event, Finding, Offender
from devlint.runtime.history import History, Move
from devlint.runtime.objects import CPU, Model

_OF_THE_MODEL = ("parameter", "buffer")


class _Paths:
    """Submodules' paths, in the guarded models or else in the outermost module that was running."""

    def __init__(self, scene: Scene, models: Sequence[Model]) -> None:
        running = [call.module for call in scene.calls]
        self._paths = {id(module): path for path, module in objects.named_modules(models)}
        self._unregistered: set[int] = set()
        for depth, module in enumerate(running):
            if id(module) in self._paths:
                continue
            path = self._outside_the_tables(running[:depth], module)
            inner = list(objects.named_modules([Model(module, path or "")]))
            self._paths.update({id(each): name for name, each in inner if id(each) not in self._paths})
            if path is not None:
                self._unregistered.update(id(each) for _, each in inner)

    def _outside_the_tables(self, callers: list[nn.Module], module: nn.Module) -> str | None:
        """The path of a layer that a caller keeps in a plain list or dict."""
        for caller in reversed(callers):
            for name, value in vars(caller).items():
                if isinstance(value, dict | list | tuple) and name != "_modules":
                    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                        if item is module:
                            return objects.join(self.of(caller), f"{name}[{key!r}]")
        return None

    def of(self, module: nn.Module | None) -> str:
        return self._paths.get(id(module), "")

    def is_unregistered(self, module: nn.Module | None) -> bool:
        return id(module) in self._unregistered

    def title(self, module: nn.Module) -> str:
        kind = type(module).__name__
        return f"submodule {self.of(module)} ({kind})" if self.of(module) else kind


def blame(scene: Scene, models: Sequence[Model], stated: torch.device | None, history: History) -> Iterator[Finding]:
    paths = _Paths(scene, models)
    if scene.calls and isinstance(wrapper := scene.calls[-1].module, DataParallel):
        yield from _blame_replicas(scene, wrapper, paths)
        return
    operands = [each for each in scene.operands if not scene.devices or _may_be_meant(each, scene.devices)]
    # A 0-dim CPU tensor mixes with anything in most operations, so it is blamed last.
    sized = [each for each in operands if each.tensor.dim() > 0 or each.tensor.device != CPU]
    operands = sized if len({each.tensor.device for each in sized}) > 1 else operands
    devices = {each.tensor.device for each in operands}
    devices |= scene.devices
    if len(devices) < 2 and re.search("indices should be|is not an? (lazy|XLA) tensor", scene.message) and scene.calls:
        # Those wordings leave out one device, and a tensor computed on the spot has no name.
        devices |= {each.tensor.device for each in members(scene.calls[-1].module, recurse=True)}
    if len(devices) < 2:
        return  # Some wordings also cover dtypes.
    move = history.last_move(each.owner for each in operands if each.owner and each.kind in _OF_THE_MODEL)
    expected = _expected(operands, devices, stated, move, paths, _agreed(scene))
    astray = [each for each in operands if each.tensor.device != expected]
    where = f"{paths.title(scene.calls[-1].module)} failed" if scene.calls else "an operation failed"
    if not astray:
        if operands or not scene.by_raise_statement:
            yield _unnamed(scene, where, min(devices - {expected}, key=str), expected)
        return
    move = history.last_move(each.owner for each in astray if each.owner and each.kind in _OF_THE_MODEL)
    code, advice = _diagnose(astray[0], expected, move, paths)
    kinds = [each.kind if each.kind != "attribute" else "plain attribute" for each in astray]
    what = f"{{count}} {{{kinds[0]} is|{kinds[0]}s are}}" if len(set(kinds)) == 1 else "{count} {tensor is|tensors are}"
    if move is None and astray[0].kind == "attribute" and astray[0].owner is not None:
        move = history.last_move(m for call in reversed(scene.calls) for m in objects.modules_in(call.module))
    yield Finding(
        code,
        f"{where}: {what} not on {expected}",
        advice,
        [_offender(each, expected, paths, scene) for each in astray],
        [Event("model moved", move.place if move else None), Event("failed at", scene.place)],
    )


def _may_be_meant(operand: Operand, named: set[torch.device]) -> bool:
    """Where torch names both devices, a tensor on a third is not one of the two that met."""
    return len(named) < 2 or operand.tensor.device in named


def _agreed(scene: Scene) -> torch.device | None:
    """The device that the running module's tensors and its first input are all on, if there is one."""
    if not scene.calls or not scene.calls[-1].inputs:
        return None
    module, inputs = scene.calls[-1]
    devices = {each.tensor.device for each in members(module, recurse=True) if each.kind in _OF_THE_MODEL}
    return inputs[0].tensor.device if devices == {inputs[0].tensor.device} else None


def _expected(
    operands: list[Operand],
    devices: set[torch.device],
    stated: torch.device | None,
    move: Move | None,
    paths: _Paths,
    agreed: torch.device | None,
) -> torch.device:
    """The device on which the operation was meant to run."""
    ordered = sorted(devices, key=str)
    wanted = [device for device in ordered if stated is not None and objects.is_at(device, stated)]
    if len(wanted) == 1:
        return wanted[0]
    if move is not None and move.collapsed and move.source in devices:
        return move.source
    if agreed is not None and agreed in devices:
        return agreed
    real = [device for device in ordered if device.type != "meta"]
    weights = [each for each in operands if each.kind == "parameter" and not paths.is_unregistered(each.owner)]
    # A tensor lands on the CPU by default, and on an accelerator because somebody wanted it there.
    choices = [device for device in real if device != CPU] or real
    for evidence in (weights, [each for each in operands if each.kind == "input"], operands):
        counts = Counter(each.tensor.device for each in evidence if each.tensor.device in choices)
        if counts:
            return counts.most_common(1)[0][0]
    return choices[0]


def _diagnose(operand: Operand, expected: torch.device, move: Move | None, paths: _Paths) -> tuple[str, str]:
    """The rule that was broken, and the remedy."""
    if operand.tensor.is_meta:
        return "DVL027", "a meta tensor holds no data: load it with assign=True, or make it again on a real device"
    if operand.kind == "attribute":
        return "DVL013", ".to() skips plain attributes: use register_buffer(), with persistent=False if it is not saved"
    if paths.is_unregistered(operand.owner):
        return "DVL013", ".to() skips layers in a plain list or dict: keep them in nn.ModuleList or nn.ModuleDict"
    if operand.kind not in _OF_THE_MODEL:
        return (
            "DVL011",
            f'move it with .to("{expected}") and keep the result, or make it with device= in the first place',
        )
    if move is not None and move.collapsed:
        return "DVL009", "moving a model moves all its parts to one device: do not move a split model as a whole"
    if move is not None and move.target == CPU:
        return "DVL007", "move the model back afterwards. To save it, take devlint.cpu_state_dict(model) instead"
    return "DVL011", f'call .to("{expected}") on the module, after its last layer or buffer is added'


def _offender(operand: Operand, expected: torch.device, paths: _Paths, scene: Scene) -> Offender:
    if operand.kind == "input":
        name = operand.name if operand.name == "input" else f"input {operand.name}"
        path = paths.of(scene.calls[-1].module)
        return Offender(f"{name} of {path}" if path else name, operand.tensor.device, expected, (operand.name, path))
    return Offender(objects.join(paths.of(operand.owner), operand.name), operand.tensor.device, expected)


def _unnamed(scene: Scene, where: str, other: torch.device, expected: torch.device) -> Finding:
    """Every tensor with a name is in place, so the misplaced one was made within the failing expression."""
    return Finding(
        "DVL012" if other == CPU else "DVL011",
        f"{where}: a tensor made in the failing line is not on {expected}",
        "give it the device of the tensor that it meets, as in device=x.device",
        [Offender("a temporary", other, expected)],
        [Event("failed at", scene.place)],
    )


def _blame_replicas(scene: Scene, wrapper: DataParallel[nn.Module], paths: _Paths) -> Iterator[Finding]:
    """DataParallel raises a replica's error anew, so the replica's frames are gone and only its text is left."""
    home = vars(wrapper).get("src_device_obj")
    if home is None:
        return
    owned = list(members(wrapper.module, recurse=True))
    if "module must have its parameters and buffers" in scene.message:
        astray = [each for each in owned if each.kind != "attribute" and each.tensor.device != home]
        summary = f"DataParallel needs its model on {home}, but {{count}} {{tensor is|tensors are}} elsewhere"
        advice = f'move the model to "{home}", or list its device first in device_ids. On the CPU, call model.module'
    else:
        replica = re.search(r"in replica \d+ on device (\d+)", scene.message)
        home = torch.device(home.type, int(replica[1])) if replica else home
        astray = [
            each
            for each in owned
            if each.kind == "attribute"
            and each.tensor.device != home
            and f".{each.name.partition('[')[0]}" in scene.message
        ]
        summary = (
            f"DataParallel's replica on {home} failed: {{count}} plain {{attribute is|attributes are}} not copied to it"
        )
        advice = "replicas get only parameters and buffers: use register_buffer()"
        if replica and not astray and (others := scene.devices - {home}):
            summary = f"DataParallel's replica on {home} failed: it uses a tensor on a fixed device"
            advice = "in forward, take the device from an input, as in device=x.device, not from a stored one"
            yield Finding("DVL025", summary, advice, [Offender("a temporary", min(others, key=str), home)])
    if astray:
        offenders = [_offender(each, home, paths, scene) for each in astray]
        yield Finding("DVL025", summary, advice, offenders, [Event("failed at", scene.place)])
