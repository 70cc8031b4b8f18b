"""`devlint rehearse`."""

from __future__ import annotations

import shlex
import sys
from typing import Any

import click

from devlint.cli import gpu_options, job_options
from devlint.cli.streams import wants_color, write
from devlint.launch.options import Options
from devlint.rehearse.console import Console
from devlint.rehearse.outcome import judge
from devlint.rehearse.rehearsal import rehearsed
from devlint.rehearse.runs import Request
from devlint.reporting.policy import Policy
from devlint.reporting.records import rendered
from devlint.static.driver.settings import Resolver


def _words(context: click.Context, parameter: click.Parameter, given: str | None) -> list[str] | None:
    try:
        return None if given is None else shlex.split(given, posix=sys.platform != "win32")
    except ValueError as error:
        raise click.BadParameter(str(error).lower()) from None


@click.command("rehearse", context_settings={"allow_interspersed_args": False})
@click.option(
    "--gpus", metavar="N", type=click.IntRange(0, 127), help="Simulated GPUs. Default: 1, or as many as the job names."
)
@click.option("--nodes", metavar="N", type=click.IntRange(1, 64), help="Machines to play, each with --gpus GPUs.")
@gpu_options.gpu_memory
@gpu_options.gpu_model
@click.option("--values", is_flag=True, help="Compute large tensors' values, even with --gpu-memory or --gpu-model.")
@click.option(
    "--resume-args",
    metavar="ARGS",
    callback=_words,
    help="What makes the job resume, such as '--resume {checkpoint}'. {folder} is that file's folder.",
)
@click.option("--no-shortening", is_flag=True, help="Leave the job's loaders and loops as they are.")
@click.option(
    "--max-seconds",
    metavar="S",
    type=click.FloatRange(0, min_open=True),
    default=600,
    show_default=True,
    help="Stop a run of the job that takes longer.",
)
@click.option(
    "--allow",
    type=click.Choice(["commands", "uploads"]),
    multiple=True,
    help="Run the job's shell commands, or let it use trackers and send data.",
)
@click.option("--keep-files", is_flag=True, help="Keep the scratch folder with what the job wrote.")
@click.option("--show-stderr", is_flag=True, help="Show the job's standard error too.")
@job_options.ignore
@click.option("--fail-on", type=click.Choice(["error", "warning"]), help="What gives exit status 1. Default: warning.")
@job_options.output_format
@job_options.output_file
@click.option("-v", "--verbose", is_flag=True, help="Give every list in full.")
@job_options.is_module
@job_options.program
def command(
    is_module: bool,
    program: tuple[str, ...],
    resume_args: list[str] | None,
    no_shortening: bool,
    keep_files: bool,
    show_stderr: bool,
    fail_on: str | None,
    output_format: str | None,
    output_file: str | None,
    verbose: bool,
    **options: Any,
) -> None:
    """Play a whole job in short on simulated GPUs: training, validation, saving and resuming.

    The job runs unmodified, and everything after its name is passed on to it. All that it writes goes to a scratch
    folder, and experiment trackers and uploads are off.

    Exits 0 for a pass, 1 for findings, 2 for bad usage and 3 if the rehearsal is inconclusive.
    """
    arguments = job_options.arguments_of(program, is_module)
    if is_module:
        job_options.require_module(program[0])
    chosen = Options(
        **options,
        keep_going=True,
        counts_memory=True,
        program=job_options.home_of(arguments),
        is_supervised=True,
        rehearsal=True,
        shortens=not no_shortening,
    )
    policy = Policy(chosen.program, Resolver({"fail-on": fail_on} if fail_on else None))
    job_options.check_output_file(output_file, arguments, policy)
    is_for_machines = bool(output_format or output_file)
    for_people = sys.stderr if is_for_machines and output_file in (None, "-") else sys.stdout
    is_live = sys.stderr.isatty() and wants_color("auto", sys.stderr)
    console = Console(write, for_people, is_live=is_live, shows_stderr=show_stderr)
    with rehearsed(Request(chosen, arguments, resume_args, keep_files, verbose), console) as runs:
        outcome = judge(runs, policy)
        write(for_people, outcome.report)
        if is_for_machines:
            text = rendered(output_format or "full", outcome.findings, chosen.program, outcome.doubts)
            job_options.output(text, output_file)
    sys.exit(outcome.status)
