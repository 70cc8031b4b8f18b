"""`devlint clean`."""

from __future__ import annotations

import os
import sys
import tempfile

import click

from devlint.cli.streams import write
from devlint.live.writes import scratch
from devlint.report.errors import UsageError, reason, require_working_directory
from devlint.report.style import relative, shown


@click.command("clean", short_help="Delete the cache of `check` and the scratch folders of `run`.")
@click.option("--cache-dir", metavar="PATH", envvar="DEVLINT_CACHE_DIR", help="Delete the cache in this folder.")
def command(cache_dir: str | None) -> None:
    """Delete this project's cache, and any caches and scratch folders below this folder.

    Only devlint's own files are deleted.
    """
    from devlint.static.driver import cache
    from devlint.static.driver.settings import DEFAULT_EXCLUDE, Resolver

    try:
        require_working_directory()
        folders = [os.path.abspath(cache_dir)] if cache_dir else [Resolver().for_run(["."]).cache_folder]
        removed = scratch.remove_all(tempfile.gettempdir())  # Of runs in folders that could not be written to.
        for parent, names, _ in os.walk(os.getcwd()):
            if cache.DEFAULT_NAME in names and not cache_dir:
                folders.append(os.path.join(parent, cache.DEFAULT_NAME))
            if scratch.PARENT in names:
                removed += scratch.remove_all(os.path.join(parent, scratch.PARENT))
            names[:] = [name for name in names if name not in DEFAULT_EXCLUDE]
        removed += [folder for folder in dict.fromkeys(folders) if cache.remove(folder)]
    except OSError as error:
        raise UsageError(f"cannot delete {relative(str(error.filename))}: {reason(error)}") from None
    write(sys.stdout, "".join(f"Removed {shown(folder)}\n" for folder in removed) or "There is no cache.\n")
