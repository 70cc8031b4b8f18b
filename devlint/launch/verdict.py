"""The opening line, the closing lines and the exit status."""

from __future__ import annotations

import os
from typing import NamedTuple

from devlint.launch.ledger import Count, Entry, Ledger
from devlint.launch.options import Options
from devlint.launch.wanted import is_wanted
from devlint.live.findings import Finding
from devlint.text import counted, harmless

INCONCLUSIVE = 3
_MOST_NAMED = 3
_STARTING_FOLDER = os.path.join(os.getcwd(), "")  # The program may leave it.


class Ending(NamedTuple):
    status: int = 0  # The program's.
    stopped_by: str | None = None
    stuck: bool = False


class Seen(NamedTuple):
    """What a ledger holds, less the findings that the project does not want."""

    errors: list[Entry]
    caught: list[Entry]
    warnings: list[Entry]
    waived: list[Entry]
    processes: list[tuple[int, ...]]
    totals: dict[Count, int]
    doubts: list[str]

    @property
    def findings(self) -> list[Finding]:
        entries = (*self.errors, *self.caught, *self.warnings)
        return [entry.about for entry in entries if isinstance(entry.about, Finding)]


def gather(options: Options, ledger: Ledger, ending: Ending) -> Seen:
    processes = ledger.all_counts()
    totals = {slot: sum(counts[slot] for counts in processes) for slot in Count}
    errors = ledger.findings("error")
    groups = errors, _caught(ledger, errors, ending), ledger.findings("warning")
    waived = [entry for group in groups for entry in group if not is_wanted(options.program, entry.about)]
    errors, caught, warnings = ([entry for entry in group if entry not in waived] for group in groups)
    doubts = _doubts(options, ledger, ending, totals, bool(processes))
    return Seen(errors, caught, warnings, waived, processes, totals, doubts)


def opening(options: Options) -> str:
    if options.gpus is None:
        return "devlint: guarding every model and optimizer on this machine's devices. Files are written in place."
    machine = counted(options.gpus, "GPU") if options.gpus else "a machine with no GPU"
    files = "Existing files are left as they are" if options.scratch else "Files are written in place"
    return f"devlint: simulating {machine} on the CPU. {files}."


def judge(options: Options, ledger: Ledger, ending: Ending) -> tuple[int, str]:
    """The exit status, and the closing lines."""
    errors, caught, warnings, waived, processes, totals, doubts = gather(options, ledger, ending)
    crashes = ledger.findings("crash")
    details = [f"devlint: the program caught this error{_at(each)}:\n{each.text}" for each in caught if each.text]
    details += [f"devlint: a worker raised {harmless(each.text)}{_at(each)}" for each in crashes if each.text]

    if skipped := ledger.notes("skipped"):
        details.append("\n  ".join(["devlint: these shell lines were skipped:", *map(harmless, skipped)]))

    is_failure = bool(errors or caught or crashes)
    if is_failure or (ending.status and not ledger.findings("limit")):
        status = ending.status or 1
    else:
        status = INCONCLUSIVE if doubts else 0
    if (ending.stuck or _stopped_too_soon(ending, totals)) and (waiting := ledger.findings("waiting")):
        details.append(
            "\n  ".join(["devlint: the stop found the program here:", *sorted(each.text for each in waiting)])
        )

    sentences = [_findings(len(errors) + len(caught), len(warnings), processes, totals)]
    if waived:
        sentences.append(left_aside(waived))
    if ending.stopped_by:
        sentences.append(f"Stopped by {ending.stopped_by}")
    if caught:
        sentences.append(f"The program caught {counted(len(caught), 'device error')}")
    if crashes:
        sentences.append("A worker failed with an exception of its own")
    elif ending.status and status != INCONCLUSIVE and not is_failure:
        sentences.append("The program did not end successfully")
    if status == INCONCLUSIVE and doubts:
        sentences.append(f"Inconclusive: {'; '.join(doubts)}")
    elif doubts and not errors and not caught:
        sentences.append(f"Note that {'; '.join(doubts)}")
    elif not processes:
        sentences.append("The program never imported torch")
    elif options.gpus is None and not totals[Count.TOUCHED_GPU] and not is_failure:
        sentences.append("Note that nothing touched a GPU")
    sentences += unchecked(ledger) + _files(options, ledger)
    return status, "".join(f"\n{each}\n\n" for each in details) + ". ".join(sentences) + "."


def left_aside(waived: list[Entry]) -> str:
    return f"Comments, settings or the baseline hid {counted(len({entry.key for entry in waived}), 'finding')}"


def _at(finding: Entry) -> str:
    return f" at {harmless(finding.place)}" if finding.place else ""


def _caught(ledger: Ledger, errors: list[Entry], ending: Ending) -> list[Entry]:
    """Those that no test expected and no fallback made good. One that was never judged counts."""
    judged = {finding.key for kind in ("caught", "excused", "tested") for finding in ledger.findings(kind)}
    counting = ledger.findings("caught") + [each for each in ledger.findings("raised") if each.key not in judged]
    counting += ledger.findings("tested") if ending.status else []
    reported = {finding.key for finding in errors}
    return list({finding.key: finding for finding in counting if finding.key not in reported}.values())


def _findings(errors: int, warnings: int, processes: list[tuple[int, ...]], totals: dict[Count, int]) -> str:
    activity = {Count.STEPS: "step", Count.SAVES: "save", Count.LOADS: "load"}
    found = [counted(number, noun) for number, noun in ((errors, "device error"), (warnings, "warning")) if number]
    steps, saves, loads = (counted(totals[slot], noun) for slot, noun in activity.items())
    line = f"devlint: {'found ' + ' and '.join(found) if found else 'no findings'} in {steps}, {saves} and {loads}"
    active = sum(any(counts[slot] for slot in activity) for counts in processes)
    return f"{line} across {active} processes" if active > 1 else line


def _stopped_too_soon(ending: Ending, totals: dict[Count, int]) -> bool:
    return bool(ending.stopped_by) and not totals[Count.STEPS] and not totals[Count.BACKWARD_PASSES]


def _doubts(options: Options, ledger: Ledger, ending: Ending, totals: dict[Count, int], has_torch: bool) -> list[str]:
    """Why "no findings" would mean little."""
    doubts = []
    if limits := ledger.findings("limit") + ledger.findings("limit met"):
        what = limits[0].text.partition(". This is a limit")[0].removeprefix("devlint cannot simulate ")
        doubts.append(f"part of the program could not be simulated ({harmless(what)})")
    if _stopped_too_soon(ending, totals):
        doubts.append("the stop came before any step or backward pass")
    if ending.stuck:
        doubts.append("the job was stuck")
    if options.gpus and not totals[Count.TOUCHED_GPU]:
        hint = "check the program's device option" if has_torch else "the program never imported torch"
        doubts.append(f"nothing touched a GPU ({hint})")
    return doubts


def unchecked(ledger: Ledger) -> list[str]:
    sentences = []
    if left_out := ledger.left_out():
        sentences.append(f"A Python child was not simulated or guarded, and wrote in place: {_some(left_out)}")
    if ledger.findings("unguarded"):
        sentences.append("The guard was turned off by DEVLINT_DISABLE")
    return sentences


def _files(options: Options, ledger: Ledger) -> list[str]:
    sentences = []
    if unfinished := ledger.findings("unfinished"):
        sentences.append(
            f"Still open at the stop, so perhaps incomplete: {_some([_shown(each.text) for each in unfinished])}"
        )
    if options.scratch and os.path.isdir(options.scratch):
        sentences.append(f"Changes to existing files went to the scratch folder {harmless(_shown(options.scratch))}")
    return sentences


def _shown(path: str) -> str:
    return path.removeprefix(_STARTING_FOLDER)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return harmless(", ".join(names[:_MOST_NAMED])) + more
