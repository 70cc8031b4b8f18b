"""The one way from an operator to its kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from torch._ops import OperatorBase

from devlint.simulator.core.layers import Layer, Step
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import Tag
from devlint.simulator.ops import half_precision, kernels
from devlint.simulator.ops.call import Args, Kwargs


def execute(
    operator: OperatorBase, args: Args, kwargs: Kwargs, tag: Tag | None, layers: Sequence[Layer] | None = None
) -> Any:
    """Run the operator through the layers, which are the machine's unless given, and then on the CPU."""
    __tracebackhide__ = True
    if layers is None:
        layers = machines[-1].layers
    if layers:
        return layers[0].execute(Step(operator, args, kwargs, tag), functools.partial(_proceed, layers[1:]))
    try:
        if operator in half_precision.SLOW and args[0].dtype in half_precision.HALVES and tag and tag.on_gpu:
            return half_precision.run(operator, args, kwargs)
        return getattr(operator, "_op", operator)(*args, **kwargs)  # `_op` saves a Python frame.
    except RuntimeError as error:
        if tag is None or not tag.on_gpu:
            raise
        return kernels.retry(error, operator, args, kwargs)


def _proceed(layers: Sequence[Layer], step: Step) -> Any:
    __tracebackhide__ = True
    return execute(*step, layers)
