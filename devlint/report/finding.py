"""A finding as it is reported and cached: plain data, with the source lines that it shows."""

from __future__ import annotations

from typing import NamedTuple

from devlint.knowledge.catalog import Severity

UNREADABLE = "DVL900"
UNUSED_SUPPRESSION = "DVL901"
INVALID_SUPPRESSION = "DVL902"


class Place(NamedTuple):
    """A stretch of source. Rows and columns start at 1, columns count characters, and the end is just past it."""

    path: str  # Absolute.
    cell: int  # In a notebook, the cell's number among all cells, from 1; rows then count within it. Otherwise 0.
    row: int
    column: int
    end_row: int
    end_column: int
    lines: tuple[str, ...] = ()  # The text of its rows, where there is any to show.


class Related(NamedTuple):
    place: Place
    message: str


class Edit(NamedTuple):
    place: Place
    content: str  # With "\n" for line ends, whichever the file uses.


class Fix(NamedTuple):
    message: str
    safe: bool
    edits: tuple[Edit, ...]  # In order, and all in one file, which may be that of the cause.
    # It is right only if no other file uses these global names of its file, or these attributes, written `.name`.
    private: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        return self.edits[0].place.path


class Finding(NamedTuple):
    code: str
    severity: Severity
    message: str
    place: Place
    label: str = ""  # What happens at `place`.
    related: tuple[Related, ...] = ()  # The cause first.
    help: str = ""
    cause: Place | None = None
    fix: Fix | None = None
    scope: str = ""  # The function or class that holds `place`, as in "Net.forward".


def in_order(finding: Finding) -> tuple[Place, str, str]:
    """The sort key of all output."""
    return finding.place, finding.code, finding.message
