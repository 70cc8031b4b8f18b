"""What a rehearsal starts in each process of the job."""

from __future__ import annotations

import io
import sys
from typing import Any

from devlint.launch import member
from devlint.live.patching import Patches
from devlint.rehearse import commands, launchers, leftovers, shortening, trackers

_patches = Patches()  # For the life of the process.


def at_start(payload: dict[str, Any]) -> None:
    this = member.join(payload)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Lines show as they come, and those of ranks do not mix.
        sys.stdout.reconfigure(line_buffering=True, write_through=False)
    leftovers.enrol(this.ledger, this.options.ledger)
    if "uploads" not in this.options.allow:
        trackers.install(_patches, this.ledger)
    if "commands" not in this.options.allow:
        commands.install(_patches, this.ledger)
    launchers.at_start(_patches, this)
    if this.options.is_hollow:
        _reserve_safetensors()
    if this.options.shortens:
        shortening.at_start(_patches, this.ledger, folder=this.options.ledger)


def _reserve_safetensors() -> None:
    """A job may import these names before torch. What is later put behind the same wrapper still gets its calls."""
    _patches.on_import("safetensors", lambda it: _patches.wrap(it, "safe_open", lambda real, *a, **k: real(*a, **k)))
    _patches.on_import("safetensors.torch", lambda it: None)  # If it imports torch, the simulator waits for its end.


def with_torch(payload: dict[str, Any]) -> None:
    from devlint.rehearse import memory_notes, observers

    this = member.join(payload)
    observers.install(_patches, this)
    memory_notes.install(_patches, this)
    launchers.with_torch(_patches, this)
    if this.options.shortens:
        shortening.with_torch(_patches)
