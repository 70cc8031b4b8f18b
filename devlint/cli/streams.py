"""Writing to standard output and standard error, whatever their encoding and whether or not anyone still reads."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from devlint.text import harmless


def write(stream: TextIO, content: str | bytes) -> None:
    """Line ends are written as they are given. A closed pipe is no error: `| head` has seen all that it wants."""
    data = content if isinstance(content, bytes) else content.encode(stream.encoding or "utf-8", "backslashreplace")
    try:
        stream.flush()
        if stream.isatty() and isinstance(content, str):
            stream.write(data.decode(stream.encoding))  # A Windows console needs its text layer.
        else:
            stream.buffer.write(data)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes once more as it exits.


def say(kind: str, message: str) -> None:
    """One line on standard error, such as an "error" or a "warning"."""
    write(sys.stderr, f"{kind}: {harmless(message)}\n")


def wants_color(choice: str, stream: TextIO | None) -> bool:
    """`stream` is None for a file."""
    if choice == "auto":
        forced = stream is not None and os.environ.get("FORCE_COLOR", "0") not in ("", "0")
        on_terminal = stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
        choice = "always" if (forced or on_terminal) and not os.environ.get("NO_COLOR") else "never"
    if choice == "always" and sys.platform == "win32":
        import colorama

        colorama.just_fix_windows_console()
    return choice == "always"
