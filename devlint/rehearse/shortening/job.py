"""What a process knows of the whole job, and how its ranks come to the same decision."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from devlint.launch.ledger import Count, Ledger


class Watch:
    """Told of one run of a loop or a loader, so that it can allow for what is left out. This one does not."""

    def between_turns(self) -> None:
        pass

    def full_batch(self, batch: object) -> None:
        pass

    def needs_more(self, trains: bool) -> bool:
        return False

    def leaves_out(self, turns: int | None) -> None:
        """Replaces what was said before. None is an unknown number."""

    def goes_on(self) -> None:
        """After a skip. What is left out later is judged afresh, and added."""


class Job:
    def __init__(self, ledger: Ledger, folder: str) -> None:
        self._ledger, self._folder = ledger, Path(folder)
        self._said: dict[str, str] = {}
        self.watch: Callable[[str], Watch] = lambda what: Watch()

    def say(self, key: str, sentence: str) -> None:
        if self._said.get(key) != sentence:
            self._said[key] = sentence
            self._ledger.note("shortened", key, sentence)

    @property
    def has_shortened(self) -> bool:
        return bool(self._said)

    @property
    def has_saved(self) -> bool:
        return any(counts[Count.SAVES] for counts in self._ledger.all_counts())

    def publish(self, key: str, value: Any) -> None:
        """This rank's, in place of its last."""
        with contextlib.suppress(OSError):
            self._draft(value).replace(self._file(key, _distributed().get_rank()))

    def published(self, key: str) -> list[Any]:
        """By the ranks that have got that far."""
        files = [self._file(key, rank) for rank in range(ranks())]
        return [json.loads(file.read_bytes()) for file in files if file.exists()]

    def agree(self, key: str, proposal: Any) -> Any:
        """The first rank to ask decides. None waits for another, which would hide a hang or make one."""
        file = self._file(key, "agreed")
        with contextlib.suppress(FileExistsError):
            os.link(self._draft(proposal), file)
        return json.loads(file.read_bytes())

    def _file(self, key: str, who: object) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()}.{who}.shortening"

    def _draft(self, value: Any) -> Path:
        draft = self._folder / f"{os.urandom(8).hex()}.draft"
        draft.write_text(json.dumps(value), encoding="ascii")
        return draft


current: Job


def _distributed() -> Any:
    return sys.modules.get("torch.distributed")


def ranks() -> int:
    dist = _distributed()
    return int(dist.get_world_size()) if dist and dist.is_available() and dist.is_initialized() else 1
