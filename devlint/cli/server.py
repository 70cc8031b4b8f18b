"""`devlint server`."""

from __future__ import annotations

import importlib.util

import click

from devlint.report.errors import UsageError


@click.command("server", short_help="Show findings and devices in an editor.")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Some clients add it.
def command() -> None:
    """Run the language server. An editor starts it, and speaks to it over standard input and output."""
    if importlib.util.find_spec("pygls") is None or importlib.util.find_spec("pygls.lsp.server") is None:  # New in 2.
        raise UsageError(
            "the language server needs pygls 2, from devlint's extra `server`: run `pip install 'pygls>=2'`"
        )
    from devlint.server.session import serve

    serve()
