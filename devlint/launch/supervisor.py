"""Run the program as a child and outlive it, for a verdict that needs more than the closing line."""

from __future__ import annotations

import contextlib
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence

from devlint.launch import handover, program, verdict
from devlint.launch.ledger import Ledger
from devlint.launch.options import Options

_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def signals_to(handler: Callable[[int], object]) -> Iterator[None]:
    """Those that would end this process. One that it was told to ignore, as by nohup, stays ignored."""
    numbers = [number for number in _ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda received, _: handler(received)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def ending_of(ledger: Ledger, returncode: int) -> verdict.Ending:
    """As the main process noted it, if it could."""
    noted = ledger.notes("ending").get("")
    if noted and returncode >= 0:
        return verdict.Ending(*noted)
    return verdict.Ending(128 - returncode if returncode < 0 else returncode)


def supervise(options: Options, arguments: Sequence[str], stdout: int | None) -> tuple[int, verdict.Seen]:
    """Behaves as `hand_over` does, and gives the exit status and what was seen."""
    options, command = handover.prepare(options._replace(is_supervised=True), arguments)
    ledger = Ledger(options.ledger)
    try:
        process = subprocess.Popen(command, stdout=stdout, close_fds=False)
        # A terminal sends Ctrl-C to both processes.
        with signals_to(lambda number: None if number == signal.SIGINT else process.send_signal(number)):
            ending = ending_of(ledger, process.wait())
        status, text = verdict.judge(options, ledger, ending)
        program.say(text)
        return status, verdict.gather(options, ledger, ending)
    finally:
        ledger.remove()
