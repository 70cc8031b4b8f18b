"""Keep child processes in the run, whatever environment they are given, and name the Python ones that leave it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from devlint.live import inherit
from devlint.live.patching import Patches
from devlint.live.writes import real
from devlint.text import harmless

LEFT_OUT_VARIABLE = "DEVLINT_LEFT_OUT"  # live/_startup/sitecustomize.py spells this out too.

_PYTHON = re.compile(r"python[\d.]*t?w?(\.exe)?|torchrun")
_ISOLATING_FLAG = re.compile(r"-[bBdOPqsuv]*[EIS]")
SHELL = re.compile(r"(ba|da|z)?sh")
_RUN_SCRIPT = "import sys, devlint.launch.program as it; '' in sys.path and sys.path.remove(''); it.run(sys.argv[1:])"

_at_start = {name: os.environ.get(name, "") for name in (inherit.VARIABLE, LEFT_OUT_VARIABLE)}


def install(patches: Patches) -> None:
    """Each wrapper is told the positions of the command and of the environment among the arguments."""

    def wrap(owner: object, name: str, command: int, environment: int | None = None) -> None:
        home = sys.modules[os.name] if owner is os else None  # Where pickle looks, for `pool.map(os.system, ...)`.
        patches.wrap(owner, name, functools.partial(_start, command, environment), also=home)

    _restart_if_the_script_was_rewritten()
    patches.on_import("subprocess", lambda module: wrap(module.Popen, "__init__", 1, 11))
    patches.on_import("multiprocessing.util", lambda module: wrap(module, "spawnv_passfds", 1))
    wrap(os, "system", 0)
    wrap(os, "execv", 1)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        wrap(os, name, 1, 2)


def _restart_if_the_script_was_rewritten() -> None:
    """The interpreter opens its script in compiled code, and so would run the original."""
    script = sys.argv[0]
    if os.name != "posix" or script.startswith("-") or not os.path.isfile(script):
        return
    with contextlib.suppress(OSError):  # The script has been renamed, and is only in the scratch folder.
        if os.path.samestat(real.stat(script), os.stat(script)):
            return
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1 : -len(sys.argv)], "-c", _RUN_SCRIPT, *sys.argv])


def _start(command: int, environment: int | None, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    with contextlib.suppress(TypeError, ValueError, OSError):  # A bad command is the original's to refuse.
        _name_if_it_leaves(args[command] if len(args) > command else kwargs.get("args", ()))
    if environment is not None and len(args) > environment and isinstance(args[environment], Mapping):
        args = (*args[:environment], _completed(args[environment]), *args[environment + 1 :])
    elif isinstance(kwargs.get("env"), Mapping):
        kwargs["env"] = _completed(kwargs["env"])
    else:
        os.environ.update(_lacking(os.environ))  # The program may have assigned to PYTHONPATH.
    return original(*args, **kwargs)


def _completed(environment: Mapping[Any, Any]) -> dict[str, str]:
    decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    return {**decoded, **_lacking(decoded)}


def _lacking(environment: Mapping[str, str]) -> dict[str, str]:
    lacking = inherit.additions(environment, os.environ.get(inherit.VARIABLE, _at_start[inherit.VARIABLE]))
    return lacking if LEFT_OUT_VARIABLE in environment else {**lacking, LEFT_OUT_VARIABLE: _at_start[LEFT_OUT_VARIABLE]}


def _words(command: Any) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike):
        return shlex.split(os.fsdecode(command), posix=os.name == "posix")
    words = [os.fsdecode(word) for word in command] if isinstance(command, list | tuple) else []
    is_shell = len(words) > 2 and SHELL.fullmatch(os.path.basename(words[0])) and words[1].endswith("c")
    return _words(words[2]) if is_shell else words


def pythons_that_leave(command: Any) -> Iterator[tuple[str, str, str]]:
    """Each one's name, its script, and why it would leave the run. Not its arguments, which may hold secrets."""
    with contextlib.suppress(ValueError):  # The shell may read what shlex cannot.
        words = _words(command)
        for at, word in enumerate(words):
            if _PYTHON.fullmatch(os.path.basename(word)) and (cause := _why_it_leaves(words[:at], words[at + 1 :])):
                yield os.path.basename(word), next((it for it in words[at + 1 :] if it.endswith(".py")), ""), cause


def _name_if_it_leaves(command: Any) -> None:
    for name, script, cause in pythons_that_leave(command):
        with open(os.open(_at_start[LEFT_OUT_VARIABLE], os.O_WRONLY | os.O_APPEND), "w", encoding="utf-8") as file:
            file.write(harmless(f"{name} {script}".strip() + f" ({cause})") + "\n")


def _why_it_leaves(before: list[str], after: list[str]) -> str | None:
    if any(word.startswith("PYTHONPATH=") and not re.search(r"\$\{?PYTHONPATH", word) for word in before):
        return "its PYTHONPATH was replaced"
    if "env" in map(os.path.basename, before) and not {"-i", "-", "--ignore-environment"}.isdisjoint(before):
        return "its environment was emptied"
    for word, previous in zip(after, ["", *after], strict=False):
        if _ISOLATING_FLAG.match(word):
            return f"started with {word}"
        if word in ("-c", "-m") or not (word.startswith("-") or previous in ("-X", "-W")):
            break
    return None
