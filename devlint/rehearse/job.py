"""One run of the job, as a child that is followed to its end. No process of it outlives the run."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Sequence
from subprocess import DEVNULL, Popen
from typing import BinaryIO

import psutil

from devlint.launch import handover, verdict
from devlint.launch.ledger import Count, Ledger
from devlint.launch.options import Options
from devlint.launch.supervisor import ending_of
from devlint.rehearse.console import Console
from devlint.rehearse.leftovers import Leftovers, end_processes
from devlint.rehearse.runs import Run
from devlint.text import counted

_POLL = 0.05
_KILLED = -getattr(signal, "SIGKILL", -signal.SIGTERM)  # The return code after psutil's `kill`.
_BETWEEN_LOOKS = 0.25  # Seconds. A look reads the ledger and lists the machine's processes.
_TO_OBEY_CTRL_C = 3.0
_TO_STOP_ITSELF = 120.0  # Beyond --max-seconds. It cannot if it has replaced itself, or holds the interpreter's lock.
_LAST_WORDS = 4096  # Bytes.


class Jobs:
    """Runs the job as often as asked. Each ledger lasts until the leftovers are cleared."""

    def __init__(self, console: Console, leftovers: Leftovers) -> None:
        self.console, self.leftovers = console, leftovers
        self._kill_at: float | None = None

    @property
    def interrupted(self) -> bool:
        return self._kill_at is not None

    def on_signal(self, number: int) -> None:
        """A terminal sends Ctrl-C to the job too, which gets a moment to show where it was."""
        is_patient = number == signal.SIGINT and self._kill_at is None
        self._kill_at = time.monotonic() + _TO_OBEY_CTRL_C * is_patient

    def run(
        self, options: Options, arguments: Sequence[str], give_up: Callable[[Ledger], bool] = lambda _: False
    ) -> Run:
        options, command = handover.prepare(options, arguments)
        ledger = Ledger(options.ledger)
        self.leftovers.add(options.ledger, "ledger")
        with contextlib.ExitStack() as stack:
            # Files, since a pipe that a stray child keeps open would never end.
            paths = [os.path.join(options.ledger, name) for name in ("stdout", "stderr")]
            stdout, stderr = (stack.enter_context(open(path, "ab")) for path in paths)
            streams = [stack.enter_context(open(path, "rb")) for path in paths]
            process = Popen(command, stdin=DEVNULL, stdout=stdout, stderr=stderr)
            deadline = time.monotonic() + (options.max_seconds or math.inf) + _TO_STOP_ITSELF
            self._follow(process, ledger, streams, lambda it: time.monotonic() > deadline or give_up(it))
            streams[1].seek(max(streams[1].seek(0, os.SEEK_END) - _LAST_WORDS, 0))
            last_words = streams[1].read().decode(errors="replace")
        ending = ending_of(ledger, process.returncode)
        if time.monotonic() > deadline and process.returncode == _KILLED:
            ending = verdict.Ending(stopped_by=f"--max-seconds {options.max_seconds:g}")
        seen = verdict.gather(options, ledger, ending)
        return Run(options, ledger, ending, seen, last_words, self.interrupted)

    def _follow(
        self, process: Popen[bytes], ledger: Ledger, streams: Sequence[BinaryIO], give_up: Callable[[Ledger], bool]
    ) -> None:
        began = looked = time.monotonic()
        family = {root := psutil.Process(process.pid)}
        try:
            while process.poll() is None and (self._kill_at is None or time.monotonic() < self._kill_at):
                time.sleep(_POLL)
                if time.monotonic() - looked > _BETWEEN_LOOKS:
                    looked = time.monotonic()
                    family |= _below(root)
                    self._echo(streams, whole_lines=True)
                    self.console.progress(_progress(ledger, looked - began))
                    if give_up(ledger):
                        break
        finally:
            for each in family.union(*map(_below, family)):
                with contextlib.suppress(psutil.Error):
                    each.kill()
            process.wait()
            end_processes(ledger)
            self._echo(streams, whole_lines=False)
            self.console.progress("")

    def _echo(self, streams: Sequence[BinaryIO], whole_lines: bool) -> None:
        for stream in streams:
            data = stream.read()
            if whole_lines:  # The line of progress would erase a half.
                rest = len(data.rpartition(b"\n")[2])
                data = data[: len(data) - rest]
                stream.seek(-rest, os.SEEK_CUR)
            elif data and not data.endswith(b"\n"):
                data += b"\n"
            self.console.job_wrote(data, to_stderr=stream is streams[1])


def _below(process: psutil.Process) -> set[psutil.Process]:
    try:
        return set(process.children(recursive=True))
    except psutil.Error:  # It has ended.
        return set()


def _progress(ledger: Ledger, seconds: float) -> str:
    processes = ledger.all_counts()
    nouns = {Count.STEPS: "step", Count.SAVES: "save", Count.LOADS: "load"}
    counts = [counted(max((each[slot] for each in processes), default=0), noun) for slot, noun in nouns.items()]
    return f"devlint: {seconds:.0f} s, {', '.join(counts)}, {counted(len(ledger.findings('error')), 'error')}"
