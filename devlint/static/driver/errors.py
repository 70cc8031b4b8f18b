from __future__ import annotations


class UsageError(Exception):
    """A flag, a setting or a path is wrong. The message is all that the user needs, and the exit status is 2."""


def reason(error: OSError) -> str:
    """The system's words for an error, to go after a colon."""
    text = error.strerror or str(error)
    return text[:1].lower() + text[1:]
