"""What this thread has done so far. A loop is told from others by how its turns change these, not by its names."""

from __future__ import annotations

import threading
import weakref
from typing import Any


class _Work(threading.local):
    steps = 0  # Of an optimizer.
    learning = 0  # Steps and backward passes.
    passes = 0  # Those, and calls of a layer with gradients off.
    last_layer = 0  # The id of the latest that was called so.
    collectives = 0  # Those that Python starts.
    uneven_batches = 0  # From loaders whose length differs between ranks.

    def __init__(self) -> None:
        self.placed: list[weakref.ref[Any]] = []  # Models, as each is first moved to a GPU.


work = _Work()
