"""Run a script or a module as `python` would: the same `__main__`, `sys.argv`, `sys.path` and tracebacks."""

from __future__ import annotations

import ast
import atexit
import builtins
import contextlib
import io
import os
import pkgutil
import runpy
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any


def run(arguments: Sequence[str]) -> None:
    """`arguments` are what would follow `python`. Whatever the program raises comes out."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    sys.modules["__mp_main__"] = main  # multiprocessing, which is imported already, made this alias of the old one.
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        vars(main)["__annotations__"] = {}
    sys.orig_argv[1:] = arguments
    # What the interpreter itself calls for -m. Unlike `runpy.run_module` it leaves `__main__` in place afterwards.
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if arguments[0] == "-m":
        sys.argv[:] = ["-m", *arguments[2:]]
        _put_on_path(os.getcwd())
        run_as_main(arguments[1])
        return
    sys.argv[:] = arguments
    path = os.path.join(os.getcwd(), arguments[0])
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file that has a __main__.py.
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
        return
    _put_on_path(os.path.dirname(os.path.realpath(path)))
    loader = (SourcelessFileLoader if path.endswith(".pyc") else SourceFileLoader)("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    if isinstance(loader, SourcelessFileLoader):
        code: Any = loader.get_code("__main__")
    else:
        with io.open_code(path) as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(main))


def rewritten(tree: ast.Module, path: str) -> ast.Module | None:
    """A notebook's cell as it is to run, or None for as it stands. A rehearsal puts its own function here."""
    return None


def _put_on_path(folder: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)


def show(error: BaseException) -> int:
    """Print what Python prints for an exception that ends a program. Returns the exit status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals.get("__package__") in (__package__, "devlint.notebook"):
        traceback = traceback.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error.with_traceback(traceback), traceback
    try:
        sys.excepthook(type(error), error, traceback)
    except SystemExit as exit:
        return show(exit)
    except Exception as failure:  # Its context is the program's error, so both are shown.
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(failure), failure, failure.__traceback__)
    return 1


def wind_down() -> None:
    """Wait for threads and call exit handlers, as Python is about to, so that what they do is counted too."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    finally:
        atexit._run_exitfuncs()


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # The program may have closed or replaced it.
            stream.flush()


def say(text: str) -> None:
    """To the real stderr, whatever `sys.stderr` has become, and in one write, so that ranks do not interleave."""
    flush_streams()
    data = f"{text}\n".encode(errors="backslashreplace")
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(2, data) :]
