"""Skip the job's shell commands, whose writes cannot be redirected, unless they are Python or only read."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import shlex
from collections.abc import Callable
from typing import Any

from devlint.launch.ledger import Ledger
from devlint.live import frames
from devlint.live.patching import Patches

_HARMLESS = re.compile(
    r"""python[\d.]*t?w?|torchrun|accelerate|deepspeed  # They are part of the run.
    |cat|cd|clear|cut|date|df|du|echo|exit|export|false|free|grep|head|hostname|id|ls|lscpu|nproc|nvcc|nvidia-smi|printf
    |ps|pwd|sleep|stty|tail|tr|true|uname|wc|which|whoami""",
    re.VERBOSE,
)
_GIT_READS = frozenset(["describe", "diff", "diff-index", "log", "ls-files", "rev-list", "rev-parse", "show", "status"])
_SHELL = re.compile(r"(ba|da|z)?sh")
_DISCARDING = re.compile(r"[\d&]?>+\s*(/dev/null|&\d)")
_NOTHING = "exit 0"
_SHELL_POSITION = 7  # Among Popen's arguments after the command.


def install(patches: Patches, ledger: Ledger) -> None:
    patches.on_import("subprocess", lambda it: patches.wrap(it.Popen, "__init__", functools.partial(_open, ledger)))
    patches.wrap(os, "system", functools.partial(_system, ledger))


def _system(ledger: Ledger, original: Callable[[Any], int], /, command: Any) -> int:
    __tracebackhide__ = True
    return 0 if _skips(ledger, command) else original(command)


def _open(
    ledger: Ledger, original: Callable[..., None], process: object, /, args: Any, *more: Any, **options: Any
) -> None:
    __tracebackhide__ = True
    if len(more) <= _SHELL_POSITION and isinstance(args, list | tuple | str | bytes | os.PathLike):
        words = list(args) if isinstance(args, list | tuple) else [args]
        if _skips(ledger, words[0] if options.get("shell") and words else words):
            options.pop("executable", None)
            return original(process, _NOTHING, *more, **{**options, "shell": True})
    return original(process, args, *more, **options)


def _skips(ledger: Ledger, command: Any) -> bool:
    """A library's commands go ahead: they build its extensions and ask about the machine."""
    if not frames.called_by_user():
        return False
    try:
        calls = calls_in(command)
    except TypeError:  # The original has the words for that.
        return False
    others = [words for words in calls if not only_reads(words)]
    if not others:
        return False
    if make_folders(calls):
        return True
    # Not its arguments, which may hold secrets.
    ledger.note("skipped", f"`{os.path.basename(others[0][0])}` at {frames.user_place()}")
    return True


def make_folders(calls: list[list[str]]) -> bool:
    """Do the work of a plain `mkdir`, which later lines count on. Says whether that is what this was."""
    if len(calls) != 1 or calls[0][0] != "mkdir" or re.search(r"[$`{*]", "".join(calls[0])):
        return False
    for name in (word for word in calls[0][1:] if not word.startswith("-")):
        with contextlib.suppress(OSError):
            os.makedirs(os.path.expanduser(name), exist_ok=True)
    return True


def calls_in(command: Any) -> list[list[str]]:
    """The programs that a shell line or a list of words would start. What cannot be read is a call of `sh`."""
    if isinstance(command, list):
        words = [os.fsdecode(word) for word in command]
        is_line = len(words) == 3 and _SHELL.fullmatch(os.path.basename(words[0])) and words[1] == "-c"
        return calls_in(words[2]) if is_line else [words] * bool(words)
    line = _DISCARDING.sub(" ", os.fsdecode(command)).replace("\\\n", " ").strip()
    lexer = shlex.shlex(line.replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        return [["sh"]]
    if re.search(r"`|[$<]\(", line) or any(">" in word and not word.strip("<>&|();") for word in words):
        return [["sh"]]
    groups = itertools.groupby(words, lambda word: bool(word) and not word.strip("&|();"))
    calls = (list(itertools.dropwhile(re.compile(r"\w+=").match, call)) for is_mark, call in groups if not is_mark)
    return [call for call in calls if call]


def only_reads(words: list[str]) -> bool:
    name = os.path.basename(words[0]).removesuffix(".exe")
    if name != "git":
        return _HARMLESS.fullmatch(name) is not None
    rest = words[3:] if words[1:2] == ["-C"] else words[1:]
    return bool(rest) and rest[0] in _GIT_READS and not any(word.startswith("--output") for word in rest)
