"""Hand this process over to the user's program.

The program keeps the process id, so signals and job control reach it directly. A fresh interpreter keeps click out
of its way, and lets it end as Python ends a program.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import NoReturn

from devlint.knowledge import gpus
from devlint.launch import children, ledger
from devlint.launch.options import Options
from devlint.live import inherit
from devlint.live.writes import scratch

# These would hide the start-up hook. Some installers put them in a console script's first line.
_ISOLATING_FLAGS = ("-E", "-I", "-S")


def hand_over(options: Options, arguments: Sequence[str]) -> NoReturn:
    """`arguments` are what would follow `python`."""
    _, command = prepare(options, arguments)
    if sys.platform != "win32":
        os.execv(sys.executable, command)
    # Windows has no exec. Its console sends Ctrl-C to both processes.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(command))


def prepare(options: Options, arguments: Sequence[str]) -> tuple[Options, list[str]]:
    """Make the ledger, and put what the run's processes inherit in the environment. Gives the command to run."""
    folder = ledger.create(options.max_steps)
    options = options._replace(ledger=folder, started=os.stat(folder).st_mtime)
    if options.gpus is not None and not options.overwrite:
        options = options._replace(scratch=options.scratch or scratch.choose())
        # The runs of a rehearsal share one view.
        journal = os.path.realpath(os.path.join(options.scratch if options.rehearsal else folder, ledger.JOURNAL))
        places = {
            "scratch_folder": options.scratch,
            "journal": journal,
            "project": os.getcwd(),
            "ledger": os.path.realpath(folder),
            "covers_new": options.rehearsal,
        }
        inherit.register("devlint.live.writes.install:start", places, at_start=True)
    payload = options._asdict()
    inherit.register("devlint.launch.member:join", payload, at_start=True)
    os.environ[children.LEFT_OUT_VARIABLE] = os.path.join(options.ledger, ledger.LEFT_OUT)
    if options.gpus is not None:
        simulation = {
            "gpus": options.gpus,
            "keep_going": options.keep_going,
            "model": vars(gpus.choose(options.gpu_model, options.gpu_memory)),
            "memory": "limited" if options.limits_memory else "counted" if options.counts_memory else "ignored",
            "values": not options.is_hollow,
        }
        inherit.register("devlint.simulator.simulation:start_in_child", simulation)
    inherit.register("devlint.launch.watch:start", payload)
    if options.rehearsal:
        inherit.register("devlint.rehearse.inside:at_start", payload, at_start=True)
        inherit.register("devlint.rehearse.inside:with_torch", payload)
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    flags += ["-u"] if getattr(sys.stdout, "write_through", False) else []
    entry = os.path.join(os.path.dirname(os.path.abspath(__file__)), "__main__.py")
    command = [sys.executable, *(flag for flag in flags if flag not in _ISOLATING_FLAGS), entry]
    return options, [*command, json.dumps(payload), *arguments]
