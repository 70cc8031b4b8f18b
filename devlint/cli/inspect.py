"""`devlint inspect`."""

import click


@click.command("inspect")
def command() -> None:
    """Not built yet."""
    raise click.UsageError("devlint inspect is not built yet")
