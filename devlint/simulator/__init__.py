"""Simulated CUDA devices: a program computes real values on the CPU, and fails where CUDA would.

core/ keeps a device tag on each storage. ops/ holds the two torch modes that set and check those tags. shims/ stands in
for what no mode can reach, such as `torch.cuda`. explain/ turns a failure into a report. A feature that must see every
operator is a layer (core/layers.py).
"""

from devlint.simulator import requirements

# The other modules use torch's private API as they are imported.
requirements.check()

from devlint.simulator.errors import CannotSimulate, SimulationWarning  # noqa: E402
from devlint.simulator.explain.foreign import finding_for, report_for  # noqa: E402
from devlint.simulator.explain.limits import limit_behind, limit_that_ended  # noqa: E402
from devlint.simulator.simulation import Simulation, current, simulate  # noqa: E402

__all__ = [
    "CannotSimulate",
    "Simulation",
    "SimulationWarning",
    "current",
    "finding_for",
    "limit_behind",
    "limit_that_ended",
    "report_for",
    "simulate",
]
