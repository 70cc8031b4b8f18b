"""A baseline: the findings that a code base had when it adopted devlint, which are not reported again.

An entry is a path, a rule and the flagged code, never a line number, so that edits elsewhere do not revive it.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from devlint.report.finding import UNREADABLE, Finding
from devlint.static.driver.disk import write_atomically
from devlint.static.driver.errors import UsageError, reason

VERSION = 1

_LAYOUT = re.compile(r"#[^\n'\"]*\n|\s|,(?=\s*[)\]}])")  # What a formatter adds or takes away.


class Entry(NamedTuple):
    path: str  # Relative to the baseline's folder, with forward slashes.
    code: str
    source: str


class Baseline:
    def __init__(self, path: str, *, may_be_new: bool = False) -> None:
        self.path = path
        self._folder = os.path.dirname(path)
        self._counts = Counter[Entry]() if may_be_new and not _has_content(path) else _read(path)

    def new_among(self, findings: Iterable[Finding]) -> list[Finding]:
        left = self._counts.copy()
        unmatched = []
        for finding in findings:
            entry = self._entry(finding)
            left[entry] -= 1
            if left[entry] < 0:
                unmatched.append(finding)
        # What precedes the flagged code on its row tells like findings apart, but a formatter may break the row there.
        spare: dict[tuple[str, str], list[str]] = {}
        for entry, count in left.items():
            spare.setdefault((entry.path, entry.code), []).extend([entry.source] * min(count, len(unmatched)))
        new = []
        for finding in unmatched:
            path, code, flagged = self._entry(finding, finding.place.column - 1)
            sources = spare.get((path, code), [])
            match = next((source for source in sources if flagged and source.endswith(flagged)), None)
            if match is None:
                new.append(finding)
            else:
                sources.remove(match)
        return new

    def update(self, findings: Iterable[Finding], was_checked: Callable[[str, str], bool]) -> int:
        """Replace the entries for which `was_checked(path, code)`, and drop those of files that are gone."""
        counts = Counter(self._entry(finding) for finding in findings if finding.code != UNREADABLE)
        for entry, count in self._counts.items():
            path = os.path.normpath(os.path.join(self._folder, entry.path))
            if not was_checked(path, entry.code) and os.path.exists(path):
                counts[entry] = count
        entries = [{**entry._asdict(), "count": count} for entry, count in sorted(counts.items())]
        try:
            os.makedirs(self._folder, exist_ok=True)
            write_atomically(
                self.path, json.dumps({"version": VERSION, "findings": entries}, indent=2).encode() + b"\n"
            )
        except OSError as error:
            raise UsageError(f"{self.path}: the baseline cannot be written: {reason(error)}") from None
        self._counts = counts
        return counts.total()

    def _entry(self, finding: Finding, start: int = 0) -> Entry:
        place = finding.place
        flagged = "\n".join([*place.lines[:-1], *(line[: place.end_column - 1] for line in place.lines[-1:])])
        path = os.path.relpath(place.path, self._folder).replace(os.sep, "/")
        return Entry(path, finding.code, _LAYOUT.sub("", flagged[start:]).replace("'", '"'))


def _has_content(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


def _read(path: str) -> Counter[Entry]:
    try:
        with open(path, "rb") as file:
            document = json.load(file)
        if document["version"] != VERSION:
            raise UsageError(f"{path}: this baseline has version {document['version']}, and devlint reads {VERSION}")
        counts = Counter[Entry]()
        for item in document["findings"]:
            if item["code"] != UNREADABLE:  # A file that was not checked never passes as clean.
                counts[Entry(str(item["path"]), str(item["code"]), str(item["source"]))] += int(item["count"])
    except FileNotFoundError:
        raise UsageError(f"{path}: there is no such baseline; make it with --update-baseline") from None
    except OSError as error:
        raise UsageError(f"{path}: the baseline cannot be read: {reason(error)}") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}: the baseline is not valid JSON: {error}") from None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise UsageError(f"{path}: this is not a baseline that devlint wrote") from None
    return counts
