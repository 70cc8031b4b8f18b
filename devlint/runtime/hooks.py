"""The session's connection to torch: its own hooks where it has them, and wrappers where it has none.

All of it is on classes and modules, never on the user's objects, so a pickle or a deep copy carries nothing away.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn
from torch.nn.modules import module as module_hooks
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from devlint.live import raised
from devlint.live.frames import ipython
from devlint.live.patching import Patches
from devlint.runtime import compiling, fetching
from devlint.runtime.checks import files
from devlint.runtime.explain import explain
from devlint.runtime.history import look
from devlint.runtime.scope import Scope, Verdict
from devlint.runtime.session import Session

P = ParamSpec("P")
R = TypeVar("R")
Original = Callable[..., Any]

lock = threading.RLock()
_installed: Hooks | None = None


def installed() -> Hooks | None:
    return _installed


def attach(scope: Scope) -> Hooks:
    global _installed
    with lock:
        hooks = _installed = _installed or Hooks()
        if scope not in hooks.session.scopes:
            hooks.session.set_scopes([*hooks.session.scopes, scope])
        return hooks


def detach(scope: Scope) -> None:
    """Guards may stop in any order. The last one out restores torch."""
    global _installed
    with lock:
        if _installed is None:
            return
        _installed.session.set_scopes([other for other in _installed.session.scopes if other is not scope])
        if not _installed.session.scopes:
            _installed.patches.close()
            _installed = None


class _ThreadState(threading.local):
    converting = False
    after_save: list[Verdict] | None = None


class Hooks:
    def __init__(self) -> None:
        self.session = Session()
        self.patches = Patches()
        self._failed = False
        self._watching_ddp = False
        self._explaining_uncaught = False
        self._thread = _ThreadState()
        self._first_hook = compiling.step_hook(self._before_step, self._before_compiled_step, self._objects_to_step)
        self._last_hook = compiling.uncompiled(self._after_hooks)
        self.attempt(self._install)

    def attempt(self, work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | None:
        """Run devlint's own code. If it fails, the job goes on unguarded."""
        if self._failed:
            return None
        try:
            return work(*args, **kwargs)
        except Exception as fault:
            self._stand_aside(fault)
            return None

    def judge(self, work: Callable[P, Verdict], *args: P.args, **kwargs: P.kwargs) -> None:
        __tracebackhide__ = True
        if verdict := self.attempt(work, *args, **kwargs):
            verdict.deliver()

    def _stand_aside(self, fault: Exception) -> None:
        self._failed = True
        message = (
            f"devlint failed internally ({type(fault).__name__}: {fault}). The guard checks nothing more, and the "
            "program goes on. This is a bug in devlint."
        )
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        except RuntimeWarning:  # Warnings are errors here, and this one must not end the job.
            print(message, file=sys.stderr)

    def explain(self, error: BaseException) -> BaseException | None:
        return _explanation(self.attempt(explain, self.session, error))

    def explain_uncaught(self) -> None:
        """After `start()` there is no block for an error to leave, so it is explained where it is shown."""
        if self._explaining_uncaught:
            return
        self._explaining_uncaught = True

        def show(original: Original, kind: type, error: BaseException, traceback: object) -> None:
            if explained := self.explain(error):
                original(type(explained), explained, None)
            else:
                original(kind, error, traceback)

        def after_cell(result: Any) -> None:
            if (error := getattr(result, "error_in_exec", None)) and (explained := self.explain(error)):
                print(explained, file=sys.stderr)

        self.patches.wrap(sys, "excepthook", show)
        if (shell := ipython()) is not None:
            shell.events.register("post_run_cell", after_cell)
            self.patches.callback(lambda: shell.events.unregister("post_run_cell", after_cell))

    def _install(self) -> None:
        patches, session = self.patches, self.session
        for handle in (
            register_optimizer_step_pre_hook(self._first_hook),
            module_hooks.register_module_parameter_registration_hook(self._observer(session.registering)),
            module_hooks.register_module_module_registration_hook(self._observer(session.registering)),
            module_hooks.register_module_buffer_registration_hook(self._observer(session.registering_buffer)),
        ):
            patches.callback(handle.remove)
        compiling.wrap(patches, nn.Module, "_apply", self._convert)
        compiling.wrap(patches, nn.Module, "__setstate__", self._unpickle)
        compiling.wrap(patches, nn.Module, "load_state_dict", self._load_weights)
        compiling.wrap(patches, Optimizer, "load_state_dict", self._load_state)
        compiling.wrap(patches, Optimizer, "state_dict", self._expose_state)
        compiling.wrap(patches, DataParallel, "__getstate__", self._pickle_wrapper)
        compiling.wrap(patches, DistributedDataParallel, "__getstate__", self._pickle_wrapper)
        compiling.wrap(patches, torch, "load", self._load_file, also=torch.serialization)
        compiling.wrap(patches, torch, "save", self._save_file, also=torch.serialization)

    def _observer(self, observe: Callable[[nn.Module, str, Any], None]) -> Callable[[nn.Module, str, Any], None]:
        def hook(module: nn.Module, name: str, value: Any) -> None:
            if not torch.compiler.is_compiling():
                self.attempt(observe, module, name, value)

        return hook

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        # `attempt`, written out: this runs at every step, and each call costs a microsecond.
        try:
            if self._failed:
                return
            if fetching.has_later_hooks(optimizer, self._first_hook):  # They may move the state, either way.
                fetching.run_after_hooks(optimizer, self._last_hook)
                return
            if self.session.is_unchanged(optimizer):
                return
        except Exception as fault:
            self._stand_aside(fault)
        self._judge_step(optimizer, args, kwargs)

    def _after_hooks(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        if not self.attempt(self.session.is_unchanged, optimizer):
            self._judge_step(optimizer, args, kwargs)

    def _judge_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        self.judge(self.session.step, optimizer, any(map(callable, (*args[1:], *kwargs.values()))))

    def _before_compiled_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        self.attempt(self.session.state_compiled, optimizer)
        self._before_step(optimizer, args, kwargs)

    def _objects_to_step(self, optimizer: Optimizer) -> bool:
        self.attempt(self.session.state_compiled, optimizer)
        # If the backward pass is being traced too, the real gradients do not exist yet.
        verdict = self.attempt(self.session.step, optimizer, gradients_pending=True, moment="between steps")
        return _explanation(verdict) is not None

    def _convert(self, original: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._thread.converting:  # `_apply` calls itself for each submodule.
            return original(module, *args, **kwargs)
        before = self.attempt(look, module)
        self._thread.converting = True
        try:
            return original(module, *args, **kwargs)
        finally:
            self._thread.converting = False
            if before:
                self.attempt(self.session.converted, module, before)
                self.watch_ddp()

    def watch_ddp(self) -> None:
        """DDP's forward is left alone until there is something to report from it."""
        if not self._watching_ddp and self.session.unhooked.alive():
            self._watching_ddp = True
            check = compiling.uncompiled(self._before_ddp_forward)

            def forward(original: Original, wrapper: DistributedDataParallel, /, *args: Any, **kwargs: Any) -> Any:
                check(wrapper)
                return original(wrapper, *args, **kwargs)

            self.patches.wrap(DistributedDataParallel, "forward", forward)

    def _before_ddp_forward(self, wrapper: DistributedDataParallel) -> None:
        __tracebackhide__ = True
        if wrapper.module.training and torch.is_grad_enabled():
            self.judge(self.session.training_forward, wrapper)

    def _unpickle(self, original: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        self.attempt(self.session.copied, module)
        return original(module, *args, **kwargs)

    @contextlib.contextmanager
    def _noting_memory(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self.attempt(files.note_out_of_memory, error)
            raise

    def _load_weights(self, original: Original, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        saved = _argument(args, kwargs, 0, "state_dict")
        self.judge(self.session.before_weights_load, module, saved, bool(_argument(args, kwargs, 2, "assign")))
        try:
            with self._noting_memory():
                result = original(module, *args, **kwargs)
        except (RuntimeError, TypeError) as error:
            verdict = self.attempt(self.session.weights_refused, module, saved, error)
            if explained := _explanation(verdict):
                raised.announce(explained)
                raise explained from error
            raise
        self.judge(self.session.after_weights_load, module, saved, result)
        return result

    def _load_state(self, original: Original, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        self.judge(self.session.before_state_load, optimizer, _argument(args, kwargs, 0, "state_dict"))
        with self._noting_memory():
            result = original(optimizer, *args, **kwargs)
        self.attempt(self.session.after_state_load, optimizer)
        return result

    def _expose_state(self, original: Original, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        result = original(optimizer, *args, **kwargs)
        self.attempt(self.session.state_exposed, optimizer)
        return result

    def _load_file(self, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with self._noting_memory():
            loaded = original(*args, **kwargs)
        self.attempt(self.session.file_loaded, loaded)
        if _argument(args, kwargs, 1, "map_location") is None:
            self.judge(self.session.report, files.check_loaded(loaded))
        return loaded

    def _save_file(self, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        # Where warnings are errors, one in the middle of the save would leave half a file.
        outer, verdicts = self._thread.after_save, list[Verdict]()
        self._thread.after_save = verdicts
        try:
            with self._noting_memory():
                result = original(*args, **kwargs)
        finally:
            self._thread.after_save = outer
        for verdict in verdicts:
            verdict.deliver()
        return result

    def _pickle_wrapper(self, original: Original, wrapper: nn.Module, /) -> Any:
        if verdict := self.attempt(self.session.report, files.check_pickled(wrapper)):
            if self._thread.after_save is None:
                verdict.deliver()
            else:
                self._thread.after_save.append(verdict)
        return original(wrapper)


def _explanation(verdict: Verdict | None) -> BaseException | None:
    """The error to raise in place of the one that `verdict` explains, if any. A warning never takes its place."""
    if verdict is None:
        return None
    try:
        verdict.warn()
    except Warning as warning:
        print(warning, file=sys.stderr)
    return verdict.error


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)
