"""The GPUs that can be simulated, and sizes of memory as people write them."""

from __future__ import annotations

import dataclasses
import re
from typing import NamedTuple

MIB, GIB = 2**20, 2**30
_UNITS = "KMGT"


@dataclasses.dataclass(frozen=True, kw_only=True)
class GpuModel:
    """The fields are those of `torch.cuda.get_device_properties()`."""

    name: str = "devlint simulated GPU"
    major: int = 8
    minor: int = 0
    total_memory: int = 80 * 2**30
    multi_processor_count: int = 108
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    shared_memory_per_block_optin: int = 166912
    shared_memory_per_multiprocessor: int = 167936
    max_threads_per_block: int = 1024
    clock_rate: int = 1410000
    memory_clock_rate: int = 1593000
    memory_bus_width: int = 5120
    L2_cache_size: int = 40 * 2**20
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


def _gpu(name: str, capability: str, gibibytes: float, processors: int) -> GpuModel:
    major, minor = map(int, capability.split("."))
    total = round(gibibytes * 1024) * MIB
    return GpuModel(name=name, major=major, minor=minor, total_memory=total, multi_processor_count=processors)


# The memory is about what the driver offers, which is less than the box says.
MODELS = {
    "T4": _gpu("Tesla T4", "7.5", 14.6, 40),
    "V100": _gpu("Tesla V100-SXM2-16GB", "7.0", 15.7, 80),
    "V100-32GB": _gpu("Tesla V100-SXM2-32GB", "7.0", 31.7, 80),
    "A10G": _gpu("NVIDIA A10G", "8.6", 22.0, 80),
    "A100": _gpu("NVIDIA A100-SXM4-40GB", "8.0", 39.4, 108),
    "A100-80GB": _gpu("NVIDIA A100-SXM4-80GB", "8.0", 79.1, 108),
    "L4": _gpu("NVIDIA L4", "8.9", 22.0, 58),
    "L40S": _gpu("NVIDIA L40S", "8.9", 44.4, 142),
    "H100": _gpu("NVIDIA H100 80GB HBM3", "9.0", 79.1, 132),
    "H200": _gpu("NVIDIA H200", "9.0", 139.7, 132),
    "RTX3090": _gpu("NVIDIA GeForce RTX 3090", "8.6", 23.6, 82),
    "RTX4090": _gpu("NVIDIA GeForce RTX 4090", "8.9", 23.5, 128),
    "RTX5090": _gpu("NVIDIA GeForce RTX 5090", "12.0", 31.3, 170),
}
_OTHER_NAMES = {"V100-16GB": "V100", "A100-40GB": "A100", "H100-80GB": "H100"}


class Context(NamedTuple):
    """What CUDA itself takes from a GPU in each process, as published."""

    least: int
    most: int


def context(total: int) -> Context:
    """A limit below any real GPU's is taken as a budget for tensors alone."""
    return Context(410 * MIB, 922 * MIB) if total >= 2 * GIB else Context(0, 0)


def choose(model: str | None, memory: int | str | None) -> GpuModel:
    """The memory, if given, replaces the model's own."""
    chosen = GpuModel() if model is None else named(model)
    return chosen if memory is None else dataclasses.replace(chosen, total_memory=parse_size(memory))


def named(name: str) -> GpuModel:
    if not isinstance(name, str):
        raise TypeError(f"a GPU model is a name, such as 'A100', not {name!r}")
    for spelling, key in [*zip(MODELS, MODELS, strict=True), *_OTHER_NAMES.items()]:
        if _plain(name) in (_plain(spelling), _plain(MODELS[key].name)):
            return MODELS[key]
    raise ValueError(f"{name!r} is not a known GPU: choose from {', '.join(MODELS)}, or give its memory instead")


def _plain(name: str) -> str:
    return re.sub(r"nvidia|[\s_-]", "", name.lower())


def parse_size(size: int | str) -> int:
    """In bytes. As on a GPU's box, GB means GiB."""
    if isinstance(size, bool) or not isinstance(size, int | str):
        raise TypeError(f"a size is a whole number of bytes, or text such as '24GiB', not {size!r}")
    count = size
    if isinstance(count, str):
        found = re.fullmatch(rf"([0-9]{{1,15}}(?:\.[0-9]+)?) *([{_UNITS}])(?:I?B)?", count.strip().upper())
        if found is None:
            raise ValueError(f"{size!r} is not a size with a unit, such as 24GiB or 512MiB")
        count = int(float(found[1]) * 1024 ** (_UNITS.index(found[2]) + 1))
    if count < 2 * MIB:
        raise ValueError(f"{size!r} is less than 2 MiB, the least that torch takes from a GPU: write it as in '24GiB'")
    return count


def size_text(count: float) -> str:
    """As torch's allocator words it."""
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")):
        if count >= unit:
            return f"{count / unit:.2f} {name}"
    return f"{count:.0f} bytes"
