"""Compiled code: `torch.compile`, TorchScript, Triton and CUDA extensions."""

from __future__ import annotations

import torch

from devlint.simulator.core.patches import Patches


def install(patches: Patches) -> None:
    # Unlike switching dynamo off, this keeps the wrapper and its `_orig_mod.` key prefix.
    patches.enter_context(torch.compiler.set_stance("force_eager"))
