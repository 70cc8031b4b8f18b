"""`devlint rule`."""

from __future__ import annotations

import sys

import click

from devlint.cli.streams import write
from devlint.knowledge import catalog
from devlint.report.errors import UsageError, explained


@click.command("rule")
@click.argument("rule", required=False)
@click.option("--all", "every_page", is_flag=True, help="Print the page of every rule.")
@click.option("--output-format", type=click.Choice(["text", "json"]), default="text")
def command(rule: str | None, every_page: bool, output_format: str) -> None:
    """Explain a rule, given its code or name, or list the rules."""
    rules = list(catalog.rules().values())
    if rule is not None:
        found = catalog.find(rule)
        if found is None:
            from devlint.static.driver.selection import unknown_rule

            raise UsageError(f"{unknown_rule(rule)}; `devlint rule` lists the rules")
        rules = [found]
    if output_format == "json":
        from devlint.report.json import document

        records = [one._asdict() for one in rules]
        text = document(records if rule is None else records[0])
    elif rule is not None or every_page:
        text = "\n".join(one.page for one in rules)
    else:
        width = max(len(one.name) for one in rules)
        text = "".join(f"{one.code}  {one.severity:<7}  {one.name:<{width}}  {one.summary}\n" for one in rules)
    with explained("cannot write to standard output"):
        write(sys.stdout, text)
