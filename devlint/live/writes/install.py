"""Turning the view on."""

from __future__ import annotations

from devlint.live.writes import calls, native
from devlint.live.writes.overlay import Overlay


def start(payload: dict[str, str]) -> None:
    """At the start of each process, before the program can have taken a reference to `open`."""
    overlay = Overlay(payload["scratch"], payload["journal"], payload["project"])
    calls.install(overlay)
    native.install(overlay)
