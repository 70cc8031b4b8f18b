"""In each process: note how much GPU memory it has used."""

from __future__ import annotations

import functools
import os
import re
import time
from collections.abc import Callable
from typing import Any

import torch

from devlint.launch.member import Member
from devlint.live.patching import Patches
from devlint.rehearse.memory_skipped import Skipped, Watch
from devlint.rehearse.shortening import job
from devlint.simulator.core.machine import machines
from devlint.simulator.memory.layer import Memory, allocator_settings


def install(patches: Patches, member: Member) -> None:
    memory = next((layer for layer in machines[-1].layers if isinstance(layer, Memory)), None)
    if memory is None:
        return
    machine, began = machines[-1], time.time()
    seen: set[str] = set()
    skipped = Skipped(memory)
    if member.options.shortens and member.options.limits_memory:
        patches.set(job.current, "watch", functools.partial(Watch, skipped))

    def note() -> None:
        if not machine.in_bad_fork and (usages := memory.usage()):  # A fork has only a copy of its parent's counts.
            others = re.sub(r"expandable_segments:\s*\w+", "", allocator_settings()).strip(" ,")
            uncounted = [f"the effect of the allocator's setting {others}"] if others else []
            uncounted += ["what torch.compile would change, since it ran eagerly"] if "compile" in seen else []
            node = os.environ.get("GROUP_RANK") or os.environ.get("NODE_RANK") or "0"
            # As in a memory.Process.
            fields = [usages, began, time.time(), "nccl" in seen, uncounted, node, skipped.unseen()]
            member.ledger.note("memory", str(os.getpid()), fields)

    def on_change() -> None:
        # The process may be killed. A note takes time, so they come less and less often.
        if memory.steps.bit_count() <= 2 or any(gpu.at_failure for gpu in memory.gpus.values()):
            note()

    def leaving(original: Callable[[], None]) -> None:
        note()
        original()

    def noticing(what: str) -> Callable[..., Any]:
        def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            seen.add(what)
            return original(*args, **kwargs)

        return call

    memory.on_change = on_change
    patches.wrap(member, "leaving", leaving)
    patches.wrap(torch, "compile", noticing("compile"))
    if torch.distributed.is_available():
        patches.wrap(torch.distributed.distributed_c10d, "_update_default_pg", noticing("nccl"))
