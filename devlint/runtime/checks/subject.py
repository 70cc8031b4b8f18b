"""What the checks of one optimizer share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor
from torch.optim import Optimizer

from devlint.runtime import fetching
from devlint.runtime.census import Census
from devlint.runtime.history import History, Move
from devlint.runtime.objects import Model, Owned, held_by, parameters, with_inner


@dataclass
class Subject:
    """An optimizer under examination. Names are worked out only when a finding needs them."""

    optimizer: Optimizer
    named: Sequence[Model]  # The models that the user gave, if any,
    peers: Sequence[Optimizer]  # and the optimizers.
    history: History
    census: Census

    def __post_init__(self) -> None:
        self.title = type(self.optimizer).__name__
        self.has_torchs_step = fetching.has_torchs_step(self.optimizer)
        self.past = self.history.state(self.optimizer)

    @cached_property
    def models(self) -> Sequence[Model]:
        """The models that the user named, or else those that own the optimizer's parameters."""
        return self.named or self.census.models_holding([id(parameter) for parameter in held_by(self.optimizer)])

    @property
    def wrappers(self) -> list[Optimizer]:
        return [peer for peer in self.peers if any(inner is self.optimizer for inner in with_inner(peer)[1:])]

    @cached_property
    def owned(self) -> dict[int, Owned]:
        return parameters(self.models)

    @cached_property
    def _positions(self) -> dict[int, str]:
        return {
            id(parameter): group["param_names"][index] if "param_names" in group else f"group{number}.param{index}"
            for number, group in enumerate(self.optimizer.param_groups)
            for index, parameter in enumerate(group["params"])
        }

    def name(self, parameter: Tensor) -> str:
        owned = self.owned.get(id(parameter))
        return owned.name if owned else self._positions[id(parameter)]

    def last_move(self, moved: Iterable[Tensor]) -> Move | None:
        return self.history.last_move(self.owned[id(tensor)].owner for tensor in moved if id(tensor) in self.owned)
