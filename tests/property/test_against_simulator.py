"""The quick mode of the property test: the first seeds, which are the same on every run."""

import pytest

from tests.property.programs import command_lines, generate

pytest.importorskip("torch")

from tests.property.compare import REQUIRED_SHARE, judge, tally

SEEDS = range(100)


@pytest.fixture(scope="module")
def verdicts():
    return {seed: judge(generate(seed)) for seed in SEEDS}


def test_every_error_has_a_run_that_fails(verdicts):
    assert {seed: v.errors for seed, v in verdicts.items() if v.disagreement == "false-alarm"} == {}


def test_nearly_every_failing_program_gets_an_error(verdicts):
    missed = {seed: v.failing_run for seed, v in verdicts.items() if v.disagreement == "miss"}
    assert len(missed) <= (1 - REQUIRED_SHARE) * tally(verdicts.values())["failing"], missed


def test_the_programs_are_a_mix_of_failing_and_working(verdicts):
    assert 0.25 < tally(verdicts.values())["failing"] / len(SEEDS) < 0.75


def test_every_combination_of_options_is_run():
    assert command_lines("args.first, args.device") == [
        [*flag, *device] for flag in ([], ["--first"]) for device in ([], ["--device", "cuda"], ["--device", "cuda:1"])
    ]
