"""The options of a run, as every one of its processes receives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Options(NamedTuple):
    gpus: int | None  # None: the real devices.
    keep_going: bool
    max_steps: int | None
    max_seconds: float | None
    ignore: Sequence[str]
    device: str | int | None
    on_mismatch: Literal["raise", "warn"]
    ledger: str = ""  # Its folder.
