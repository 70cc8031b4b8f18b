"""No fix breaks a run that worked, and after a safe fix it prints the same. The seeds are the same on every run."""

import pytest

pytest.importorskip("torch")

from tests.property import fixing


def harmless(programs):
    outcome = fixing.total(map(fixing.judge, programs))
    assert outcome.harms == []
    return outcome


def test_programs_that_are_full_of_hazards():
    # Few of the containers get their fix, so there are more of those. In 286 an importer counts the parameters.
    seeds = [*range(280), *range(286, 350, 7)]
    outcome = harmless(fixing.distinct(map(fixing.with_hazards, seeds)))
    assert {kind: outcome.applied[kind] for kind in (*fixing.KINDS, "safe") if outcome.applied[kind] < 4} == {}
    assert outcome.compared > 150 and outcome.mended > 40


def test_rule_cases():
    outcome = harmless(fixing.rule_cases())
    assert outcome.applied.total() > 40 and outcome.mended > 30


def test_known_bugs():
    assert harmless(fixing.known_bugs()).applied.total() >= 3
