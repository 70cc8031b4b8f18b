"""`devlint check`: its options. The run itself is in `check_run`, which `--help` need not import."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Callable
from typing import Any

import click

from devlint.report import COLOR_CHOICES, FORMATS

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _comma_list(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    items = [item.strip() for value in values for item in re.split(r",(?![^{]*\})", value) if item.strip()]
    if values and not items and option.name == "select":
        raise click.BadParameter("it names no rule")  # An unset variable in CI must not turn every rule off.
    return items if values else None


def _list_option(name: str, metavar: str, text: str) -> _Decorator:
    return click.option(name, multiple=True, callback=_comma_list, metavar=metavar, help=text)


def _setting_flag(name: str, text: str, **options: Any) -> _Decorator:
    """A flag that the configuration can set too, so that "not given" has to be told from "off"."""
    return click.option(name, is_flag=True, default=None, help=text, **options)


@click.command("check", short_help="Find device mistakes in source code, without running it.")
@click.argument("paths", nargs=-1, type=click.Path(readable=False, allow_dash=True))
@_setting_flag("--fix/--no-fix", "Apply the safe fixes.")
@_setting_flag("--unsafe-fixes/--no-unsafe-fixes", "Include the fixes that change what a program does.")
@click.option("--diff", is_flag=True, help="Print what --fix would change, and write nothing.")
@click.option("--add-ignore", is_flag=True, help="Add a suppression comment for each finding.")
@_list_option("--select", "RULES", "Only these rules: codes, prefixes, names or ALL, with commas between.")
@_list_option("--extend-select", "RULES", "These rules too.")
@_list_option("--ignore", "RULES", "Not these rules.")
@_list_option("--exclude", "GLOBS", "Skip these paths, in place of the usual ones.")
@_list_option("--extend-exclude", "GLOBS", "Skip these paths too.")
@_setting_flag("--force-exclude/--no-force-exclude", "Skip excluded paths even when they are named.")
@_setting_flag("--respect-gitignore/--no-respect-gitignore", "Skip what git ignores (the default).")
@click.option(
    "--changed", is_flag=True, help="PATHS are a commit's files: also report what it breaks in their importers."
)
@click.option("--show-files", is_flag=True, help="List the files that would be checked.")
@click.option("--stdin-filename", metavar="PATH", help="Read standard input, as if it were this file.")
@click.option("--baseline", metavar="PATH", help="Report only findings that are not in this file.")
@click.option("--update-baseline", is_flag=True, help="Write the current findings to the baseline.")
@click.option("--output-format", type=click.Choice(FORMATS), envvar="DEVLINT_OUTPUT_FORMAT", help="Default: full.")
@click.option("-o", "--output-file", metavar="FILE", help="Write the findings to this file.")
@_setting_flag("--statistics", "Count the findings of each rule.")
@click.option("--color", type=click.Choice(COLOR_CHOICES), help="Default: on a terminal, unless NO_COLOR is set.")
@click.option("--fail-on", type=click.Choice(["error", "warning"]), help="What gives exit status 1. Default: warning.")
@_setting_flag("--exit-zero", "Exit with 0 even if there are findings.")
@_setting_flag("--exit-non-zero-on-fix", "Exit with 1 if --fix changed a file.")
@click.option("--config", metavar="FILE", help="Use this TOML file for every path.")
@click.option("--isolated", is_flag=True, help="Use no configuration file.")
@_setting_flag("--no-cache", "Neither read nor write the cache.", envvar="DEVLINT_NO_CACHE")
@click.option("--cache-dir", metavar="PATH", envvar="DEVLINT_CACHE_DIR", help="Where to put .devlint_cache.")
@click.option("-j", "--jobs", type=click.IntRange(min=1), metavar="N", help="Processes to use. Default: all cores.")
@click.option("-q", "--quiet", is_flag=True, help="Print the findings and nothing else.")
@click.option("-v", "--verbose", is_flag=True, help="List what was not followed, and each guess.")
def command(**options: Any) -> None:
    """Find device mistakes in Python files and notebooks, without running them.

    PATHS are files or folders, by default the current folder; `-` is standard input.
    The exit status is 0 if all is clean, 1 for findings, and 2 for bad usage, no files or an internal error.
    """
    try:
        from devlint.cli.check_run import run

        raise SystemExit(run(options))
    except KeyboardInterrupt:
        # The thread that checks may be inside libcst's native parser, which would abort if Python shut down around it.
        os._exit(128 + signal.SIGINT)
