"""The order in which a gradient of a gradient is computed, which decides what is alive together.

The engine prefers the node with the highest number, and each thread numbers the nodes that it makes. A GPU's backward
pass has a thread of its own, where the CPU's borrows the caller's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from devlint.simulator.core.machine import thread
from devlint.simulator.core.tags import tensors_in


class Numbering:
    def __init__(self) -> None:
        self._made = 0  # By backward passes.
        self._lead = 0  # How far those have put the caller's numbers ahead, in the graph that is being built.

    def run_engine(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        first = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
        gradients = run(*args, **kwargs)
        if not thread.activity.in_backward:
            numbers = range(first, torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]
            creates_graph = len(args) > 3 and args[3]
            if creates_graph:
                _renumber(gradients, numbers, self._lead + self._made - first)
            self._made += len(numbers)
            self._lead = self._lead if creates_graph else self._made
        return gradients


def _renumber(gradients: Any, numbers: range, change: int) -> None:
    with torch._C.DisableTorchFunction():
        waiting: list[Any] = [gradient.grad_fn for gradient in tensors_in(gradients)]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and node._sequence_nr() in numbers:
            seen.add(node)
            node._set_sequence_nr(max(node._sequence_nr() + change, 0))
            waiting += [following for following, _ in node.next_functions]
