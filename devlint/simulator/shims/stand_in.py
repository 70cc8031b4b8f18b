"""Stand-ins that several shims need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from devlint.simulator.errors import cannot_simulate


def refusal(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise cannot_simulate(what)

    return refuse


def as_on_cpu(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call it with the function mode off, where every tensor says "cpu"."""
    with torch._C.DisableTorchFunction():
        return function(*args, **kwargs)


def metaclass_for(real: type) -> Any:
    """A metaclass for a subclass of `real` that is put in its place, so that isinstance() still accepts a real one."""

    class StandIn(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real) if cls.__bases__ == (real,) else type.__instancecheck__(cls, value)

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, real) if cls.__bases__ == (real,) else type.__subclasscheck__(cls, kind)

    return StandIn
