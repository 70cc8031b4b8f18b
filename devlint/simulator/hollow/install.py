"""What the layer needs around it."""

from __future__ import annotations

import torch

from devlint.live.patching import Patches
from devlint.simulator.hollow import checkpoints, collectives, reads, storages


def install(patches: Patches) -> None:
    for part in (storages, reads, checkpoints):
        part.install(patches)
    if torch.distributed.is_available():
        collectives.install(patches)
