"""The Markdown cases tell the truth: on simulated GPUs, those marked with an error fail and the others run.

Where one fails, the simulator gives the code that `check` gives, and the guard that code or the general DVL011.
"""

import re

import pytest

import devlint
from tests.rules.casebook import all_cases

pytest.importorskip("torch")

from tests.rules.running import failure

RAISES_NOTHING = {"DVL008", "DVL010", "DVL028", "DVL029"}
CASES = [case for case in all_cases() if case.run != ["no"]]

# The cases in which a run cannot show what the source does. The test fails for one that no longer differs.
OTHER_CODE = {
    "DVL009-split-model-moved-whole::an-embedding-kept-on-the-cpu": (
        "simulator: `.cpu()` on a new layer does nothing, so a run cannot tell that the layer was meant to stay there"
    ),
    "DVL014-move-result-dropped::an-attribute-in-forward": (
        "guard: it sees no moves of tensors, and names the case's other mistake, the plain attribute"
    ),
    "DVL021-hard-coded-cuda::in-a-layer-that-otherwise-follows-its-input": (
        "simulator: `check` judges the layer with no caller, and in a run the caller's CPU input is as likely at fault"
    ),
    "DVL021-gpu-beside-option::the-option-is-passed-over": (
        "simulator: a run sees the two devices, and not that an option chose one of them"
    ),
    "reported-mistakes::the-training-loop-resets-the-hidden-state-on-the-cpu": (
        "simulator: it does not record that the attribute was set after the model's move, and not left behind by it"
    ),
}


def how_to_run(case):
    """Whether it should fail, the number of GPUs, and the script's arguments."""
    fails = any(mark.fails and mark.code not in RAISES_NOTHING for mark in case.expectations)
    gpus, args = 2, []
    for word in case.run:
        if word in ("fails", "passes"):
            fails = word == "fails"
        elif word.startswith("gpus="):
            gpus = int(word.removeprefix("gpus="))
        else:
            args.append(word)
    return fails, gpus, args


def tools_that_differ(case, error, warnings):
    marks = [mark for mark in case.expectations if mark.fails] or case.expectations
    codes = {mark.code for mark in marks}
    simulator = re.search(r"error\[(DVL\d{3})\]|$", error)[1]
    guard = next((warning.code for warning in warnings if warning.severity == "error"), None)
    # The guard explains a clash of operands. It leaves alone what torch names clearly, such as `.numpy()` on a GPU.
    guard_agrees = guard in {*codes, "DVL011"} if guard else "() uses it with a tensor on" not in error
    return [tool for tool, agrees in (("simulator", simulator in codes), ("guard", guard_agrees)) if not agrees]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_a_run_agrees(case, tmp_path, recwarn):
    fails, gpus, args = how_to_run(case)
    case.write(tmp_path)
    # A guard that only warns lets the program go on to the simulator's error, so one run serves both.
    guard, warnings = devlint.guard(on_mismatch="warn"), []
    guard.on_warning = warnings.append
    error = failure(tmp_path, gpus=gpus, args=args, then=case.caller, guard=guard if fails else None)
    assert (error is not None) == fails, error or "it ran to the end"
    if error and case.expectations:
        excused = [OTHER_CODE[case.id].partition(":")[0]] if case.id in OTHER_CODE else []
        assert tools_that_differ(case, error, warnings) == excused, "\n\n".join([error, *map(str, warnings)])


def test_at_most_two_in_a_hundred_failing_cases_get_another_code():
    failing = {case.id for case in CASES if how_to_run(case)[0] and case.expectations}
    assert OTHER_CODE.keys() <= failing
    assert len(OTHER_CODE) <= 0.02 * len(failing)
