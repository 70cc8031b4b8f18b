"""`devlint doctor`."""

import click


@click.command("doctor")
def command() -> None:
    """Not built yet."""
    raise click.UsageError("devlint doctor is not built yet")
