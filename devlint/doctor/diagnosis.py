"""What an examination means: the report, and the exit status."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from typing import Any

from devlint.doctor.examine import Examination, Link

_PEER_ADVICE = """\
likely cause: the IOMMU or PCIe Access Control Services (ACS) breaks peer-to-peer transfers, which the driver still
offers and torch does not verify. Copies through the CPU arrive intact.{hint}
workaround: go through the CPU. Load with map_location="cpu", write `x.cpu().to(device)` for a move between GPUs, avoid
DataParallel, and set NCCL_P2P_DISABLE=1 for distributed training.
cure: turn off the IOMMU or ACS in the firmware, or boot with amd_iommu=off or intel_iommu=off, then test again."""

_HOST_ADVICE = """\
likely cause: a copy through the CPU failed, so the fault is in a GPU, its slot or the driver, not in peer access.
workaround: leave that GPU out with CUDA_VISIBLE_DEVICES, and look for Xid errors in the kernel log."""


def exit_status(found: Examination) -> int:
    """1 for a bad link, 2 if a test that should have run did not."""
    if any(link.is_bad for link in found.links):
        return 1
    return 2 if found.failure or _untested(found) else 0


def report(found: Examination) -> str:
    sections = [_machine(found), map(_link, found.links), _verdict(found)]
    return "\n\n".join(filter(None, ("\n".join(section) for section in sections)))


def _machine(found: Examination) -> Iterator[str]:
    rows = []
    if machine := found.machine:
        build = f"built with {machine['toolkit']}" if machine["toolkit"] else "built without CUDA"
        build = "with simulated GPUs, so this says nothing of the hardware" if machine["simulated"] else build
        rows.append(("torch", f"{machine['torch']} on Python {machine['python']}, {build}"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    rows.append(("CUDA_VISIBLE_DEVICES", "not set" if visible is None else f'"{visible}"'))
    if machine:
        rows.append(("devices", ", ".join(["cpu", *(f"cuda:{i}" for i in range(machine["gpus"])), *machine["others"]])))
    rows += [(f"cuda:{index}", description) for index, description in found.gpus.items()]
    return (f"{label:22}{value}" for label, value in rows)


def _link(link: Link) -> str:
    copy = "a copy through the CPU" if link.route == "host" else "a direct copy"
    words = {
        "intact": "ok",
        "corrupt": f"BAD: {copy} got {link.detail} wrong",
        "error": f"BAD: {copy} failed: {link.detail}",
        "hang": f"BAD: {copy} hung: {link.detail}",
        "no memory": "not tested: a GPU is out of memory",
    }
    return f"{f'cuda:{link.source} -> cuda:{link.destination}':22}{words[link.outcome]}"


def _verdict(found: Examination) -> Iterator[str]:
    bad = [link for link in found.links if link.is_bad]
    if found.failure:
        yield f"error: {found.failure}"
    if found.machine and found.machine["gpus"] < 2:
        yield f"Could not test GPU-to-GPU copies: that needs two GPUs, and {_why_too_few(found.machine)}."
    elif untested := _untested(found):
        yield f"Could not test {untested} of the {_pairs(found)} GPU-to-GPU links."
    elif found.links and not bad:
        yield f"Copies arrive intact on all {len(found.links)} GPU-to-GPU links."
    if bad:
        yield f"{len(bad)} of the {_pairs(found)} GPU-to-GPU links {'is' if len(bad) == 1 else 'are'} bad."
    if any(link.route == "direct" for link in bad):
        yield _PEER_ADVICE.format(hint=" This machine has an IOMMU on." if glob.glob("/sys/class/iommu/*") else "")
    if any(link.route == "host" for link in bad):
        yield _HOST_ADVICE


def _why_too_few(machine: dict[str, Any]) -> str:
    if not machine["toolkit"] and not machine["simulated"]:
        return "this torch is built without CUDA"
    seen = "only one is visible" if machine["gpus"] else "none is visible"
    return f"{seen} (CUDA_VISIBLE_DEVICES may hide some)" if "CUDA_VISIBLE_DEVICES" in os.environ else seen


def _pairs(found: Examination) -> int:
    count = int(found.machine["gpus"]) if found.machine else 0
    return count * (count - 1)


def _untested(found: Examination) -> int:
    return _pairs(found) - sum(link.outcome != "no memory" for link in found.links)
