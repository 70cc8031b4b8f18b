"""Python's file functions, sent through the overlay. pathlib, shutil and most libraries are built on these."""

from __future__ import annotations

import abc
import builtins
import functools
import io
import os
import pkgutil
import stat
import sys
from collections.abc import Callable
from importlib import _bootstrap_external
from os import open as _os_open  # It is swapped like any other reference, and out of reach of a test's `mock.patch`.
from types import FunctionType, SimpleNamespace
from typing import Any

from devlint.live.writes import real
from devlint.live.writes.listing import Entry, Listing
from devlint.live.writes.overlay import Overlay, path_of

Function = Callable[..., Any]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
# The names of the parameters that are paths, which come first, where they are not just `path`.
_PATHS = dict.fromkeys(["rename", "replace", "link", "symlink"], ("src", "dst"))
_ON_THE_LINK_ITSELF = ("lstat", "readlink", "lchmod", "lchown", "lchflags")

read_listeners: list[
    Callable[[str, str], None]
] = []  # Told of each covered file that is opened to read, and its place.


class StandIn:
    """Takes a built-in function's place. Like one, and unlike a Python function, it is no method inside a class."""

    def __init__(self, original: Function, function: Function, public_name: str) -> None:
        functools.update_wrapper(self, original, updated=())
        self._function, self._public_name = function, public_name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except OSError as error:
            error.__traceback__ = None  # It comes from the program's line, as it would without devlint.
            raise

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        return pkgutil.resolve_name, (self._public_name,)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, vars(self)["__wrapped__"])  # For where the original is a class.


def install(overlay: Overlay) -> None:
    """For the rest of the process's life."""
    swaps: dict[int, Any] = {}
    for handler, names in _HANDLERS.items():
        for name in names.split():
            if original := getattr(os, name, None):
                function = functools.partial(_call, handler, overlay, original, _PATHS.get(name, ("path",)))
                swaps[id(original)] = StandIn(original, function, f"os:{name}")
                for capable in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                    capable.update([swaps[id(original)]] if original in capable else [])
    os.supports_effective_ids.update([swaps[id(each)] for each in os.supports_effective_ids if id(each) in swaps])
    swaps[id(builtins.open)] = StandIn(builtins.open, functools.partial(_open_file, builtins.open), "io:open")
    swaps[id(io.FileIO)] = _FileIO
    swaps[id(os.getcwd)] = StandIn(os.getcwd, lambda: overlay.as_seen(real.getcwd()), "os:getcwd")
    swap_everywhere(swaps)
    # The import system goes round `os`, to the built-in module behind it.
    system = {name: swaps.get(id(value), value) for name, value in vars(sys.modules[os.name]).items()}
    vars(_bootstrap_external)["_os"] = SimpleNamespace(**system)


def swap_everywhere(swaps: dict[int, Any]) -> None:
    """Modules that are loaded already have taken their own references, and so have some of their classes."""
    owners = [module for name, module in list(sys.modules.items()) if name not in (os.name, real.__name__)]
    for name in ("pathlib", "glob", "tempfile"):
        owners += [each for each in vars(sys.modules.get(name, sys)).values() if _is_defined_in(each, name)]
    for owner in owners:
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if swap := swaps.get(id(value.__func__ if type(value) is staticmethod else value)):
                setattr(owner, name, swap)
            elif isinstance(owner, type) and type(value) is FunctionType and value.__defaults__:
                value.__defaults__ = tuple(swaps.get(id(each), each) for each in value.__defaults__)


def _is_defined_in(value: object, module: str) -> bool:
    return isinstance(value, type) and value.__module__ == module


def _opener(path: Any, flags: int) -> int:
    return _os_open(path, flags, 0o666)


def _open_file(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Through an opener, so that the file keeps the name that the program gave. One of its own calls `os.open` too."""
    if len(args) < 8 and kwargs.get("opener") is None:
        kwargs["opener"] = _opener
    return original(*args, **kwargs)


class _LikeFileIO(abc.ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, real.FileIO) if cls is _FileIO else super().__instancecheck__(instance)


class _FileIO(real.FileIO, metaclass=_LikeFileIO):
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)


def for_reading(overlay: Overlay, given: str, folder: int | None = None, follow: bool = True) -> str | None:
    """Where the file is, if that is not where `given` says."""
    overlay.journal.catch_up()
    if not overlay.journal.covered:
        return None
    path, diverted = overlay.resolve(given, folder, follow)
    return overlay.locate(path) if diverted else None


def for_opening(overlay: Overlay, given: str, folder: int | None = None, follow: bool = True) -> str | None:
    """The same, when its contents are about to be read."""
    if place := for_reading(overlay, given, folder, follow):
        for listener in read_listeners:
            listener(overlay.as_seen(place), place)
    return place


class _Call:
    """One call of a function of `os`."""

    def __init__(self, original: Function, given: list[Any], rest: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.original, self.given, self.rest, self.options = original, given, rest, options
        self.text = os.fsdecode(given[-1])
        self.folder: int | None = options.get("dir_fd", options.get("dst_dir_fd"))
        self.follows: bool = options.get("follow_symlinks", original.__name__ not in _ON_THE_LINK_ITSELF)

    def at(self, place: str | None) -> Any:
        """Make the call, with `place` for its last path if there is one."""
        is_bytes = isinstance(os.fspath(self.given[-1]), bytes)
        path = self.given[-1] if place is None else os.fsencode(place) if is_bytes else place
        return self.original(*self.given[:-1], path, *self.rest, **self.options)

    def path(self, overlay: Overlay, follow: bool = False) -> str:
        return overlay.resolve(self.text if follow else self.text.rstrip(os.sep) or os.sep, self.folder, follow)[0]

    def source(self, overlay: Overlay, follow: bool = False) -> str:
        return overlay.resolve(os.fsdecode(self.given[0]).rstrip(os.sep), self.options.get("src_dir_fd"), follow)[0]


def _call(
    handler: Function, overlay: Overlay, original: Function, names: tuple[str, ...], /, *args: Any, **kwargs: Any
) -> Any:
    options = dict(kwargs)
    given = [*args[: len(names)], *(options.pop(name, None) for name in names[len(args) :])]
    if handler is _list and not options and len(args) < 2:
        if isinstance(given[0], int):
            return _list_descriptor(overlay, original, given[0])
        given = [os.curdir] if given[0] is None else given
    if handler is _alter and isinstance(given[0], int):
        return _alter_descriptor(overlay, original, given[0], *args[1:], **options)
    if not all(isinstance(path, str | bytes | os.PathLike) and os.fspath(path) for path in given):
        return original(*args, **kwargs)  # A descriptor, or a mistake that the original has the words for.
    try:
        return handler(overlay, _Call(original, given, args[len(names) :], options))
    except OSError as error:
        if error.filename is not None:
            error.filename = os.fspath(given[0])
            if len(given) > 1:
                error.filename2 = os.fspath(given[1])
        raise


def _read(overlay: Overlay, call: _Call) -> Any:
    return call.at(for_reading(overlay, call.text, call.folder, call.follows))


def _open(overlay: Overlay, call: _Call) -> Any:
    flags = call.rest[0] if call.rest else call.options.get("flags", 0)
    is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    call.follows = not is_exclusive and not flags & getattr(os, "O_NOFOLLOW", 0)
    if not flags & (_WRITING | os.O_CREAT):
        return call.at(for_opening(overlay, call.text, call.folder, call.follows))
    with overlay.journal.exclusively():
        path, diverted = overlay.resolve(call.text, call.folder, call.follows)
        if call.text.endswith(os.sep):  # No file has such a name, and the system says why.
            place = os.path.join(overlay.locate(path), "")
        elif flags & _WRITING and not is_exclusive:
            place = overlay.to_write(path, keep=not flags & os.O_TRUNC)
        else:
            place = overlay.to_create(path)
        if not real.mode(place):
            return call.at(place)
    return call.at(place if diverted or place != path else None)  # Without the journal, since a pipe may block.


def _truncate(overlay: Overlay, call: _Call) -> Any:
    with overlay.journal.exclusively():
        return call.at(overlay.to_write(call.path(overlay, follow=True), keep=True))


def _alter(overlay: Overlay, call: _Call) -> Any:
    with overlay.journal.exclusively():
        place = overlay.to_alter(call.path(overlay, call.follows))
        return place and call.at(place)


def _alter_descriptor(overlay: Overlay, original: Function, descriptor: int, /, *args: Any, **kwargs: Any) -> Any:
    """One that was opened for reading leads to the original."""
    try:
        path = path_of(descriptor)
    except OSError:  # It is not open, and the original has the words for that.
        return original(descriptor, *args, **kwargs)
    with overlay.journal.exclusively():
        place = overlay.to_alter(path)
    if place == path:
        return original(descriptor, *args, **kwargs)
    if place and stat.S_ISREG(real.mode(place)):
        with real.FileIO(place) as file:
            return original(file.fileno(), *args, **kwargs)
    return None


def _create(overlay: Overlay, call: _Call) -> Any:
    with overlay.journal.exclusively():
        return call.at(overlay.to_create(call.path(overlay)))


def _make_folder(overlay: Overlay, call: _Call) -> Any:
    with overlay.journal.exclusively():
        place = overlay.to_make_folder(call.path(overlay))
        return place and call.at(place)


def _delete(overlay: Overlay, call: _Call) -> None:
    with overlay.journal.exclusively():
        overlay.delete(call.path(overlay), is_folder=call.original is real.rmdir)


def _rename(overlay: Overlay, call: _Call) -> None:
    with overlay.journal.exclusively():
        overlay.rename(call.source(overlay), call.path(overlay))


def _link(overlay: Overlay, call: _Call) -> None:
    with overlay.journal.exclusively():
        source, target = call.source(overlay, call.follows), call.path(overlay)
        if overlay.is_original(source) or overlay.is_diverted(source) or overlay.is_diverted(target):
            overlay.link(source, target)
        else:
            call.original(source, overlay.to_create(target))


def _list(overlay: Overlay, call: _Call) -> Any:
    overlay.journal.catch_up()
    return _listing(overlay, call.original, os.fspath(call.given[0]), *overlay.resolve(call.text))


def _list_descriptor(overlay: Overlay, original: Function, descriptor: int) -> Any:
    overlay.journal.catch_up()
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        return original(descriptor)
    return _listing(overlay, original, descriptor, *overlay.resolve(os.curdir, descriptor))


def _listing(overlay: Overlay, original: Function, given: Any, folder: str, diverted: bool) -> Any:
    def entry(name: Any) -> Entry:
        path = name if isinstance(given, int) else os.path.join(given, name)
        return Entry(name, path, os.path.join(folder, os.fsdecode(name)))

    if diverted or overlay.changed_names(folder):
        names = [os.fsencode(name) if isinstance(given, bytes) else name for name in overlay.names(folder)]
        return names if original is real.listdir else Listing(map(entry, names))
    if original is real.listdir or not overlay.journal.covered:
        return original(given)
    with original(given) as entries:  # A link may lead to a covered path.
        return Listing([entry(each.name) if each.is_symlink() else each for each in entries])


_HANDLERS: dict[Function, str] = {
    _read: "stat lstat access readlink chdir statvfs getxattr listxattr",
    _open: "open",
    _truncate: "truncate",
    _alter: "chmod fchmod lchmod chown fchown lchown chflags lchflags utime setxattr removexattr",
    _create: "symlink mkfifo mknod",
    _make_folder: "mkdir",
    _delete: "remove unlink rmdir",
    _rename: "rename replace",
    _link: "link",
    _list: "listdir scandir",
}
