"""Makes a job short without leaving out any of its phases.

It aims at a job that the user could have configured: less data, shorter intervals, fewer turns. No variable is given
a value that it would never have, and every rank takes the same turns.
docs/shortening.md has the rules.

The user's code is rewritten as it is compiled (`compiling`, `rewriting`), so that its counters and loops report to
`counters` and `loops`. `work` tells those what the turns have done. `loaders` and `trainers` change what libraries do.
"""

from __future__ import annotations

import builtins
from types import SimpleNamespace

from devlint.launch.ledger import Ledger
from devlint.live.patching import Patches
from devlint.rehearse.shortening import compiling, counters, job, loops, rewriting, trainers


def at_start(patches: Patches, ledger: Ledger, *, folder: str) -> None:
    """Called before the program and torch are imported. `folder` is the ledger's."""
    patches.set(job, "current", job.Job(ledger, folder))
    hooks = [counters.counter, counters.period, counters.residue, counters.bound, counters.tally]
    hooks += [loops.Loop, loops.over, loops.again]  # type: ignore[list-item]
    patches.set(builtins, rewriting.HOOKS, SimpleNamespace(**{hook.__name__: hook for hook in hooks}))
    compiling.install(patches)
    trainers.install(patches)


def with_torch(patches: Patches) -> None:
    """Called once torch is imported and simulated."""
    from devlint.rehearse.shortening import loaders, watching

    loaders.install(patches)
    watching.install(patches)
