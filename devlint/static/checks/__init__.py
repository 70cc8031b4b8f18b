"""The rules. Each module judges one family of the interpreter's events, and none of them walks syntax."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from devlint.static.checks import (
    checkpoints,
    gpus,
    host_use,
    operands,
    optimizers,
    ranks,
    results,
    tensor_moves,
    wrappers,
)
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic

CHECKS: tuple[Callable[[Run], Iterable[Diagnostic | None]], ...] = (
    operands.check,
    optimizers.check,
    checkpoints.check,
    host_use.check,
    tensor_moves.check,
    wrappers.check,
    gpus.check,
    results.check,
    ranks.check,
)
