"""The options that say what the simulated GPUs are, which `run` and `rehearse` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from devlint.knowledge import gpus


def _accepted_by(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    def check(context: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
        try:
            if given is not None:
                parse(given)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
        return given

    return check


gpu_memory = click.option(
    "--gpu-memory",
    metavar="SIZE",
    callback=_accepted_by(gpus.parse_size),
    help="The memory of each simulated GPU, such as 24GiB. A full GPU raises torch.OutOfMemoryError.",
)
gpu_model = click.option(
    "--gpu-model",
    metavar="NAME",
    callback=_accepted_by(gpus.named),
    help=f"Take the memory and compute capability of one of {', '.join(gpus.MODELS)}.",
)
