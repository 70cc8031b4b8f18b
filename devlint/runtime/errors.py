"""What the guard raises and warns with. Needs no torch, so `except` clauses and warning filters work anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from devlint.knowledge.catalog import Severity
from devlint.live.findings import Finding, Offender, attach

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Mismatch:
    """One offending tensor. It holds no reference to the tensor itself."""

    name: str  # As the message shows it: `encoder.weight`, `state['encoder.weight']['exp_avg']`.
    device: torch.device
    expected: torch.device
    code: str
    severity: Severity = "error"
    problem: str = ""  # What is wrong, where the two devices do not say it.

    def __str__(self) -> str:
        return f"{self.name} {Offender(self.name, self.device, self.expected, problem=self.problem).describe()}"


def mismatches_in(findings: Sequence[Finding]) -> list[Mismatch]:
    return [
        Mismatch(each.name, each.device, each.expected, finding.code, finding.severity, each.problem)
        for finding in findings
        for each in finding.offenders
    ]


class _Telling(BaseException):
    """Tells of findings. `mismatches` lists all their tensors, and `code` names the rule of the first."""

    def __init__(self, message: str = "", findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        attach(self, findings)
        self.mismatches = mismatches_in(findings)
        self.code = findings[0].code if findings else ""
        self.severity: Severity = findings[0].severity if findings else "error"


class DeviceMismatchError(_Telling, RuntimeError):
    """Tensors are not where they must be."""


class DeviceTypeError(DeviceMismatchError, TypeError):
    """Explains a TypeError of torch's, and is still caught as one."""


class ArgumentError(TypeError, ValueError):
    """An argument with a wrong value. Like every other wrong argument, it is a TypeError."""


class DeviceWarning(_Telling, UserWarning):
    """A placement that is fragile or slow. Under `on_mismatch="warn"` also an error, as `severity` then says."""


# Tracebacks and pickles use the public names.
DeviceMismatchError.__module__ = DeviceWarning.__module__ = "devlint"
