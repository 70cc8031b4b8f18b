"""Word of each device error, and each limit of the simulator, as it is raised. The program may go on to catch it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

listeners: list[Callable[[BaseException], None]] = []


class UnsupportedTorch(RuntimeError):
    """The installed torch lacks something that the simulator rests on."""


def announce(error: BaseException) -> None:
    for listener in listeners:
        listener(error)


def chain(error: BaseException | None, *, stated_only: bool = False) -> Iterator[BaseException]:
    """An exception and those that led to it. `mp.spawn` and Hydra, for two, answer an error with `sys.exit(1)`.

    With `stated_only`, one that was merely being handled at the time is left out.
    """
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if stated_only else error.__context__)
