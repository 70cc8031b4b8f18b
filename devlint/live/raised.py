"""Word of each device error, and each limit of the simulator, as it is raised. The program may go on to catch it."""

from __future__ import annotations

from collections.abc import Callable

listeners: list[Callable[[BaseException], None]] = []


def announce(error: BaseException) -> None:
    for listener in listeners:
        listener(error)
