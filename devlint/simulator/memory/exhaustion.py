"""A full GPU: torch's error, and the finding that goes with it."""

from __future__ import annotations

import torch

from devlint.knowledge.gpus import size_text
from devlint.live import findings, frames, usage
from devlint.live.findings import Event, Finding, Offender
from devlint.live.frames import Place
from devlint.live.usage import Growth, Share
from devlint.simulator.core.tags import CPU, gpu
from devlint.simulator.explain import report
from devlint.simulator.memory.accounts import Account

_WORTH_BLAMING = 0.05  # Of what is allocated.


def error(account: Account, index: int, total: int, wanted: Share, growths: list[Growth]) -> Exception:
    """It is not announced as device errors are: a program may well catch it, to try a smaller batch."""
    allocator = account.allocator
    allocated, reserved = allocator.allocated.current, allocator.reserved.current
    made = torch.OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {size_text(wanted.size)}. GPU {index} has a total capacity of "
        f"{size_text(total)} of which {size_text(max(allocator.capacity - reserved, 0))} is free. Of the allocated "
        f"memory {size_text(allocated)} is allocated by PyTorch, and {size_text(reserved - allocated)} is reserved by "
        "PyTorch but unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )
    finding = _finding(account, index, total, wanted, growths)
    findings.attach(made, [finding])
    vars(made)["__notes__"] = [f"\n{finding.report}"]
    return made


def _finding(account: Account, index: int, total: int, wanted: Share, growths: list[Growth]) -> Finding:
    shares, stack = account.shares_now(), list(frames.stack())
    sizes = usage.by_role([*shares, wanted])
    stops = report.shown(stack) or stack[:1]
    own = [Place.of(stop.site) for stop in [stop for stop in stops if stop.author == "user"] or stops]
    held = account.allocator.allocated.current
    summary = (
        f"cuda:{index} runs out of memory: it holds {size_text(held)} of {size_text(total)}, "
        f"and is asked for {size_text(wanted.size)} more"
    )
    least = _WORTH_BLAMING * sizes.total()
    load = next((share for share in [*shares, wanted] if share.role == "loaded checkpoints"), None)
    kept = next((each for each in growths if each.kept_at), None)
    remedy, blamed = usage.remedy([*shares, wanted]), None
    if load and sizes[load.role] >= least:
        remedy, blamed = usage.REMEDIES[load.role], Event("loaded onto the GPU", load.place)
    elif kept:
        remedy = f"`{kept.name}` grows by {size_text(kept.per_step)} a step: keep .item() or .detach().cpu() instead"
        blamed = Event("kept at every step", kept.kept_at)
    elif wanted.role == "optimizer's temporaries" and sizes[wanted.role] >= least:
        remedy = usage.REMEDIES[wanted.role]
    elif account.allocator.reserved.current - held > max(wanted.size, 2 * least):
        remedy += ". Much is lost between blocks: set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
    to_edit = blamed and blamed.place
    culprits = [Offender("memory", gpu(index), CPU, trail=[blamed])] if blamed and to_edit else []
    root = repr(("DVL040", to_edit or own[:1]))
    return Finding("DVL040", summary, remedy, culprits, usage.largest(shares), stack=own, to_edit=to_edit, root=root)
