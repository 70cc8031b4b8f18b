"""How many GPUs a job needs, and whether it needs torchrun. A run shows that, and the next is planned from it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from devlint.launch.ledger import Count, Ledger
from devlint.live.findings import Finding
from devlint.rehearse.runs import Request, Run, Runs, Section
from devlint.text import counted

TORCHRUN = ["-m", "torch.distributed.run"]
_MOST_GPUS_GUESSED = 8
_MOST_GPUS = 127
_RANKS_OPTION = re.compile(r" --(?:nproc[-_]per[-_]node|num[-_]processes)[= ](\w+)")

_MACHINES_OPTION = re.compile(r" --num[-_]machines[= ]([1-9]\d*)")  # Accelerate counts the ranks of them all.


class Plan(NamedTuple):
    gpus: int  # Of one node.
    arguments: Sequence[str]
    added_torchrun: bool = False


# Plays the job. It is ended early once the function, which is given its ledger, is true.
Play = Callable[[Plan, Callable[[Ledger], bool]], Run]


def first_run(request: Request, play: Play) -> tuple[Plan, Run]:
    """The job as it was given, unless it turns out to be written for torchrun."""
    options = request.options
    wants_ranks = options.gpus != 0 and max(options.gpus or 1, options.nodes or 1) > 1
    given = Plan(_first_guess(request) if options.gpus is None else options.gpus, request.arguments)

    def lacks_torchrun(ledger: Ledger) -> bool:
        may_be_a_rank = bool(ledger.notes("variable")) or (options.nodes or 0) > 1
        return may_be_a_rank and not ledger.notes("launcher") and not _has_group(ledger)

    def is_futile(ledger: Ledger) -> bool:
        return _lightning_nodes(ledger) > 1 or (wants_ranks and lacks_torchrun(ledger) and _trains_alone(ledger))

    plan, run = _with_enough_gpus(request, given, play, is_futile)
    nodes = _lightning_nodes(run.ledger)
    never_began = run.failed and not run.steps
    if run.interrupted or not (
        nodes > 1 or (lacks_torchrun(run.ledger) and plan.gpus and (wants_ranks or never_began))
    ):
        return plan, run
    ranks = run.ledger.notes("launcher")["Lightning"]["gpus"] if nodes > 1 else options.gpus or 2
    launcher = [*TORCHRUN, f"--nnodes={nodes}", f"--nproc-per-node={ranks}"]
    launched = Plan(max(plan.gpus, ranks), [*launcher, *request.arguments], added_torchrun=True)
    crashes = " ".join(crash.text for crash in run.ledger.findings("crash"))
    is_needed = nodes > 1 or any(name in crashes for name in run.ledger.notes("variable"))
    launched, attempt = _with_enough_gpus(request, launched, play, lambda it: not is_needed and _trains_alone(it))
    if (
        attempt.interrupted
        or nodes > 1
        or (not _wants_an_argument(attempt) and (is_needed or _has_group(attempt.ledger)))
    ):
        return launched, attempt
    return _with_enough_gpus(request, plan, play, lambda _: False) if is_futile(run.ledger) else (plan, run)


def _first_guess(request: Request) -> int:
    """It only saves a run: the launcher itself says how many ranks it starts."""
    module = request.arguments[1] if request.arguments[0] == "-m" else ""
    if not module.startswith(("torch.distributed.", "accelerate.")):
        return 1
    ranks, machines = (option.search(" ".join(request.arguments)) for option in (_RANKS_OPTION, _MACHINES_OPTION))
    if ranks and ranks[1].isdecimal():
        return min(max(int(ranks[1]) // int(machines[1] if machines else 1), 1), _MOST_GPUS)
    return 2 if ranks or module.startswith("accelerate.") else 1  # It starts a rank for each GPU.


def _with_enough_gpus(
    request: Request, plan: Plan, play: Play, is_futile: Callable[[Ledger], bool]
) -> tuple[Plan, Run]:
    if request.options.gpus is not None:
        return plan, play(plan, is_futile)
    gpus = plan.gpus
    run = play(plan, lambda ledger: _gpus_asked_for(ledger) > gpus or is_futile(ledger))
    needed = max(_gpus_asked_for(run.ledger), _gpus_guessed(run, gpus))
    if run.interrupted or needed <= gpus:
        return plan, run
    return _with_enough_gpus(request, plan._replace(gpus=needed), play, is_futile)


def _gpus_asked_for(ledger: Ledger) -> int:
    counts = [*(launcher["gpus"] for launcher in ledger.notes("launcher").values()), *ledger.notes("devices").values()]
    return min(int(max(counts, default=0)), _MOST_GPUS)


def _gpus_guessed(run: Run, gpus: int) -> int:
    """More than it had, if it named a GPU that was not there. On several nodes, that is the bug to be found."""
    hidden = [entry.about for entry in run.seen.waived if isinstance(entry.about, Finding)]
    lacked_one = any(each.code == "DVL022" and not each.offenders for each in (*run.seen.findings, *hidden))
    masks = run.ledger.notes("visible")
    indices = [int(index) for mask in masks for index in mask.split(",") if index.strip().isdecimal()]
    doubled = min(2 * gpus, _MOST_GPUS_GUESSED) if lacked_one and _nodes(run.ledger) == 1 else 0
    needed = max(max(indices, default=0) + 1, doubled)
    return needed if needed <= _MOST_GPUS_GUESSED else 0


def _nodes(ledger: Ledger) -> int:
    return int(ledger.notes("launcher").get("torchrun", {}).get("nodes", 1))


def _lightning_nodes(ledger: Ledger) -> int:
    """Its own launcher starts the ranks of one node only."""
    return int(ledger.notes("launcher").get("Lightning", {}).get("named", 1))


def _has_group(ledger: Ledger) -> bool:
    return bool(ledger.notes("group"))


def _trains_alone(ledger: Ledger) -> bool:
    return not _has_group(ledger) and any(counts[Count.STEPS] for counts in ledger.all_counts())


def _wants_an_argument(run: Run) -> bool:
    """Ranks that share a GPU, and never read LOCAL_RANK, may be written for a launcher that passes `--local-rank`."""
    is_on_wrong_gpu = any(finding.code == "DVL022" and finding.offenders for finding in run.seen.findings)
    return is_on_wrong_gpu and "LOCAL_RANK" not in run.ledger.notes("variable")


def section(runs: Runs) -> Section:
    ledger, asked = runs.first.ledger, runs.request.options.nodes or 1
    if _nodes(ledger) < asked:
        return Section(doubts=["--nodes had no effect, since the job's ranks are not started by torchrun"])
    torchrun = ledger.notes("launcher").get("torchrun")
    if torchrun and torchrun.get("is_alone"):
        size = torchrun["nodes"] * torchrun["gpus"]
        text = f"One process played rank 0 of {size}, as if every rank sent what it did."
        return Section(text, caveats=["No other rank ran, so a hang could not show: rehearse up to 4 ranks for that"])
    if not torchrun or max(torchrun["nodes"], torchrun["named"]) == 1:
        return Section()
    text = f"The ranks ran as {counted(torchrun['nodes'], 'node')} of {counted(torchrun['gpus'], 'rank')}"
    return Section(
        text + (f", where the job names {torchrun['named']}." if torchrun["named"] > torchrun["nodes"] else ".")
    )
