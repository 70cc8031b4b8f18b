"""What a simulation is asked to be. Child processes are handed the same record."""

from __future__ import annotations

import dataclasses
from typing import Any

_MOST_GPUS = 127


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


@dataclasses.dataclass(frozen=True)
class Options:
    gpus: int
    keep_going: bool = False
    faulty_links: tuple[tuple[int, int], ...] = ()
    model: GpuModel = GpuModel()

    def __post_init__(self) -> None:
        if isinstance(self.gpus, bool) or not isinstance(self.gpus, int):
            raise TypeError(f"gpus must be a whole number, not {self.gpus!r}")
        if not 0 <= self.gpus <= _MOST_GPUS:
            raise ValueError(f"gpus must be between 0 and {_MOST_GPUS}, the most that torch can index, not {self.gpus}")
        for link in self.faulty_links:
            if link[0] == link[1] or not set(link) <= set(range(self.gpus)):
                raise ValueError(f"a faulty link joins two of the {self.gpus} GPUs, which {link} does not")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Options:
        """The reverse of `dataclasses.asdict`. What is left out has its default."""
        links = tuple(map(tuple, fields.get("faulty_links", ())))
        return cls(**{**fields, "faulty_links": links, "model": GpuModel(**fields.get("model", {}))})
