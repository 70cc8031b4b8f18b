"""The options of a run, as every one of its processes receives them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Literal, NamedTuple

from devlint.knowledge import catalog


class Options(NamedTuple):
    gpus: int | None  # None: the real devices.
    keep_going: bool = False
    max_steps: int | None = None
    max_seconds: float | None = None
    ignore: Sequence[str] = ()
    device: str | int | None = None
    on_mismatch: Literal["raise", "warn"] = "raise"
    overwrite: bool = False
    gpu_memory: str | None = None
    gpu_model: str | None = None
    counts_memory: bool = False  # Even with no limit.
    values: bool = False  # Compute them, even in a rehearsal with a memory limit.
    nodes: int | None = None  # Of a rehearsal. None: as many as the job names.
    program: str = ""  # The script or folder whose settings apply.
    is_supervised: bool = False  # A parent gives the verdict.
    rehearsal: bool = False
    shortens: bool = False
    resuming: bool = False  # The second run of a rehearsal, on what the first one saved.
    earlier_ledger: str = ""  # The first one's.
    allow: Sequence[str] = ()  # What a rehearsal lets through: "commands", "uploads".
    ledger: str = ""  # Its folder.
    started: float = 0  # By the clock that files' times come from.
    scratch: str = ""  # The folder for changes to existing files. Empty if they are made in place.

    @property
    def limits_memory(self) -> bool:
        return bool(self.gpu_memory or self.gpu_model)

    @property
    def is_hollow(self) -> bool:
        """Large tensors have no values. Windows cannot lend readable address space for nothing."""
        return self.rehearsal and self.limits_memory and not self.values and sys.platform != "win32"

    @property
    def ignored_codes(self) -> set[str]:
        return {rule.code for entry in self.ignore if (rule := catalog.find(entry))}

    @property
    def may_stop(self) -> bool:
        return bool(self.max_steps or self.max_seconds)
