"""The `devlint` command. Each subcommand is the `command` of the module named after it, imported when it is used."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

import click

from devlint import __version__

COMMANDS = ("check", "rehearse", "run", "inspect", "doctor", "server", "rule", "clean")


class _LazyGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # Python has no stream for a descriptor that was closed at its start, as by `2>&-`.
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            if getattr(sys, name) is None:
                setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"devlint.cli.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", prog_name="devlint", message="%(prog)s %(version)s")
def main() -> None:
    """Find PyTorch device mismatches and name their cause."""
