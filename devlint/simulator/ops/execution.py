"""The one way from an operator to its kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from torch._ops import OperatorBase

from devlint.simulator.core.layers import Layer, Step
from devlint.simulator.core.machine import machines
from devlint.simulator.core.tags import GUESS, Tag
from devlint.simulator.ops import half_precision, kernels
from devlint.simulator.ops.call import Args, Kwargs
from devlint.simulator.ops.operators import describe


def execute(
    operator: OperatorBase, args: Args, kwargs: Kwargs, tag: Tag | None, layers: Sequence[Layer] | None = None
) -> Any:
    """Run the operator through the layers, which are the machine's unless given, and then on the CPU."""
    __tracebackhide__ = True
    if layers is None:
        layers = machines[-1].layers
    if layers:
        return layers[0].execute(Step(operator, args, kwargs, tag), functools.partial(_proceed, layers[1:]))
    known = describe(operator) if tag is not None and tag.on_gpu else None
    if known is None:
        return getattr(operator, "_op", operator)(*args, **kwargs)  # `_op` saves a Python frame.
    for refuse in known.refusals if tag and tag.doubt != GUESS else ():
        refuse(args, kwargs)
    try:
        if known.substitute is not None:
            result = known.substitute(operator, *args, **kwargs)
        elif operator in half_precision.SLOW and args[0].dtype in half_precision.HALVES:
            result = half_precision.run(operator, args, kwargs)
        else:
            result = known.overload._op(*args, **kwargs)
    except RuntimeError as error:
        result = kernels.retry(error, operator, args, kwargs)
    return _contiguous(result) if known.is_contiguous_on_cuda else result


def _contiguous(result: Any) -> Any:
    if isinstance(result, tuple):
        return (_contiguous(result[0]), *result[1:])
    return None if result is None else result.contiguous()


def _proceed(layers: Sequence[Layer], step: Step) -> Any:
    __tracebackhide__ = True
    return execute(*step, layers)
