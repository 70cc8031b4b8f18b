"""The opening and closing lines."""

from __future__ import annotations

import contextlib
import os

from devlint.launch import program
from devlint.launch.ledger import Count, Ledger
from devlint.launch.options import Options


def say(text: str) -> None:
    """To the real stderr, whatever `sys.stderr` has become, and in one write, so that ranks do not interleave."""
    program.flush_streams()
    data = f"{text}\n".encode(errors="backslashreplace")
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(2, data) :]


def opening(options: Options) -> str:
    if options.gpus is None:
        return "devlint: guarding every model and optimizer on this machine's devices. Files written are real."
    machine = counted(options.gpus, "GPU") if options.gpus else "a machine with no GPU"
    return f"devlint: simulating {machine} on the CPU. Files written are real."


def closing(options: Options, ledger: Ledger, stopped_by: str | None, status: int) -> str:
    processes = ledger.all_counts()
    activity = (Count.STEPS, Count.SAVES, Count.LOADS)
    steps, saves, loads = (sum(counts[slot] for counts in processes) for slot in activity)
    active = sum(any(counts[slot] for slot in activity) for counts in processes)
    errors, warnings = ledger.findings("error"), ledger.findings("warning")

    found = [counted(len(kind), noun) for kind, noun in ((errors, "device error"), (warnings, "warning")) if kind]
    line = f"devlint: {'found ' + ' and '.join(found) if found else 'no findings'}"
    line += f" in {counted(steps, 'step')}, {counted(saves, 'save')} and {counted(loads, 'load')}"
    sentences = [f"{line} across {active} processes" if active > 1 else line]
    if stopped_by:
        sentences.append(f"Stopped by {stopped_by}")
    if status and not errors:
        sentences.append("The program did not end successfully")
    if ledger.findings("limit"):
        sentences.append("Part of the program could not be simulated")
    if not errors and (caught := ledger.findings("raised")):
        sentences.append(f"The program caught {counted(len(caught), 'device error')}, last at {caught[-1].place}")
    if not processes:
        sentences.append("The program never imported torch, so nothing touched a GPU")
    elif not errors and not any(counts[Count.TOUCHED_GPU] for counts in processes):
        sentences.append("Note that nothing touched a GPU" + ": check the program's device option" * bool(options.gpus))
    return ". ".join(sentences) + "."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
