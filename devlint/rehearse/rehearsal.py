"""Which runs of the job a rehearsal needs: a fresh one, and one that resumes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from devlint.launch.ledger import JOURNAL, Ledger
from devlint.launch.options import Options
from devlint.launch.supervisor import signals_to
from devlint.live.writes import scratch
from devlint.rehearse import leftovers, ranks, trackers
from devlint.rehearse.console import Console
from devlint.rehearse.job import Jobs
from devlint.rehearse.runs import Request, Run, Runs, Saved, loaded_in
from devlint.rehearse.saved import filled_in, saved_by
from devlint.text import counted


@contextlib.contextmanager
def rehearsed(request: Request, console: Console) -> Iterator[Runs]:
    """The runs can be read until the block ends. A signal ends the run in progress, and there is no other after it."""
    if "uploads" not in request.options.allow:
        os.environ.update(trackers.TURNED_OFF)
    with contextlib.ExitStack() as signals, leftovers.cleared() as left:  # No signal cuts the clearing short.
        jobs = Jobs(console, left)
        signals.enter_context(signals_to(jobs.on_signal))
        yield _Rehearsal(request, jobs).play()


class _Rehearsal:
    def __init__(self, request: Request, jobs: Jobs) -> None:
        self._request, self._jobs, self._say = request, jobs, jobs.console.say

    def play(self) -> Runs:
        plan, first = ranks.first_run(self._request, self._try)
        self._request = self._request._replace(arguments=plan.arguments)
        if self._request.keep_files:
            self._jobs.leftovers.add(first.options.scratch, "sifted" if first.options.is_hollow else "kept")
        saved = saved_by(first)
        resumed = self._resumed(first, saved)
        saved_at = min(first.ledger.notes("saved at").values(), default=None)
        if saved_at and resumed and resumed.loaded and not (resumed.steps or resumed.failed or resumed.interrupted):
            # The job was complete, and a resumed one fails at its first step. So cut it off, as a cluster would.
            self._say(f"that checkpoint left nothing to do. Running the job as far as its save after step {saved_at}")
            cut_short = self._fresh(first.options._replace(max_steps=saved_at), plan.arguments)
            resumed = self._resumed(cut_short, saved_by(cut_short)) or resumed
        # The signal may have come between runs, or in one that is not reported.
        if resumed:
            resumed = resumed._replace(interrupted=self._jobs.interrupted)
        else:
            first = first._replace(interrupted=self._jobs.interrupted)
        return Runs(self._request, first, saved, resumed)

    def _try(self, plan: ranks.Plan, give_up: Callable[[Ledger], bool]) -> Run:
        launcher = ", under torchrun" * plan.added_torchrun
        self._say(f"rehearsing on {counted(plan.gpus, 'simulated GPU')}{launcher}. Nothing on disk is changed")
        return self._fresh(self._request.options._replace(gpus=plan.gpus), plan.arguments, give_up)

    def _fresh(
        self, options: Options, arguments: Sequence[str], give_up: Callable[[Ledger], bool] = lambda _: False
    ) -> Run:
        folder = scratch.temporary()
        Path(folder, JOURNAL).touch()
        self._jobs.leftovers.add(folder, "scratch")
        return self._jobs.run(options._replace(scratch=folder), arguments, give_up)

    def _resumed(self, earlier: Run, saved: Sequence[Saved]) -> Run | None:
        checkpoints = [each.path for each in saved if each.is_checkpoint]
        if not checkpoints or self._jobs.interrupted:
            return None
        self._say("running it again, on what it saved")
        earlier.ledger.note("checkpoints", "", checkpoints)
        options = earlier.options._replace(resuming=True, earlier_ledger=earlier.options.ledger, max_steps=None)
        request = self._request
        if request.resume_arguments is not None:
            return self._jobs.run(options, [*request.arguments, *filled_in(request.resume_arguments, saved)])
        # A job that starts afresh, or refuses a folder that is not empty, has shown nothing new.
        run = self._jobs.run(options, request.arguments, give_up=_starts_afresh)
        return run if run.interrupted or (run.loaded and not _starts_afresh(run.ledger)) else None


def _starts_afresh(ledger: Ledger) -> bool:
    """To load the best weights after training is not to resume."""
    return bool(ledger.notes("began")) and not (ledger.notes("read first") and loaded_in(ledger))
