"""An error needs a witness: a line, in code that was read, that puts something on a GPU."""

from __future__ import annotations

from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic, Site
from devlint.static.interpreter.conditions import FALSE, FLAG, Condition
from devlint.static.interpreter.heap import Unknown
from devlint.static.trace.events import Point
from devlint.static.trace.evidence import about, symbol_kind
from devlint.static.trace.values import Device

_UNWITNESSED = "nothing in sight gives it a GPU"
_UNSET = "under settings that no caller in sight gives"


def graded(finding: Diagnostic | None, point: Point, gpu: Device) -> Diagnostic | None:
    """The finding, as a warning that says so if it only supposes that this device is a GPU."""
    if finding is None or is_witnessed(point, gpu):
        return finding
    if point.entry.is_test or (point.entry.host_side and getattr(gpu.which, "source", "") == "opaque"):
        return None  # A test or a script is its own caller.
    return finding._replace(severity="warning", message=f"{finding.message} ({_UNWITNESSED})")


def unless_left_to_caller(run: Run, finding: Diagnostic | None, when: Condition, cause: Site) -> Diagnostic | None:
    """The finding, as one warning for this cause if it takes a setting that no caller in sight gives."""
    if finding is None or run.logic.for_all(when, FLAG, up_to=FLAG) != FALSE:
        return finding
    return finding._replace(severity="warning", message=f"{finding.message} ({_UNSET})", cause=cause)


def is_witnessed(point: Point, gpu: Device) -> bool:
    symbol, entry = gpu.which, point.entry
    if gpu.kind != "symbolic" or not isinstance(symbol, Unknown):
        return True
    if about(symbol).picked_by:
        return True
    kind = symbol_kind(gpu)
    if kind == "chosen":
        # Whoever runs the program sets an option. A parameter waits for a caller, unless its default is a GPU.
        is_default = isinstance(symbol.default, str) and symbol.default.startswith("cuda")
        return symbol.source in ("option", "rank") or is_default
    # Anyone may move a public module, and then its `forward` gets inputs that are there too.
    return entry.is_public_module and (kind == "module" or (entry.name == "forward" and symbol.source == "input"))
