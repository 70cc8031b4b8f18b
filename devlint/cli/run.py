"""`devlint run`."""

from __future__ import annotations

import re
import sys
from typing import Any

import click

from devlint.cli import gpu_options, job_options
from devlint.launch.handover import hand_over
from devlint.launch.options import Options
from devlint.launch.supervisor import supervise
from devlint.reporting.policy import Policy
from devlint.reporting.records import rendered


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
@job_options.ignore
@click.option("--device", metavar="DEVICE", callback=_device, help="Where the parameters belong, such as cuda.")
@click.option(
    "--on-mismatch",
    type=click.Choice(["raise", "warn"]),
    default="raise",
    show_default=True,
    help="What the guard does about an error.",
)
@job_options.output_format
@job_options.output_file
@job_options.is_module
@job_options.program
def command(
    is_module: bool, program: tuple[str, ...], output_format: str | None, output_file: str | None, **options: Any
) -> None:
    """Run a program with the guard on, on real or simulated GPUs.

    The program runs unmodified, as under `python`, and everything after its name is passed on to it. Under --simulate
    its new files are real, and its changes to existing files go to a scratch folder.

    The exit status is the program's own. If that is 0, it is 1 for a device error and 3 for an inconclusive run.
    """
    if options["gpus"] is None and (options["gpu_memory"] or options["gpu_model"]):
        raise click.UsageError("--gpu-memory and --gpu-model describe simulated GPUs: add --simulate N")
    arguments = job_options.arguments_of(program, is_module)
    chosen = Options(**options, program=job_options.home_of(arguments))
    policy = Policy(chosen.program)  # Settings that cannot be read are refused now.
    if not output_format and not output_file:
        hand_over(chosen, arguments)
    job_options.check_output_file(output_file, arguments, policy)
    status, seen = supervise(chosen, arguments, stdout=sys.stderr.fileno() if output_file in (None, "-") else None)
    job_options.output(rendered(output_format or "full", seen.findings, chosen.program, seen.doubts), output_file)
    sys.exit(status)
