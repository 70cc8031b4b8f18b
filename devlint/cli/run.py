"""`devlint run`."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from typing import Any

import click

from devlint.cli import gpu_options
from devlint.knowledge import catalog
from devlint.launch.handover import hand_over
from devlint.launch.options import Options


def _entries(context: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    entries = [entry.strip() for given in lists for entry in given.split(",") if entry.strip()]
    for entry in entries:
        if re.fullmatch(r"DVL\d+", entry, re.IGNORECASE) and not catalog.find(entry):
            raise click.BadParameter(f"there is no rule {entry}; `devlint rule` lists them")
    return entries


def _device(context: click.Context, parameter: click.Parameter, given: str | None) -> str | int | None:
    if given is not None and not re.fullmatch(r"[a-z_]+(:[0-9]+)?|[0-9]+", given):
        raise click.BadParameter(f"{given!r} is not a device, such as cuda or cuda:1")
    return int(given) if given and given.isdigit() else given


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "--simulate",
    "gpus",
    metavar="N",
    type=click.IntRange(0, 127),
    help="Give the program N simulated CUDA devices. 0 is a machine with none.",
)
@gpu_options.gpu_memory
@gpu_options.gpu_model
@click.option("--keep-going", is_flag=True, help="Record each mismatch and carry on, then exit 1.")
@click.option("--overwrite", is_flag=True, help="Under --simulate, let the program change existing files in place.")
@click.option("--max-steps", metavar="K", type=click.IntRange(1), help="End after K optimizer steps.")
@click.option("--max-seconds", metavar="S", type=click.FloatRange(0, min_open=True), help="End after S seconds.")
@click.option(
    "--ignore",
    metavar="LIST",
    multiple=True,
    callback=_entries,
    help="Rule codes, rule names and tensor name patterns not to report, separated by commas.",
)
@click.option("--device", metavar="DEVICE", callback=_device, help="Where the parameters belong, such as cuda.")
@click.option(
    "--on-mismatch",
    type=click.Choice(["raise", "warn"]),
    default="raise",
    show_default=True,
    help="What the guard does about an error.",
)
@click.option("-m", "is_module", is_flag=True, help="Run a module, as `python -m` does.")
@click.argument("program", metavar="(SCRIPT | -m MODULE) [ARGS]...", nargs=-1, type=click.UNPROCESSED)
def command(is_module: bool, program: tuple[str, ...], **options: Any) -> None:
    """Run a program with the guard on, on real or simulated GPUs.

    The program runs unmodified, as under `python`, and everything after its name is passed on to it. Under --simulate
    its new files are real, and its changes to existing files go to a scratch folder.

    The exit status is the program's own. If that is 0, it is 1 for a device error and 3 for an inconclusive run.
    """
    if options["gpus"] is None and (options["gpu_memory"] or options["gpu_model"]):
        raise click.UsageError("--gpu-memory and --gpu-model describe simulated GPUs: add --simulate N")
    if not program:
        raise click.UsageError("name a script, or a module after -m")
    if not is_module and not os.access(program[0], os.R_OK):
        hint = "; leave out `python`" if re.fullmatch(r"python[\d.]*", program[0]) else ""
        hint = "; use `-m torch.distributed.run`" if program[0] == "torchrun" else hint
        cause = "permission denied" if os.path.exists(program[0]) else "no such file"
        raise click.UsageError(f"cannot open {program[0]!r}: {cause}{hint}")
    if importlib.util.find_spec("torch") is None:
        click.echo(f"error: devlint run needs PyTorch, which {sys.executable} lacks: run `pip install torch`", err=True)
        sys.exit(2)
    hand_over(Options(**options), ["-m", *program] if is_module else program)
