"""Has the user's files rewritten, by whichever way Python comes to compile them. Nothing rewritten is cached."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from devlint.launch import program
from devlint.live import frames
from devlint.live.patching import Patches
from devlint.rehearse.shortening.rewriting import compiled, rewritten


def install(patches: Patches) -> None:
    patches.wrap(SourceFileLoader, "get_code", _get_code)
    # These two compile a script themselves: the job's own, and the one that a spawned process imports again.
    patches.set(program, "compile", _compile)
    patches.set(runpy, "compile", _compile)
    patches.set(program, "rewritten", rewritten)
    if "__file__" not in vars(sys.modules["__main__"]) and os.path.isfile(sys.argv[0]) and _is_own(sys.argv[0]):
        sys.addaudithook(_run_instead)


def _is_own(path: str) -> bool:
    return path.endswith(".py") and frames.author(os.path.abspath(path)) == "user"


def _get_code(original: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
    __tracebackhide__ = True
    code = compiled(loader.get_data(loader.path), loader.path) if _is_own(loader.path) else None
    return code or original(loader, name)


def _compile(source: bytes, path: str, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    code = compiled(source, path) if _is_own(path) else None
    return code or compile(source, path, "exec", dont_inherit=True)


def _run_instead(event: str, arguments: tuple[Any, ...]) -> None:
    """A rank is started as `python train.py`, which is compiled in C. This event is the one way in before that."""
    if event == "cpython.run_file":
        path, main = arguments[0], vars(sys.modules["__main__"])
        loader = SourceFileLoader("__main__", path)
        if code := compiled(loader.get_data(path), path):
            main.update(__file__=path, __cached__=None, __loader__=loader)
            exec(code, main)
            raise SystemExit


vars(_run_instead)["__cantrace__"] = True  # Otherwise no debugger or profiler would see the program.
