from __future__ import annotations

import os


class UsageError(Exception):
    """A flag, a setting or a path is wrong. The message is all that the user needs, and the exit status is 2."""


def reason(error: OSError) -> str:
    """The system's words for an error, to go after a colon."""
    text = error.strerror or str(error)
    return text[:1].lower() + text[1:]


def require_working_directory() -> None:
    """A shell stays in a folder that a change of branch has deleted."""
    try:
        os.getcwd()
    except OSError as error:
        raise UsageError(f"the working directory cannot be used: {reason(error)}") from None
