"""Models that change device or dtype after DistributedDataParallel wraps them.

DDP's hooks sit on the parameters' gradient accumulators. A real conversion discards those, and converting back does
not restore them, so the damage is noted when it is done and reported when training goes on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.nn.parallel import DistributedDataParallel

from devlint.live.findings import Event, Finding, Offender
from devlint.live.frames import Place, user_place
from devlint.runtime.history import Seen
from devlint.runtime.objects import Model, Owned, parameters


def in_use() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def wrappers_among(modules: Iterable[nn.Module]) -> Iterator[DistributedDataParallel]:
    """Those that are fully built."""
    return (each for each in modules if isinstance(each, DistributedDataParallel) and "reducer" in vars(each))


def check_conversion(wrapper: DistributedDataParallel, changes: list[tuple[Seen, Seen]]) -> Finding | None:
    reduced = _reduced(wrapper)
    offenders = []
    for old, new in changes:
        if new.identity is not None and new.identity in reduced:
            if old.device != new.device:
                problem = f"was moved from {old.device} to {new.device}"
            else:
                problem = f"was cast from {old.dtype} to {new.dtype}" if old.dtype != new.dtype else "was replaced"
            offenders.append(Offender(reduced[new.identity].name, new.device, old.device, problem=problem))
    return _finding(offenders, user_place())


def check_past(wrapper: DistributedDataParallel) -> Finding | None:
    """What shows of a change that no guard saw."""
    reduced = list(_reduced(wrapper).values())
    home = vars(wrapper).get("device")
    if isinstance(home, torch.device) and (away := [each for each in reduced if each.tensor.device != home]):
        return _finding([Offender(each.name, each.tensor.device, home) for each in away], None)
    if vars(wrapper).get("mixed_precision") or vars(wrapper).get("_use_python_reducer"):
        return None  # These hook the gradients in their own way.
    wrapped = {id(tensor) for tensor in vars(wrapper).get("_module_parameters", ())}
    # Only if all are loose: a layer that was frozen when DDP wrapped it never had hooks.
    if not all(id(each.tensor) in wrapped and _is_loose(each.tensor) for each in reduced):
        return None
    problem = "was moved or cast before the guard started"
    return _finding([Offender(name, each.device, each.device, problem=problem) for name, each, _ in reduced], None)


def _is_loose(parameter: Tensor) -> bool:
    """Whether nothing holds its gradient accumulator, which is then made anew each time that it is asked for."""

    def notes() -> Any:
        return get_gradient_edge(parameter).node.metadata

    with torch.inference_mode(False):
        notes()["devlint"] = True
        return not notes().pop("devlint", False)


def _reduced(wrapper: DistributedDataParallel) -> dict[int, Owned]:
    return {
        identity: each
        for identity, each in parameters([Model(wrapper.module)]).items()
        if each.tensor.requires_grad and each.name not in wrapper.parameters_to_ignore
    }


def _finding(offenders: list[Offender], place: Place | None) -> Finding | None:
    if not offenders:
        return None
    return Finding(
        "DVL008",
        "{count} {parameter|parameters} changed device or dtype after DistributedDataParallel wrapped the model: "
        "this rank no longer averages gradients, so the others would hang or drift apart",
        "move and cast the model before wrapping it; moving it back does not help. "
        "To save it, take devlint.cpu_state_dict(model)",
        offenders,
        [Event("model moved", place)],
    )
