"""What the server and its worker send each other."""

from __future__ import annotations

import pickle
import struct
from typing import NamedTuple

from devlint.report.finding import Edit, Finding, Place, Related

LENGTH = struct.Struct("<Q")


class Snapshot(NamedTuple):
    revision: int  # Goes up with any change.
    disk_revision: int  # Goes up when files that are not open may have changed.
    buffers: dict[str, bytes]  # Each open file as it would be saved.


class Rows(NamedTuple):
    """Counted as in a Place, with both ends included."""

    cell: int
    first: int
    last: int

    def touch(self, place: Place) -> bool:
        return place.cell == self.cell and place.row <= self.last and self.first <= place.end_row


class Checked(NamedTuple):
    findings: tuple[Finding, ...] = ()
    gaps: tuple[Related, ...] = ()  # Code that was not checked, and why.
    trouble: str = ""  # Why nothing was.
    settings: frozenset[str] = frozenset()  # The configuration files and baselines.


class Remedy(NamedTuple):
    finding: Finding
    title: str
    edits: tuple[Edit, ...]
    is_safe_fix: bool


class Location(NamedTuple):
    device: str
    condition: str  # Empty for always.
    cause: Related | None


class Described(NamedTuple):
    place: Place
    locations: tuple[Location, ...]


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data
