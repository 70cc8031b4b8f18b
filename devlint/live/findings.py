"""The one record of a finding, which the guard and the simulator make and `devlint run` keeps. It is worded last."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from devlint.knowledge.catalog import Severity
from devlint.live.frames import Place, author
from devlint.text import harmless, table

if TYPE_CHECKING:
    import torch

_LISTED = 12
_ATTACHED = "_devlint_findings"  # An attribute of the exception or warning that tells of them.


class Event(NamedTuple):
    """A line of the user's that led to a finding."""

    label: str
    place: Place | None


class Offender(NamedTuple):
    """One of a finding's tensors."""

    name: str
    device: torch.device
    expected: torch.device
    aliases: tuple[str, ...] = ()  # Other names by which `ignore=` may refer to it.
    problem: str = ""  # What to say of it, where the two devices do not say enough.
    trail: Sequence[Event] = ()  # The lines that put it there.

    def describe(self) -> str:
        return self.problem or f"is on {self.device}, expected {self.expected}"


def _rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    # torchrun sets both, before the process group exists and after it is gone.
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else None


@dataclass(frozen=True)
class Finding:
    """One cause, with all the tensors that it affects."""

    code: str
    summary: str  # `{count}` stands for the number of offenders, and `{one|many}` for the wording that fits it.
    help: str  # Empty where no advice fits.
    offenders: Sequence[Offender] = ()
    trail: Sequence[Event] = ()
    severity: Severity = "error"
    rank: int | None = field(default_factory=_rank)
    # Only the simulator is there when an operation fails, and can fill these in.
    stack: Sequence[Place] = ()  # The user's failing line, then its callers.
    failed_in: Place | None = None  # A library's line below those.
    to_edit: Place | None = (
        None  # For a mismatch: the line in the misplaced operand's trail to change, or the failing one.
    )
    root: str = ""  # What all the failures that this bug causes have in common.
    passed_over: bool = False  # The program went on, under keep_going.

    @property
    def cause(self) -> str:
        """Equal for findings that are one mistake seen again, in any process and on any GPU."""
        first = [offender.name for offender in self.offenders[:1]]
        return self.root or repr((self.code, self.severity, first, list(self.trail)))

    @property
    def message(self) -> str:
        count = len(self.offenders)
        summary = self.summary.replace("{count}", str(count))
        return re.sub(r"\{([^{}|]*)\|([^{}|]*)\}", lambda choice: choice[1 if count == 1 else 2], summary)

    @property
    def filename(self) -> str:
        return self.stack[0].filename

    @property
    def line(self) -> int:
        return self.stack[0].line

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(Operand(offender.name, str(offender.device)) for offender in self.offenders)

    @property
    def report(self) -> str:
        blocks = [*(_failure(self) if self.stack else _listing(self)), _rows(self.trail)]
        blocks.append([f"help: {self.help}"] if self.help else [])
        return "\n\n".join("\n".join(map(harmless, block)) for block in blocks if block)

    def __str__(self) -> str:
        return self.report

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Finding:
        """From `vars(finding)`. The devices stay names, since the process that reads it may have no torch."""

        def events(rows: Any) -> list[Event]:
            return [Event(label, place and Place(*place)) for label, place in rows]

        raw = cls(**fields)
        offenders = [Offender(*row)._replace(trail=events(row[-1])) for row in raw.offenders]
        stack = [Place(*row) for row in raw.stack]
        failed_in, to_edit = (row and Place(*row) for row in (raw.failed_in, raw.to_edit))
        trail = events(raw.trail)
        return replace(raw, offenders=offenders, trail=trail, stack=stack, failed_in=failed_in, to_edit=to_edit)


class Operand(NamedTuple):
    name: str
    device: str


def attach(error: BaseException, findings: Iterable[Finding]) -> None:
    vars(error)[_ATTACHED] = tuple(findings)


def attached_to(error: BaseException) -> tuple[Finding, ...]:
    return tuple(vars(error).get(_ATTACHED, ()))


def listing(things: Iterable[object]) -> str:
    """`cpu and cuda:0`: each distinct thing once, in order."""
    return " and ".join(dict.fromkeys(map(str, things)))


def _listing(finding: Finding) -> list[list[str]]:
    """The guard's form: a row for each tensor."""
    rank = "" if finding.rank is None else f"[rank {finding.rank}] "
    rows = table([(offender.name, offender.describe()) for offender in finding.offenders[:_LISTED]], "  ")
    if len(finding.offenders) > _LISTED:
        rows.append(f"  ... and {len(finding.offenders) - _LISTED} more")
    return [[f"{finding.code} {rank}{finding.message}"], rows]


def _failure(finding: Finding) -> list[list[str]]:
    """The simulator's form. The arrow marks the line to edit."""
    headline = f"{finding.severity}[{finding.code}]: {finding.message}"
    first = "fails at" if finding.to_edit else "-->"
    calls = [Event("called from" if index else first, place) for index, place in enumerate(finding.stack)]
    library = [Event("failed in", finding.failed_in)]
    if finding.to_edit is None:
        operands = [[f"  {offender.describe()}", *_rows(offender.trail, "    ")] for offender in finding.offenders]
        return [[headline, *_rows(calls), *_rows(library)], *operands]
    misplaced, *others = sorted(finding.offenders, key=lambda offender: offender.device == offender.expected)
    story = [*misplaced.trail, calls[0], *(Event(f"  {label}", place) for label, place in calls[1:])]
    marked = [event for event in story if event.place == finding.to_edit]
    edit = calls[0] if calls[0] in marked else marked[0]
    story = [Event(f"{'-->' if event is edit else '   '} {event.label}", event.place) for event in story]
    lines = [_one_line(other) for other in others]
    return [[headline, *_rows(story), *_rows(library, "      ")], lines]


def _one_line(offender: Offender) -> str:
    history = [Event(f"{offender.describe()}, {label}", place) for label, place in offender.trail]
    return next(iter(_rows(history)), f"  {offender.describe()}")


def _rows(events: Iterable[Event], indent: str = "  ") -> list[str]:
    rows = [(label, place) for label, place in events if place]
    # A library's long path must not push the user's source off the screen.
    width = max((len(str(place)) for _, place in rows if author(place.filename) != "library"), default=0)
    return table([(label, f"{place!s:{width}}  {place.source()}") for label, place in rows], indent)
