"""Libraries that open a path in compiled code. Each is handed the path's place in the view.

NumPy and distributed checkpoints need no row: they open their files through Python.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from devlint.live.imports import when_imported
from devlint.live.writes import real
from devlint.live.writes.calls import StandIn, for_opening
from devlint.live.writes.overlay import Overlay

Access = Literal["read", "replace", "update"]


class Opener(NamedTuple):
    name: str  # Within its module.
    position: int  # Of the path, counting `self`.
    keyword: str
    access: Access | Callable[[tuple[Any, ...], dict[str, Any]], Access]
    beside: tuple[str, ...] = ()  # The endings that it adds to the path, for the other files of a database.


def _if_shared(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Access:
    return "update" if (args[1] if len(args) > 1 else kwargs.get("shared")) else "read"


def _by_mode(position: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Access:
    mode = args[position] if len(args) > position else kwargs.get("mode", "r")
    return "read" if mode in ("r", "rb") else "replace" if mode in ("w", "wb") else "update"


def _by_flag(args: tuple[Any, ...], _: dict[str, Any]) -> Access:
    return "read" if len(args) < 2 or str(args[1]).startswith("r") else "update"


_SQLITE = Opener("connect", 0, "database", "update", ("-wal", "-journal"))
_OPENERS = {
    "torch": (
        Opener("_C.PyTorchFileWriter.__init__", 1, "file_name", "replace"),  # torch.save, export and package.
        Opener("_C.PyTorchFileReader.__init__", 1, "", "read"),
        Opener("_C.ScriptModule.save", 1, "filename", "replace"),
        Opener("_C.ScriptModule._save_for_mobile", 1, "filename", "replace"),
        Opener("_C.ScriptFunction.save", 1, "filename", "replace"),
        Opener("_C._save_jit_module", 1, "", "replace"),
        Opener("_C._load_jit_module_from_file", 0, "", "read"),
        Opener("_C._load_for_lite_interpreter", 0, "", "read"),
        Opener("_C.import_ir_module", 1, "", "read"),
        Opener("_C._autograd._ProfilerResult.save", 1, "", "replace"),
        Opener("_C._distributed_c10d.FileStore.__init__", 1, "file_name", "update"),  # init_method="file://...".
        Opener("UntypedStorage.from_file", 0, "filename", _if_shared),
        Opener("from_file", 0, "filename", _if_shared),
    ),
    "safetensors": (Opener("serialize_file", 1, "filename", "replace"), Opener("safe_open", 0, "filename", "read")),
    "sqlite3": (_SQLITE, _SQLITE._replace(name="dbapi2.connect")),
    "_gdbm": (Opener("open", 0, "", _by_flag),),  # This and the next are behind `shelve`.
    "_dbm": (Opener("open", 0, "", _by_flag, (".db", ".dir", ".pag")),),
    "subprocess": (Opener("Popen.__init__", 10, "cwd", "read"),),
    "tokenizers": (Opener("Tokenizer.save", 1, "path", "replace"), Opener("Tokenizer.from_file", 0, "path", "read")),
    "h5py": (Opener("File.__init__", 1, "name", functools.partial(_by_mode, 2)),),
    "pyarrow": tuple(Opener(name, 0, "path", functools.partial(_by_mode, 1)) for name in ("OSFile", "memory_map")),
    "cv2": (Opener("imwrite", 0, "filename", "replace"), Opener("imread", 0, "filename", "read")),
    "pyarrow.parquet": (
        Opener("ParquetWriter.__init__", 1, "where", "replace"),
        Opener("ParquetFile.__init__", 1, "source", "read"),
        Opener("read_table", 0, "source", "read"),
    ),
}


def install(overlay: Overlay) -> None:
    for module in _OPENERS:
        when_imported(module, functools.partial(_wrap_all, overlay, module))


def _wrap_all(overlay: Overlay, module_name: str, module: ModuleType) -> None:
    for opener in _OPENERS[module_name]:
        *path, name = opener.name.split(".")
        owner = functools.reduce(lambda outer, part: getattr(outer, part, None), path, module)  # type: ignore[arg-type,return-value]
        if original := getattr(owner, name, None):  # Not every release has every one.
            wrapper = _redirected(overlay, opener, original)
            is_method = isinstance(owner, type) and opener.position > 0
            setattr(owner, name, wrapper if is_method else StandIn(original, wrapper, f"{module_name}:{opener.name}"))


def _redirected(overlay: Overlay, opener: Opener, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        at = opener.position
        access = opener.access(args, kwargs) if callable(opener.access) else opener.access
        if len(args) > at:
            args = (*args[:at], _place(overlay, args[at], access, opener.beside), *args[at + 1 :])
        elif opener.keyword in kwargs:
            kwargs[opener.keyword] = _place(overlay, kwargs[opener.keyword], access, opener.beside)
        return original(*args, **kwargs)

    return wrapper


def _place(overlay: Overlay, given: Any, access: Access, beside: tuple[str, ...]) -> Any:
    """`given` itself if it is an open file, or if the path needs no change."""
    if not isinstance(given, str | bytes | os.PathLike) or (text := os.fsdecode(given)) in ("", ":memory:"):
        return given
    if text.startswith("file:"):
        uri = urlsplit(text)
        path = unquote(uri.path)
        place = _place(overlay, path, "read" if "mode=ro" in uri.query.split("&") else access, beside)
        return given if place == path else f"file:{quote(place)}{'?' if uri.query else ''}{uri.query}"
    if access == "read":
        return for_opening(overlay, text) or given
    with overlay.journal.exclusively():
        path, diverted = overlay.resolve(text)
        if access == "replace":
            place = overlay.to_write(path, keep=False)
        elif overlay.is_original(path) and not real.access(path, os.W_OK):
            place = path  # SQLite, for one, then opens it for reading.
        else:
            place = overlay.to_update_together([path, *(path + ending for ending in beside)])
    return place if diverted or place != path else given
