"""`devlint doctor`."""

from __future__ import annotations

import importlib.util
import sys

import click

from devlint.doctor import diagnosis
from devlint.doctor.examine import examine


@click.command("doctor")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=60,
    show_default=True,
    help="The time allowed for loading torch, for starting each GPU, and for each link.",
)
def command(timeout: float) -> None:
    """Show this machine's devices, and test copies between its GPUs.

    Exits 0 if nothing is wrong, 1 for a bad link, and 2 if a test could not be run.
    """
    if importlib.util.find_spec("torch") is None:
        click.echo(f"error: devlint doctor needs PyTorch, which {sys.executable} lacks: `pip install torch`", err=True)
        sys.exit(2)
    found = examine(timeout)
    click.echo(diagnosis.report(found))
    sys.exit(diagnosis.exit_status(found))
