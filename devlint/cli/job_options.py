"""What `run` and `rehearse` share: naming a program, and asking for the findings in a file or in a format."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder

import click

from devlint.cli.streams import write
from devlint.knowledge import catalog
from devlint.notebook import cells
from devlint.report import FORMATS
from devlint.report.errors import UsageError, explained, require_working_directory
from devlint.reporting.policy import Policy
from devlint.static.driver.inputs import refuse_to_overwrite
from devlint.static.source.file import Unreadable
from devlint.static.source.notebook import is_notebook

_LAUNCHERS = {"torchrun": "torch.distributed.run", "accelerate": "accelerate.commands.accelerate_cli"}


def _entries(context: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    entries = [entry.strip() for given in lists for entry in given.split(",") if entry.strip()]
    for entry in entries:
        if re.fullmatch(r"DVL\d+", entry, re.IGNORECASE) and not catalog.find(entry):
            raise click.BadParameter(f"there is no rule {entry}; `devlint rule` lists them")
    return entries


ignore = click.option(
    "--ignore",
    metavar="LIST",
    multiple=True,
    callback=_entries,
    help="Rule codes, rule names and tensor name patterns not to report, separated by commas.",
)
output_format = click.option("--output-format", type=click.Choice(FORMATS), help="One of check's formats.")
output_file = click.option("-o", "--output-file", metavar="FILE", help="Write the findings to this file.")
is_module = click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
program = click.argument(
    "program", metavar="(SCRIPT | NOTEBOOK | -m MODULE) [ARGS]...", nargs=-1, type=click.UNPROCESSED
)


def arguments_of(program: Sequence[str], is_module: bool) -> list[str]:
    """What would follow `python`."""
    require_working_directory()
    if not program:
        raise click.UsageError("name a script, or a module after -m")
    if not is_module and not os.path.isfile(program[0]) and program[0] in _LAUNCHERS:
        if program[0] == "accelerate" and list(program[1:2]) != ["launch"]:
            raise click.UsageError("of Accelerate's commands, only `accelerate launch` starts a job")
        module = _LAUNCHERS[program[0]]
        if importlib.util.find_spec(package := module.partition(".")[0]) is None:
            raise UsageError(f"{program[0]} needs {package}, which {sys.executable} lacks")
        program, is_module = [module, *program[1:]], True
    if not is_module and not os.access(program[0], os.R_OK):
        hint = "; leave out `python`" if re.fullmatch(r"python[\d.]*", program[0]) else ""
        cause = "permission denied" if os.path.exists(program[0]) else "no such file"
        raise click.UsageError(f"cannot open {program[0]!r}: {cause}{hint}")
    if importlib.util.find_spec("torch") is None:
        name = click.get_current_context().info_name
        raise UsageError(f"devlint {name} needs PyTorch, which {sys.executable} lacks: run `pip install torch`")
    if not is_module and is_notebook(program[0]):
        _open_notebook(program[0])
    return ["-m", *program] if is_module else list(program)


def require_module(name: str) -> None:
    """`python -m` looks in the working folder too."""
    package = name.partition(".")[0]
    if not (package and (PathFinder.find_spec(package, [os.getcwd()]) or importlib.util.find_spec(package))):
        raise click.UsageError(f"there is no module named {package!r}")


def _open_notebook(name: str) -> None:
    if importlib.util.find_spec("IPython") is None:
        raise UsageError("running a notebook needs IPython: run `pip install ipython` (the extra devlint[notebook])")
    with explained(name), explained(name, Unreadable):
        cells.read(os.path.abspath(name))


def home_of(arguments: Sequence[str]) -> str:
    """The path whose settings apply: the script's, even behind a launcher, or else the working folder's."""
    scripts = (word for word in arguments if word.lower().endswith((".py", ".ipynb")) and os.path.isfile(word))
    return os.path.abspath(next(scripts, os.curdir))


def check_output_file(path: str | None, arguments: Sequence[str], policy: Policy) -> None:
    """Before the job starts, so that no work is lost."""
    if path in (None, "-"):
        return
    named = [os.path.abspath(word.rpartition("=")[2]) for word in arguments]
    refuse_to_overwrite("--output-file", path, [*named, *policy.resolver.files()])
    with explained(f"cannot write to {path}"):
        os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
        is_new = not os.path.lexists(path)
        if is_new or os.path.isfile(path) or os.path.isdir(path):
            open(path, "ab").close()
        if is_new:
            os.unlink(path)


def output(text: str, path: str | None) -> None:
    with explained(f"cannot write to {path or 'standard output'}"):
        if path in (None, "-"):
            write(sys.stdout, text)
            return
        with open(path, "wb") as file:
            file.write(text.encode("utf-8", "backslashreplace"))
