"""A finding, which is one cause with all the tensors that it affects, and its wording."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from devlint.knowledge.catalog import Severity
from devlint.live.frames import Place
from devlint.runtime.errors import Mismatch
from devlint.text import harmless, table

_LISTED = 12


class Offender(NamedTuple):
    name: str
    device: torch.device
    expected: torch.device
    aliases: tuple[str, ...] = ()  # Other names by which `ignore=` may refer to it.
    problem: str = ""


class Event(NamedTuple):
    """A line of the user's that led to a finding."""

    label: str
    place: Place | None


@dataclass(frozen=True)
class Finding:
    code: str
    summary: str  # `{count}` stands for the number of offenders, and `{one|many}` for the wording that fits it.
    help: str
    offenders: Sequence[Offender] = ()
    trail: Sequence[Event] = ()
    severity: Severity = "error"

    def mismatches(self) -> list[Mismatch]:
        return [Mismatch(o.name, o.device, o.expected, self.code, self.severity, o.problem) for o in self.offenders]

    def cause(self) -> Hashable:
        """Equal for findings that are one mistake seen again."""
        first = self.offenders[0] if self.offenders else None
        return self.code, self.help, first, tuple(self.trail)

    def render(self) -> str:
        listed = table([(mismatch.name, mismatch.describe()) for mismatch in self.mismatches()[:_LISTED]], "  ")
        if len(self.offenders) > _LISTED:
            listed.append(f"  ... and {len(self.offenders) - _LISTED} more")
        trail = table([(label, str(place), place.source()) for label, place in self.trail if place], "  ")
        heading = f"{self.code} {_rank()}{_counted(self.summary, len(self.offenders))}"
        parts = [harmless(heading)], listed, trail, [f"help: {harmless(self.help)}"]
        return "\n\n".join("\n".join(part) for part in parts if part)


def listing(things: Iterable[object]) -> str:
    """`cpu and cuda:0`: each distinct thing once, in order."""
    return " and ".join(dict.fromkeys(map(str, things)))


def _counted(summary: str, count: int) -> str:
    summary = summary.replace("{count}", str(count))
    return re.sub(r"\{([^{}|]*)\|([^{}|]*)\}", lambda choice: choice[1 if count == 1 else 2], summary)


def _rank() -> str:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return f"[rank {torch.distributed.get_rank()}] "
    # torchrun sets both, before the process group exists and after it is gone.
    return f"[rank {os.environ['RANK']}] " if "RANK" in os.environ and "WORLD_SIZE" in os.environ else ""
