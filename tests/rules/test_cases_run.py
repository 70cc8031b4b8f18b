"""The Markdown cases tell the truth: on simulated GPUs, those marked with an error fail and the others run."""

import pytest

from tests.rules.casebook import all_cases

pytest.importorskip("torch")

from tests.rules.running import failure

RAISES_NOTHING = {"DVL008", "DVL010", "DVL028", "DVL029"}


@pytest.mark.parametrize("case", [case for case in all_cases() if case.run != ["no"]], ids=lambda case: case.id)
def test_the_simulator_agrees(case, tmp_path, recwarn):
    fails = any(mark.severity == "error" and mark.code not in RAISES_NOTHING for mark in case.expectations)
    gpus, args = 2, []
    for word in case.run:
        if word in ("fails", "passes"):
            fails = word == "fails"
        elif word.startswith("gpus="):
            gpus = int(word.removeprefix("gpus="))
        else:
            args.append(word)
    case.write(tmp_path)
    error = failure(tmp_path, gpus=gpus, args=args, then=case.caller)
    assert (error is not None) == fails, error or "it ran to the end"
