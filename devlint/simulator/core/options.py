"""What a simulation is asked to be. Child processes are handed the same record."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal

from devlint.knowledge.gpus import GpuModel

_MOST_GPUS = 127


@dataclasses.dataclass(frozen=True)
class Options:
    gpus: int
    keep_going: bool = False
    faulty_links: tuple[tuple[int, int], ...] = ()
    model: GpuModel = dataclasses.field(default_factory=GpuModel)
    memory: Literal["ignored", "counted", "limited"] = "ignored"  # The limit is the model's `total_memory`.
    values: bool = True  # Without them, large tensors are hollow, and must not outlive the simulation.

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
