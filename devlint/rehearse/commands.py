"""Skip the job's shell commands, whose writes cannot be redirected, unless they are Python or only read."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any

from devlint.launch import children, program
from devlint.launch.ledger import Ledger
from devlint.live import frames
from devlint.live.patching import Patches

_HARMLESS = re.compile(
    r"""python(3(\.\d\d)?)?t?w?|torchrun|accelerate|deepspeed  # They are part of the run.
    |cat|cd|clear|cut|date|df|du|echo|exit|export|false|free|grep|head|hostname|id|ls|lscpu|nproc|printf|ps
    |pwd|sleep|stty|tail|tr|true|uname|wc|which|whoami""",
    re.VERBOSE,
)
_GIT_READS = frozenset(["describe", "diff", "diff-index", "log", "ls-files", "rev-list", "rev-parse", "show", "status"])
# These also write files or set up the GPUs, so each of their options must be one that asks.
_QUESTIONS = {
    "nvcc": re.compile(r"-V|--version"),
    "nvidia-smi": re.compile(r"-[Ldilmqux]|--(query|format|id|display|list|loop|unit|version|xml).*|[^-].*"),
}
# These start work or change files on other machines, and are skipped even for a library, such as submitit.
_REMOTE = frozenset(["sbatch", "srun", "scancel", "qsub", "bsub", "ssh", "pdsh", "scp", "rsync"])
_STARTERS = ("subprocess", "os", "asyncio")
_POOLS = ("threading", "concurrent.futures", "multiprocessing", "joblib.parallel")
_DISCARDING = re.compile(r"[\d&]?>+\s*(/dev/null|&\d)")
_NOTHING = "exit 0"
_SHELL_POSITION = 7  # Among Popen's arguments after the command.


def install(patches: Patches, ledger: Ledger) -> None:
    patches.on_import("subprocess", lambda it: patches.wrap(it.Popen, "__init__", functools.partial(_open, ledger)))
    patches.wrap(os, "system", functools.partial(_system, ledger))
    for name in ("execv", "execve"):  # The other forms of `exec` and `spawn` come here.
        patches.wrap(os, name, functools.partial(_replace, ledger))
    os.environ["GIT_OPTIONAL_LOCKS"] = "0"  # `git status` would rewrite the index.


def _replace(ledger: Ledger, original: Callable[..., Any], /, path: Any, argv: Any, *more: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    if _skips(ledger, [path, *argv[1:]]):
        program.flush_streams()
        os._exit(0)
    return original(path, argv, *more, **options)


def _system(ledger: Ledger, original: Callable[[Any], int], /, command: Any) -> int:
    __tracebackhide__ = True
    return 0 if _skips(ledger, command) else original(command)


def _open(
    ledger: Ledger, original: Callable[..., None], process: object, /, args: Any, *more: Any, **options: Any
) -> None:
    __tracebackhide__ = True
    if len(more) <= _SHELL_POSITION and isinstance(args, list | tuple | str | bytes | os.PathLike):
        words = list(args) if isinstance(args, list | tuple) else [args]
        if _skips(ledger, words[0] if options.get("shell") and words else words, options.get("cwd")):
            options.pop("executable", None)
            return original(process, _NOTHING, *more, **{**options, "shell": True})
    return original(process, args, *more, **options)


def _skips(ledger: Ledger, command: Any, folder: Any = None) -> bool:
    """A library's commands go ahead: they build its extensions and ask about the machine."""
    try:
        calls = calls_in(command)
    except TypeError:  # The original has the words for that.
        return False
    if not _is_the_users():
        held = [words for words in calls if os.path.basename(words[0]) in _REMOTE]
    elif not (held := [words for words in calls if not only_reads(words)]):
        held = [[name] for name, _, _ in children.pythons_that_leave(command)]  # They would write in place.
    elif make_folders(calls, os.fsdecode(folder or "")):
        return True
    if held:
        name = next((words[0] for words in held if words[0] != "mkdir"), "mkdir")
        place = frames.user_place()
        # Not its arguments, which may hold secrets.
        ledger.note("skipped", f"`{os.path.basename(name)}`" + (f" at {place}" if place else ""))
    return bool(held)


def _is_the_users() -> bool:
    """A pool that is handed `os.system` or `subprocess.run` calls it with no line of the user's in between."""
    for stop in frames.stack():
        module = f"{stop.frame.f_globals.get('__name__')}."
        if stop.author == "user" or module.startswith(tuple(f"{name}." for name in _POOLS)):
            return True
        if module.partition(".")[0] not in _STARTERS:
            return False
    return True


def make_folders(calls: list[list[str]], folder: str = "") -> bool:
    """Do the work of each plain `mkdir`, which later lines count on. Says whether there was nothing else."""
    here = itertools.takewhile(lambda words: words[0] != "cd", calls)
    plain = [words for words in here if words[0] == "mkdir" and not re.search(r"[$`{*]", "".join(words))]
    for before, name in (pair for words in plain for pair in itertools.pairwise(words)):
        if not name.startswith("-") and before not in ("-m", "-pm", "--mode"):
            with contextlib.suppress(OSError):
                os.makedirs(os.path.join(folder, os.path.expanduser(name)), exist_ok=True)
    return bool(calls) and plain == calls


def calls_in(command: Any) -> list[list[str]]:
    """The programs that a shell line or a list of words would start. What cannot be read is a call of `sh`."""
    if isinstance(command, list):
        words = [os.fsdecode(word) for word in command]
        is_line = len(words) == 3 and children.SHELL.fullmatch(os.path.basename(words[0])) and words[1] == "-c"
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
    if name in _QUESTIONS:
        return all(map(_QUESTIONS[name].fullmatch, words[1:]))
    if name != "git":
        return words[0] == sys.executable or _HARMLESS.fullmatch(name) is not None
    rest = words[3:] if words[1:2] == ["-C"] else words[1:]
    return bool(rest) and rest[0] in _GIT_READS and not any(word.startswith("--output") for word in rest)
