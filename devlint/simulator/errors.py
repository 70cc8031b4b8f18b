"""What the simulator raises, warns of and records."""

from __future__ import annotations

from typing import NamedTuple

from devlint.live import raised


class CannotSimulate(RuntimeError):
    """The program needs something that only a real GPU has. This is a limit of the simulator, not a bug."""


class UnsupportedTorch(RuntimeError):
    """The installed torch lacks something that the simulator rests on."""


class SimulationWarning(UserWarning):
    """A mistake that a real GPU would let pass in silence, or a setting that the simulator cannot honour."""


class Operand(NamedTuple):
    name: str
    device: str


class Mismatch(NamedTuple):
    """One device bug. `filename` and `line` are the failing line of the user's code."""

    code: str
    message: str
    filename: str
    line: int
    operands: tuple[Operand, ...]
    report: str
    cause: str  # The same for every failure that this bug causes, in any process.
    passed_over: bool = False  # The program went on, under keep_going. Otherwise an exception carries the report.

    def __str__(self) -> str:
        return self.report


def cannot_simulate(what: str, advice: str = "Run this part on a real GPU, or turn it off.") -> CannotSimulate:
    error = CannotSimulate(
        f"devlint cannot simulate {what}. This is a limit of the simulator, not a bug in your program. {advice}"
    )
    raised.announce(error)
    return error
