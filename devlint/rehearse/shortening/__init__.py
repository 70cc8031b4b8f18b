"""Makes a job short without leaving out any of its phases."""

from __future__ import annotations

from devlint.launch.ledger import Ledger
from devlint.live.patching import Patches


def at_start(patches: Patches, ledger: Ledger) -> None:
    """Called before the program and torch are imported."""


def with_torch(patches: Patches, ledger: Ledger) -> None:
    """Called once torch is imported and simulated."""
