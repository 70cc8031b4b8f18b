"""Follow each device error from its raising until it escapes, or the program has caught it and gone on."""

from __future__ import annotations

import os
import sys
import threading
from typing import NamedTuple

from devlint.launch import handlers
from devlint.launch.ledger import Ledger
from devlint.live.findings import Finding
from devlint.live.raised import chain


class _InFlight(NamedTuple):
    error: BaseException
    finding: Finding
    place: str
    under_test: bool


class Caught:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._latest: dict[tuple[int, int], _InFlight] = {}  # By process and thread.

    def raised(self, error: BaseException, finding: Finding, place: str) -> None:
        """It counts from now, in case the process is killed before it can be judged."""
        earlier = self._latest.get(_here())
        if earlier and earlier.error is error:
            return
        if earlier and _is_being_handled(earlier.error):
            self.superseded_by(earlier.error)
        self.settle()
        self._ledger.record("raised", finding, place)
        self._latest[_here()] = _InFlight(error, finding, place, handlers.is_under_test())

    def superseded_by(self, error: BaseException) -> None:
        """Whatever led to `error` is reported through it."""
        for key, flight in list(self._latest.items()):
            if any(link is flight.error for link in chain(error)):
                self._ledger.record("excused", flight.finding)
                del self._latest[key]

    def settle(self) -> None:
        """Judge this thread's last error, if the program is done with it."""
        flight = self._latest.get(_here()) if self._latest else None
        if flight and not _is_being_handled(flight.error):
            self._judge(self._latest.pop(_here()))

    def settle_all(self) -> None:
        while self._latest:
            (process, _), flight = self._latest.popitem()
            if process == os.getpid():
                self._judge(flight)

    def _judge(self, flight: _InFlight) -> None:
        lacks_gpu = flight.finding.code == "DVL022" and not flight.finding.offenders  # It names one that is not there.
        outcome = handlers.judge(flight.error, flight.under_test, lacks_gpu)
        self._ledger.record(outcome, flight.finding, flight.place)


def _here() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _is_being_handled(error: BaseException) -> bool:
    return any(link is error for link in chain(sys.exc_info()[1]))
