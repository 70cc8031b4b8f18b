"""Explains a device error of torch's from its traceback, so that steps that succeed pay nothing for it."""

from __future__ import annotations

import re

from devlint.live.findings import attached_to
from devlint.runtime.checks import files, state
from devlint.runtime.errors import DeviceMismatchError
from devlint.runtime.explain.blame import blame
from devlint.runtime.explain.scene import Scene
from devlint.runtime.scope import Policy, Verdict
from devlint.runtime.session import Session

_WORDINGS = re.compile(
    "|".join(
        (
            r"(on|at|have) (the )?same device",
            r"Input type \(.+\) and (weight|bias) type \(.+\) should be the same",
            r"module must have its parameters and buffers on device",
            r"is not on the expected device",
            r"Placeholder storage has not been allocated on MPS device",
            r"is on \S+,? but expected (it to be )?on \S+",
            r"invalid gradient at index \d+ - expected device",
            r"Unhandled FakeTensor Device Propagation",
            r"params and state_steps must be on supported devices",
            r"Input tensor is not an? (lazy|XLA) tensor",
        )
    )
)


def explain(session: Session, error: BaseException) -> Verdict:
    if not isinstance(error, RuntimeError) or isinstance(error, DeviceMismatchError):
        return Verdict()
    if not _WORDINGS.search(str(error)):
        files.note_out_of_memory(error)
        return Verdict()
    scene = Scene(error)
    target = scene.optimizer or next(iter(scene.modules), None)
    # A loss is seldom among the guarded objects, and its error is explained all the same.
    covering = [scope for scope in session.scopes if target is not None and scope.covers(target)]
    policy = Policy.of(covering or session.scopes)
    findings = []
    if scene.optimizer is not None:
        subject = session.subject(scene.optimizer, policy)
        findings = [finding for finding in state.check(subject, "failed") if finding.severity == "error"]
    findings = findings or list(blame(scene, policy.models(), policy.device, session.history))
    verdict = policy.verdict(findings, error)
    if verdict.error is not None and type(error) is not RuntimeError:
        # A subclass, such as the compiler's, may be what the program catches.
        if not any(note.startswith(verdict.error.code) for note in getattr(error, "__notes__", ())):
            files.add_note(error, "\n\n".join(finding.report for finding in attached_to(verdict.error)))
        return verdict._replace(error=None)
    return verdict._replace(place=scene.place)
