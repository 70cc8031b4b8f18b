"""What ends a command with one line of explanation and exit status 2."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

import click

from devlint.text import harmless


class UsageError(click.ClickException):
    """A flag, a setting or a path is wrong. The message is all that the user needs."""

    exit_code = 2

    def show(self, file: object = None) -> None:
        click.echo(f"error: {harmless(self.message)}", err=True)


def reason(error: Exception) -> str:
    """The words for an error, the system's if it has any, to go after a colon."""
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]


@contextlib.contextmanager
def explained(subject: str, kind: type[Exception] = OSError) -> Iterator[None]:
    """Turn such an error into a UsageError that reads "subject: reason"."""
    try:
        yield
    except kind as error:
        raise UsageError(f"{subject}: {reason(error)}") from None


def require_working_directory() -> None:
    """A shell stays in a folder that a change of branch has deleted."""
    with explained("the working directory cannot be used"):
        os.getcwd()
