"""Run the probe under a time limit, and gather what it says."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Literal, NamedTuple

PROBE = (sys.executable, os.path.join(os.path.dirname(os.path.abspath(__file__)), "probe.py"))

Outcome = Literal["intact", "corrupt", "error", "hang", "no memory"]


class Link(NamedTuple):
    source: int
    destination: int
    route: Literal["host", "direct"]  # The control goes first, so a failure on "host" means that direct was not tried.
    outcome: Outcome
    detail: str = ""

    @property
    def is_bad(self) -> bool:
        return self.outcome in ("corrupt", "error", "hang")


@dataclass
class Examination:
    machine: dict[str, Any] | None = None
    gpus: dict[int, str] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    failure: str | None = None  # Why the probe did not finish, if no link is to blame.


def examine(timeout: float, probe: Sequence[str] = PROBE) -> Examination:
    """`timeout` applies to each piece of work, so that a machine with many GPUs is not failed for having many links."""
    found = Examination()
    last: dict[str, Any] = {}
    for event in _events(probe, timeout):
        kind = event["event"]
        if kind == "machine":
            found.machine = event
        elif kind == "gpu":
            found.gpus[event["index"]] = event["description"]
        elif last.get("event") == "copying" and kind in ("copied", "hang", "error"):
            outcome, detail = event.get("outcome", kind), event.get("detail", "")
            found.links.append(Link(last["source"], last["destination"], last["route"], outcome, detail))
        elif kind in ("hang", "error"):
            doing = f"starting cuda:{last['index']}" if last.get("event") == "starting" else "loading torch"
            found.failure = f"{doing} failed: {event['detail']}"
        last = event
    return found


def _events(probe: Sequence[str], timeout: float) -> Iterator[dict[str, Any]]:
    """The probe's events. If it does not get to "done", the last is a "hang" or an "error"."""
    lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    with tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(probe, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr)
        threading.Thread(target=_forward, args=(process.stdout, lines), daemon=True).start()
        try:
            while (line := lines.get(timeout=timeout)) is not None:
                event = json.loads(line)
                if event["event"] == "done":
                    return
                yield event
            status = process.wait(timeout)
            stderr.seek(0)
            said = stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            yield {"event": "error", "detail": said or f"the test process ended with status {status}"}
        except (queue.Empty, subprocess.TimeoutExpired):
            yield {"event": "hang", "detail": f"no answer in {timeout:g} s"}
        finally:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # A process stuck in the driver cannot be killed.
                process.wait(5)


def _forward(stream: IO[bytes], lines: queue.SimpleQueue[bytes | None]) -> None:
    with stream:
        for line in stream:
            if line.startswith(b'{"event"'):
                lines.put(line)
    lines.put(None)
