"""Models that change device or dtype after DistributedDataParallel wraps them.

DDP's hooks sit on the parameters' gradient accumulators. A real conversion discards those, and converting back does
not restore them, so the damage is noted when it is done and reported when training goes on.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from devlint.runtime.findings import Event, Finding, Offender
from devlint.runtime.history import Seen
from devlint.runtime.objects import Model, Owned, parameters
from devlint.runtime.places import Place, user_place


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


def check_device(wrapper: DistributedDataParallel) -> Finding | None:
    """A move from before the guard started shows only if the model is still away."""
    home = vars(wrapper).get("device")
    if not isinstance(home, torch.device):  # The model spans several.
        return None
    away = [each for each in _reduced(wrapper).values() if each.tensor.device != home]
    return _finding([Offender(each.name, each.tensor.device, home) for each in away], None)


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
