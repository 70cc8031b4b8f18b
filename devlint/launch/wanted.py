"""Whether the project wants to hear of a finding, by its settings, suppression comments and baseline."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from devlint.live.findings import Finding

if TYPE_CHECKING:
    from devlint.reporting.policy import Policy

_answers: dict[str, bool] = {}  # By cause, since the guard may ask at every step.


def is_wanted(program: str, about: Finding | str) -> bool:
    if not isinstance(about, Finding):
        return True
    if about.cause not in _answers:
        try:
            _answers[about.cause] = _policy(program).fate(about) == "reported"
        except Exception:  # A child without click, or settings that the program has spoilt. The verdict asks again.
            return True
    return _answers[about.cause]


@functools.cache
def _policy(program: str) -> Policy:
    from devlint.reporting.policy import Policy  # Only now: a run with no finding keeps click out of the program.

    return Policy(program)
