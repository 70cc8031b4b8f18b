"""`devlint inspect`."""

from __future__ import annotations

import os

import click

from devlint import checkpoint
from devlint.checkpoint import render
from devlint.report.json import document
from devlint.text import harmless


@click.command("inspect")
@click.argument("paths", metavar="CHECKPOINT...", nargs=-1, required=True)
@click.option("--output-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--color", type=click.Choice(["auto", "always", "never"]), default="auto", show_default=True)
@click.option("--exit-zero", is_flag=True, help="Exit 0 even if there are findings.")
@click.pass_context
def command(context: click.Context, paths: tuple[str, ...], output_format: str, color: str, exit_zero: bool) -> None:
    """Say which devices a checkpoint needs, and how to load it.

    Needs no torch, reads no tensor data and never runs code from the file. Exits 0 if there is nothing to report, 1 for
    findings or an unreadable file, and 2 for a missing one.
    """
    coloured = {"always": True, "never": False, "auto": False if os.environ.get("NO_COLOR") else None}[color]
    results = []
    found = failed = printed = False
    for path in paths:
        name = click.format_filename(path)
        try:
            inspection = checkpoint.inspect(path)
        except Exception as error:  # Whatever is wrong with one file, the others are still inspected.
            unreadable = isinstance(error, checkpoint.UnreadableCheckpoint)
            found, failed = found or unreadable, failed or not unreadable
            click.echo(harmless(f"error: {name}: {_cause(error)}"), err=True)
            results.append(render.error_as_json(name, _cause(error)))
            continue
        found = found or bool(inspection.findings)
        if output_format == "json":
            results.append(render.as_json(name, inspection))
        else:
            click.echo("\n" * printed + render.as_text(name, inspection), color=coloured)
            printed = True
    if output_format == "json":
        click.echo(document(results), nl=False)
    context.exit(2 if failed else int(found and not exit_zero))


def _cause(error: Exception) -> str:
    if isinstance(error, checkpoint.UnreadableCheckpoint):
        return str(error)
    return "no such file" if isinstance(error, FileNotFoundError) else f"internal error in devlint: {error!r}"
