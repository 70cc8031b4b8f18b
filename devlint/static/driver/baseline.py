"""A baseline: the findings that a code base had when it adopted devlint, which are not reported again.

An entry is a path, a rule, a function and the flagged code, never a line number, so that edits elsewhere do not revive
it. Version 1 recorded no function. Such an entry holds in the whole of its file, until an update checks that file.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from devlint.report.errors import UsageError, explained, reason
from devlint.report.finding import UNREADABLE, Finding, Place
from devlint.static.driver.disk import write_atomically

VERSION = 2

_LAYOUT = re.compile(r"#[^\n'\"]*\n|\s|,(?=\s*[)\]}])")  # What a formatter adds or takes away.
_ANY_SCOPE = "*"
_LOCK_SECONDS = 10  # An update holds the lock only while it reads and writes the file.


class Entry(NamedTuple):
    path: str  # Relative to the baseline's folder, with forward slashes.
    code: str
    scope: str
    source: str  # From the start of the row, which tells like findings apart.

    def matches(self, old: Entry) -> bool:
        """A formatter may have broken the row before the flagged code, or joined it to the row above."""
        shorter, longer = sorted((self.source, old.source), key=len)
        return old.scope in (self.scope, _ANY_SCOPE) and longer.endswith(shorter)


class Baseline:
    def __init__(self, path: str, *, may_be_new: bool = False) -> None:
        self.path = path
        self._folder = os.path.dirname(path)
        self._counts = _read(path, may_be_new)

    def new_among(self, findings: Iterable[Finding]) -> list[Finding]:
        left = self._counts.copy()

        def use_up(candidates: Iterable[Entry]) -> bool:
            for old in candidates:
                if left[old]:
                    left[old] -= 1
                    return True
            return False

        found = [(finding, self._entry(finding)) for finding in findings]
        unmatched = [(one, entry) for one, entry in found if not use_up([entry, entry._replace(scope=_ANY_SCOPE)])]
        spare: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
        for old in +left:
            spare[old.path, old.code].append(old)
        return [one for one, entry in unmatched if not use_up(filter(entry.matches, spare[entry.path, entry.code]))]

    def knows(self, code: str, statement: Place, scope: str) -> bool:
        """For a finding made at run time, which has no columns: whether an entry flags any part of its statement."""
        new = self._entry(Finding(code, "error", "", statement, scope=scope))
        alike = (old for old in self._counts if (old.path, old.code) == (new.path, code))
        return any(old.scope in (scope, _ANY_SCOPE) and old.source in new.source for old in alike)

    def update(self, findings: Iterable[Finding], was_checked: Callable[[str, str], bool]) -> int:
        """Replace the entries for which `was_checked(path, code)`, and drop those of files that are gone."""
        counts = Counter(self._entry(finding) for finding in findings if finding.code != UNREADABLE)
        with explained(f"{self.path}: the baseline cannot be written"):
            os.makedirs(self._folder, exist_ok=True)
            with _locked(self.path):
                for entry, count in _read(self.path, may_be_new=True).items():  # Another run may have added some.
                    path = os.path.normpath(os.path.join(self._folder, entry.path))
                    if not was_checked(path, entry.code) and os.path.exists(path):
                        counts[entry] = count
                entries = [{**entry._asdict(), "count": count} for entry, count in sorted(counts.items())]
                text = json.dumps({"version": VERSION, "findings": entries}, indent=2)
                write_atomically(self.path, text.encode() + b"\n")
        self._counts = counts
        return counts.total()

    def _entry(self, finding: Finding) -> Entry:
        place = finding.place
        flagged = "\n".join([*place.lines[:-1], *(line[: place.end_column - 1] for line in place.lines[-1:])])
        path = os.path.relpath(place.path, self._folder).replace(os.sep, "/")
        return Entry(path, finding.code, finding.scope, _LAYOUT.sub("", flagged).replace("'", '"'))


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """Making a folder is atomic on every system, network drives included."""
    lock, deadline = os.path.realpath(path) + ".lock", time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            os.mkdir(lock)
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise UsageError(f"{path}: another run is updating the baseline; if none is, delete {lock}") from None
            time.sleep(0.02)
    try:
        yield
    finally:
        os.rmdir(lock)


def _read(path: str, may_be_new: bool) -> Counter[Entry]:
    counts = Counter[Entry]()
    if may_be_new and os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{path}: a baseline must be a regular file")
    if may_be_new and not (os.path.exists(path) and os.path.getsize(path)):
        return counts
    try:
        with open(path, "rb") as file:
            document = json.load(file)
        if set(document) != {"version", "findings"} or not isinstance(document["findings"], list):
            raise ValueError
        version = document["version"]
        if version not in (1, VERSION):
            raise UsageError(f"{path}: this baseline has version {version}, and devlint reads 1 and {VERSION}")
        for item in document["findings"]:
            scope = _ANY_SCOPE if version == 1 else item["scope"]
            entry = Entry(str(item["path"]), str(item["code"]), str(scope), str(item["source"]))
            if entry.code != UNREADABLE:  # A file that was not checked never passes as clean.
                counts[entry] += int(item["count"])
    except FileNotFoundError:
        raise UsageError(f"{path}: there is no such baseline; make it with --update-baseline") from None
    except OSError as error:
        raise UsageError(f"{path}: the baseline cannot be read: {reason(error)}") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}: the baseline is not valid JSON: {error}") from None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise UsageError(f"{path}: this is not a baseline that devlint wrote") from None
    return +counts
