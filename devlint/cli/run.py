"""`devlint run`."""

import click


@click.command("run")
def command() -> None:
    """Not built yet."""
    raise click.UsageError("devlint run is not built yet")
