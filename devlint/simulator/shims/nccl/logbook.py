"""A rank's entries in its job's log: its calls, its waits and its end.

After each entry the rank hears what all ranks have logged. So the rank whose step completes a hang is there to name it,
before Gloo can abort or lose a connection, and nothing has to poll.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import os
import sys
import threading
import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from devlint.live.findings import Finding
from devlint.live.frames import Place
from devlint.live.hangs import report
from devlint.live.hangs.exits import Exits, lines_of_the_program
from devlint.live.hangs.judge import Judge
from devlint.live.hangs.log import Call, Event, Failure, Group, Leave, Log, Terms, Unordered, Wait
from devlint.live.patching import Patches
from devlint.simulator.hollow import collectives
from devlint.simulator.shims.nccl import calls, terms, transport

_c10d: Any = dist.distributed_c10d


class _Book:
    """From init_process_group() to its end."""

    def __init__(self, path: str, rank: int, on_hang: Callable[[Finding], None]) -> None:
        self.rank, self.pid, self.thread = rank, os.getpid(), threading.get_ident()
        self.groups: WeakKeyDictionary[Any, Group] = WeakKeyDictionary()
        self.works: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # Each with its call's serial.
        self.results: dict[int, int] = {}  # The same for the storages that functional collectives fill.
        self.last_lines: tuple[Place, ...] = ()
        self.log, self._judge, self._on_hang = Log(path), Judge(), on_hang
        self._serials, self._lock = itertools.count(), threading.RLock()

    def write(self, event: Event) -> None:
        with self._lock, contextlib.suppress(OSError, ValueError):
            try:
                self.log.append(event)
            except OSError:  # With an entry missing, the later ones would pair wrongly. Others see a running rank.
                self.log.close()
            for hang in list(filter(None, map(self._judge.hear, self.log.news()))):
                self._on_hang(report.finding_for(hang))

    def call(self, call: Call) -> int:
        error = sys.exc_info()[1]
        if _has_failed() and not isinstance(error, Exception):
            self.write(Failure(self.rank))
        if threading.get_ident() != self.thread or call.terms.kind == "recv_anysource":
            self.write(Unordered(call.group))
            return -1
        handling = f"{type(error).__name__}: {error}".partition("\n")[0] if isinstance(error, Exception) else ""
        serial, self.last_lines = next(self._serials), lines_of_the_program()
        self.write(call._replace(serial=serial, stack=self.last_lines, handling=handling))
        return serial

    def wait(self, serial: int | None) -> None:
        if serial is not None and threading.get_ident() == self.thread and self._judge.is_open(self.rank, serial):
            self.write(Wait(self.rank, serial, lines_of_the_program()))


class _Thread(threading.local):
    in_method = False  # Python has called a group's method, and will be handed the work.
    serial: int | None = None  # Of the call that the method has made.
    waits_at_once = False


_book: _Book | None = None
_thread = _Thread()
_libraries: list[Any] = []  # One that is collected withdraws its kernels.


def _open_book() -> _Book | None:
    return _book if _book is not None and _book.pid == os.getpid() else None


def _has_failed() -> bool:
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def start(patches: Patches, folder: str, on_hang: Callable[[Finding], None]) -> None:
    """Keep a log in `folder` for each job of several ranks. The job goes on if `on_hang` returns."""
    exits = Exits(_end)

    def open_book(store: Any, rank: int, size: int) -> None:
        global _book
        # A launcher's store outlives a job that it restarts, or that starts its groups again.
        attempt = (store.add("devlint/ranks", 1) - 1) // size
        name = uuid.UUID(store.compare_set(f"devlint/log/{attempt}", "", uuid.uuid4().hex).decode()).hex
        with contextlib.suppress(OSError):  # This process has outlived the run.
            _book = _Book(os.path.join(folder, f"{name}.collectives"), rank, on_hang)
            if not _libraries:
                _install(patches, exits)
                exits.watch(patches)

    patches.wrap(_c10d, "_new_process_group_helper", functools.partial(_new_group, open_book))


def _install(patches: Patches, exits: Exits) -> None:
    for name in (*calls.KINDS, "barrier"):
        patches.wrap(dist.ProcessGroup, name, _method)
    for kind in (dist.Work, transport.Transfer):
        patches.wrap(kind, "wait", _wait)
    for name in ("_verify_params_across_processes", "_broadcast_coalesced"):
        patches.wrap(dist, name, _waiting_at_once)
    patches.wrap(torch._C._distributed_c10d.Reducer, "_rebuild_buckets", _waiting_at_once)
    patches.wrap(_c10d, "destroy_process_group", functools.partial(_destroy, exits), also=dist)
    # Every call passes this key, also from C++ and from inside an operator, where no mode sees it.
    library = torch.library.Library("c10d", "IMPL")
    functional = torch.library.Library("_c10d_functional", "IMPL")
    for name in calls.OPERATORS:
        if hasattr(torch.ops.c10d, name):
            library.impl(name, functools.partial(_operator, name), "BackendSelect", with_keyset=True)
    functional.impl("wait_tensor", _wait_tensor, "BackendSelect", with_keyset=True)
    _libraries.extend((library, functional))


def _new_group(open_book: Callable[..., None], create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(_c10d._new_process_group_helper).bind(*args, **kwargs).arguments
    size, backend = given["group_size"], given["backend"]
    if size == 1 or collectives.is_alone() or not ("nccl" in backend or "gloo" in backend or backend == "undefined"):
        return create(*args, **kwargs)
    group = Group(given["group_name"], tuple(given["global_ranks_in_group"] or range(size)), backend == "gloo")
    if not dist.is_initialized():
        open_book(given["store"], given["group_rank"], size)
    book = _open_book()
    if book is None or book.rank not in group.ranks:
        return create(*args, **kwargs)
    # Gloo connects the ranks now. NCCL may put that off.
    book.wait(book.call(Call(book.rank, 0, group, Terms("new_group"), "new_group()", may_return_early=True)))
    made, store = create(*args, **kwargs)
    book.groups[made] = group
    return made, store


def _destroy(exits: Exits, destroy: Callable[..., None], group: Any = None) -> None:
    global _book
    if book := _open_book():
        is_world = group is None or group is dist.group.WORLD
        left = book.groups.get(group) if isinstance(group, dist.ProcessGroup) and not is_world else None
        if _has_failed():
            book.write(Failure(book.rank))
        elif is_world and threading.current_thread() is threading.main_thread() and exits.are_handlers_running():
            exits.report()  # Lightning and Accelerate destroy the group at exit, however the program ended.
        elif is_world or left:
            lines = lines_of_the_program()
            book.write(Leave(book.rank, left, "left the group", lines) if lines else _ended(book))
        if is_world:
            _book = None
            book.log.close()
    destroy(group)


def _end(ended_well: bool, lines: tuple[Place, ...]) -> None:
    if book := _open_book():
        leave = Leave(book.rank, None, "exited", lines) if lines else _ended(book)
        book.write(leave if ended_well else Failure(book.rank))
        book.log.close()


def _ended(book: _Book) -> Leave:
    return Leave(book.rank, None, "ended", book.last_lines)


def enter(group: Any, call: calls.Collective, *, is_nccl: bool, tag: int = 0) -> int | None:
    """Log a call that is about to be made. Call with torch functions disabled."""
    book = _open_book()
    if book is None or group not in book.groups or any(tensor.is_meta for tensor in call.outputs):
        return None
    described = terms.describe(call, book.groups[group], is_nccl, tag)
    serial = book.call(described._replace(words=f"DDP's {described.words}") if _thread.waits_at_once else described)
    _thread.serial = serial if _thread.in_method else None
    return serial


def _method(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    _thread.in_method = True
    try:
        work = method(*args, **kwargs)
        if (book := _open_book()) and work is not None and _thread.serial is not None:
            book.works[work] = _thread.serial
        return work
    finally:
        _thread.in_method, _thread.serial = False, None


def _wait(wait: Callable[..., Any], work: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    has_time_limit = any((*args, *kwargs.values()))
    if (book := _open_book()) and not has_time_limit:
        book.wait(book.works.get(work, _thread.serial))  # The transport waits inside some methods.
    return wait(work, *args, **kwargs)


def _waiting_at_once(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """DDP's C++ code, which waits unseen."""
    __tracebackhide__ = True
    _thread.waits_at_once = True
    try:
        return function(*args, **kwargs)
    finally:
        _thread.waits_at_once = False


def _operator(name: str, keys: Any, *args: Any) -> Any:
    __tracebackhide__ = True
    operator = getattr(torch.ops.c10d, name).default
    given = dict(zip((each.name for each in operator._schema.arguments), args, strict=False))
    group = dist.ProcessGroup.unbox(given["process_group"])
    with torch._C.DisableTorchFunction():
        call = calls.read_operator(name, group, given)
        serial = enter(group, call, is_nccl=False, tag=given.get("tag", 0))
        result = operator.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args)
        book = _open_book()
        if book is None or serial is None or _thread.in_method:
            return result
        work: Any = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
        book.works[work] = serial
        if _thread.waits_at_once:
            work.wait()
            return result
        book.results.update(dict.fromkeys(map(_address, call.outputs), serial))
    if call.kind == "all_reduce" and torch._C._current_graph_task_id() >= 0:
        # DDP waits for its buckets at the end of the backward pass, in a callback that comes after this one.
        torch.autograd.Variable._execution_engine.queue_callback(work.wait)
    return result


def _wait_tensor(keys: Any, tensor: torch.Tensor) -> Any:
    __tracebackhide__ = True
    with torch._C.DisableTorchFunction():
        if book := _open_book():
            book.wait(book.results.pop(_address(tensor), None))
        below = keys.remove(torch._C.DispatchKey.BackendSelect)
        return torch.ops._c10d_functional.wait_tensor.default.redispatch(below, tensor)


def _address(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else 0
