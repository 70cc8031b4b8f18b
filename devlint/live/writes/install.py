"""Turning the view on."""

from __future__ import annotations

from typing import Any

from devlint.live.writes import calls, native
from devlint.live.writes.overlay import Overlay


def start(payload: dict[str, Any]) -> None:
    """At the start of each process, before the program can have taken a reference to `open`."""
    overlay = Overlay(**payload)
    calls.install(overlay)
    native.install(overlay)
