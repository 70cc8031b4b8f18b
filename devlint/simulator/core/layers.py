"""The seam at which a feature watches or changes what the simulated GPUs do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from devlint.simulator.core.tags import Tag


class Step(NamedTuple):
    """One operator, whose operands have passed the device checks."""

    operator: torch._ops.OperatorBase
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tag: Tag | None  # For its results. None for a view, `torch.cond`, lists on several devices, or no tensors.


class Layer:
    """Both methods may be called from any thread. What `execute` itself asks of torch is not simulated."""

    def execute(self, step: Step, proceed: Callable[[Step], Any]) -> Any:
        """Return the operator's result. `proceed` runs the later layers, and then the kernel."""
        return proceed(step)

    def tagged(self, storage: torch.UntypedStorage, tag: Tag) -> None:
        """A storage has been given its device. It is tagged again when a guess is settled or an origin is added."""
