"""What the simulator raises and warns of."""

from __future__ import annotations

from devlint.live import raised


class CannotSimulate(RuntimeError):
    """The program needs something that only a real GPU has. This is a limit of the simulator, not a bug."""


class SimulationWarning(UserWarning):
    """A mistake that a real GPU would let pass in silence, or a setting that the simulator cannot honour."""


def cannot_simulate(what: str, advice: str = "Run this part on a real GPU, or turn it off.") -> CannotSimulate:
    error = CannotSimulate(
        f"devlint cannot simulate {what}. This is a limit of the simulator, not a bug in your program. {advice}"
    )
    raised.announce(error)
    return error
