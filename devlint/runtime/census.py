"""The modules and optimizers that are alive, for checks that were not told which to look at."""

from __future__ import annotations

import gc
from collections.abc import Collection
from typing import TypeVar

from torch import nn
from torch.optim import Optimizer

from devlint.live.weak import WeakIdMap
from devlint.runtime.objects import Model, children, labelled, parameters

T = TypeVar("T")


class Census:
    """Modules are searched for once, when first asked for. From then on the guard's hooks report new ones."""

    def __init__(self) -> None:
        self._modules: WeakIdMap[nn.Module, None] = WeakIdMap()
        self._searched = False

    def add(self, module: nn.Module) -> None:
        if module not in self._modules:
            self._modules.set(module, None)

    def modules(self) -> list[nn.Module]:
        if not self._searched:
            self._searched = True
            for module in _instances(nn.Module):
                self.add(module)
        return [module for module in self._modules.alive() if not is_replica(module)]

    def roots(self) -> list[nn.Module]:
        """The modules that are part of no other."""
        modules = self.modules()
        parts = {id(child) for module in modules for _, child in children(module)}
        return [module for module in modules if id(module) not in parts]

    def models_holding(self, identities: Collection[int]) -> list[Model]:
        """The models that own any of these parameters. Of several views of one model, the fullest stands for all."""
        owned = [(root, parameters([Model(root)]).keys()) for root in self.roots()]
        wanted, chosen = set(identities), []
        for root, own in sorted(owned, key=lambda pair: -len(pair[1])):
            if not wanted.isdisjoint(own):
                wanted -= own
                chosen.append(("", root))
        return labelled(chosen)


def live_optimizers() -> list[Optimizer]:
    """Takes tens of milliseconds: for when something already looks wrong."""
    return [optimizer for optimizer in _instances(Optimizer) if "param_groups" in vars(optimizer)]


def is_replica(module: nn.Module) -> bool:
    """DataParallel builds these anew in every forward pass."""
    return bool(vars(module).get("_is_replica"))


def _instances(kind: type[T]) -> list[T]:
    # `isinstance` would ask each object for its `__class__`, which proxies and lazy modules answer by running code.
    return [value for value in gc.get_objects() if issubclass(type(value), kind)]
