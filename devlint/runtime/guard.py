"""`devlint.guard`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch import nn
from torch.optim import Optimizer

from devlint.live.findings import Finding
from devlint.runtime import hooks
from devlint.runtime.scope import OnMismatch, Scope, WarningHandler

F = TypeVar("F", bound=Callable[..., Any])
Guarded: TypeAlias = "nn.Module | Optimizer | Iterable[Guarded] | Mapping[Any, Guarded]"


def guard(
    *objects: Guarded,
    device: torch.device | str | int | None = None,
    on_mismatch: OnMismatch = "raise",
    ignore: str | Iterable[str] | None = (),
) -> Guard:
    """Check models and optimizers on entry, before each step and at each load, and explain torch's device errors.

    Use it in a `with` statement, as a decorator, or through `start()` and `stop()`. `DEVLINT_DISABLE=1` turns it off.

    Args:
        objects: Modules and optimizers, also in lists or dicts. With none, every one in the process is guarded.
        device: Where the parameters belong. Without an index, any device of that type will do.
        on_mismatch: "raise" a `DeviceMismatchError`, or "warn" with a `DeviceWarning`, once for each cause.
        ignore: Rule codes, and glob patterns for the names of tensors that are placed deliberately.
    """
    return Guard(Scope("devlint.guard()", objects, device, on_mismatch, ignore))


def is_turned_off() -> bool:
    return os.environ.get("DEVLINT_DISABLE", "").lower() not in ("", "0", "false", "no", "off")


class Guard:
    """What `devlint.guard` returns. It can be entered again, also from inside itself."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._entries = 0
        self._started = False

    @property
    def on_warning(self) -> WarningHandler | None:
        """If set, it receives this guard's `DeviceWarning`s in place of the `warnings` module and its filters."""
        return self._scope.on_warning

    @on_warning.setter
    def on_warning(self, handler: WarningHandler | None) -> None:
        self._scope.on_warning = handler

    @property
    def wants(self) -> Callable[[Finding], bool]:
        """A finding for which it gives False is ignored."""
        return self._scope.wants

    @wants.setter
    def wants(self, test: Callable[[Finding], bool]) -> None:
        self._scope.wants = test

    def __enter__(self) -> Guard:
        __tracebackhide__ = True
        with hooks.lock:
            self._entries += 1
            if is_turned_off():
                return self
            active = hooks.attach(self._scope)
        try:
            if not self._scope.everything:
                active.judge(active.session.enter, self._scope)
                active.watch_ddp()
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        try:
            explained = None if error is None else self.explain(error)
        finally:
            self._leave()
        if explained is not None:
            raise explained from error

    def _leave(self) -> None:
        with hooks.lock:
            self._entries -= 1
            if not self._entries:
                hooks.detach(self._scope)

    def explain(self, error: BaseException) -> BaseException | None:
        """The error to raise in place of a device error of torch's, which is its cause. None for anything else.

        Leaving a `with` block does this by itself. Call it for an error that is caught while the guard is on.
        """
        active = hooks.installed()
        return active.explain(error) if active and self._scope in active.session.scopes else None

    def start(self) -> Guard:
        """Guard until `stop()`. Starting a guard that is already started does nothing."""
        __tracebackhide__ = True
        if not self._started:
            self.__enter__()
            self._started = True
            if (active := hooks.installed()) is not None:
                active.attempt(active.explain_uncaught)
        return self

    def stop(self) -> None:
        """Undo `start()`. Stopping a guard that is not started does nothing."""
        if self._started:
            self._started = False
            self._leave()

    def __call__(self, function: F) -> F:
        """Guard each call of `function`. A generator or coroutine is guarded until it finishes."""
        if isinstance(function, type | nn.Module) or not callable(function):
            raise TypeError(f"devlint.guard() decorates functions, not {type(function).__name__}")

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            with self:
                return (yield from function(*args, **kwargs))

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        if inspect.iscoroutinefunction(function):
            return cast(F, functools.wraps(function)(wait))
        return cast(F, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))
