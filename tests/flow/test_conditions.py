"""The decision diagrams, held against truth tables."""

import random

import pytest

from devlint.static.interpreter.conditions import FALSE, FREE, OPAQUE, SUSPECT, TRUE, Logic

FACTS = 5
WORLDS = frozenset(range(1 << FACTS))


def formulas(seed, count=60):
    """Random conditions, each with the set of worlds in which it holds. The last fact is opaque."""
    rng, logic = random.Random(seed), Logic()
    pool = [(FALSE, frozenset()), (TRUE, WORLDS)]
    for bit in range(FACTS):
        pool.append((logic.fact(OPAQUE if bit == FACTS - 1 else FREE), frozenset(w for w in WORLDS if w >> bit & 1)))
    for _ in range(count):
        (a, in_a), (b, in_b) = rng.choices(pool[2:], k=2)
        made = [(logic.both(a, b), in_a & in_b), (logic.either(a, b), in_a | in_b), (logic.unless(a, b), in_a - in_b)]
        pool.append(rng.choice(made))
    return logic, pool


def worlds_of(logic, pool, condition):
    facts = [fact for fact, _ in pool[2 : 2 + FACTS]]
    found = set()
    for world in WORLDS:
        exactly = condition
        for bit, fact in enumerate(facts):
            exactly = logic.both(exactly, fact if world >> bit & 1 else logic.negate(fact))
        if exactly != FALSE:
            found.add(world)
    return found


@pytest.mark.parametrize("seed", range(4))
def test_equal_formulas_are_the_same_condition_and_overlap_is_exact(seed):
    logic, pool = formulas(seed)
    for a, in_a in pool:
        for b, in_b in pool:
            assert (a == b) == (in_a == in_b)
            assert logic.overlap(a, b) == bool(in_a & in_b)


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_changes_nothing_where_the_assumption_holds(seed):
    logic, pool = formulas(seed)
    for a, _ in pool:
        for known, _ in pool:
            assert logic.both(logic.given(a, known), known) == logic.both(a, known)


@pytest.mark.parametrize("seed", range(4))
def test_quantifiers_range_over_the_doubtful_facts_only(seed):
    logic, pool = formulas(seed)
    flip = 1 << (FACTS - 1)
    for a, holds in pool:
        assert worlds_of(logic, pool, logic.for_some(a, OPAQUE)) == {w for w in WORLDS if {w, w ^ flip} & holds}
        assert worlds_of(logic, pool, logic.for_all(a, OPAQUE)) == {w for w in WORLDS if {w, w ^ flip} <= holds}


def test_a_large_condition_becomes_a_fact_that_no_finding_can_rest_on():
    logic, large = Logic(), FALSE
    for _ in range(12):
        large = logic.either(large, logic.both(logic.fact(FREE), logic.fact(FREE)))
    stand_in = logic.bounded(large)
    assert logic.bounded(logic.negate(large)) == logic.negate(stand_in)
    assert logic.for_all(stand_in, SUSPECT) == FALSE
