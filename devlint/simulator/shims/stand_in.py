"""Classes that take the place of torch's C types."""

from __future__ import annotations

from typing import Any


def metaclass_for(real: type) -> Any:
    """A metaclass for a subclass of `real` that is put in its place, so that isinstance() still accepts a real one."""

    class StandIn(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real) if cls.__bases__ == (real,) else type.__instancecheck__(cls, value)

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, real) if cls.__bases__ == (real,) else type.__subclasscheck__(cls, kind)

    return StandIn
