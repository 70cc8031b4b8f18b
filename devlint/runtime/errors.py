"""What the guard raises and warns with. Needs no torch, so `except` clauses and warning filters work anywhere."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from devlint.knowledge.catalog import Severity


@dataclass(frozen=True)
class Mismatch:
    """One offending tensor. It holds no reference to the tensor itself."""

    name: str  # As the message shows it: `encoder.weight`, `state['encoder.weight']['exp_avg']`.
    device: torch.device
    expected: torch.device
    code: str
    severity: Severity = "error"
    problem: str = ""  # What is wrong, where the two devices do not say it.

    def describe(self) -> str:
        return self.problem or f"is on {self.device}, expected {self.expected}"

    def __str__(self) -> str:
        return f"{self.name} {self.describe()}"


class DeviceMismatchError(RuntimeError):
    """Tensors are not where they must be. `mismatches` lists all of them; `code` names the rule."""

    def __init__(self, message: str = "", mismatches: Iterable[Mismatch] = (), code: str = "") -> None:
        super().__init__(message)
        self.mismatches = list(mismatches)
        self.code = code


class DeviceTypeError(DeviceMismatchError, TypeError):
    """Explains a TypeError of torch's, and is still caught as one."""


class ArgumentError(TypeError, ValueError):
    """An argument with a wrong value. Like every other wrong argument, it is a TypeError."""


class DeviceWarning(UserWarning):
    """A placement that is fragile or slow. Under `on_mismatch="warn"` also an error, as `severity` then says."""

    def __init__(
        self, message: str = "", mismatches: Iterable[Mismatch] = (), code: str = "", severity: Severity = "warning"
    ) -> None:
        super().__init__(message)
        self.severity = severity
        self.mismatches = list(mismatches)
        self.code = code


# Tracebacks and pickles use the public names.
DeviceMismatchError.__module__ = DeviceWarning.__module__ = "devlint"
