"""Generated jobs, played in random orders. The judge must name those that cannot finish, and no others."""

import random
from collections import Counter

import pytest

from devlint.live.hangs.judge import Judge
from devlint.live.hangs.log import Call, Failure, Group, Leave, Log, Route, Terms, Unordered, Wait

WORLD = Group("0", (0, 1))


def random_terms(rng, group):
    kind = rng.choice(["all_reduce", "broadcast", "barrier"])
    return Terms(kind, (rng.choice([4, 8]),), rng.choice(group.ranks) if kind == "broadcast" else None)


def sound_job(rng):
    """Each rank's steps. All follow one order, and a wait comes at once or some time later."""
    ranks = range(rng.randint(2, 5))
    subsets = [tuple(sorted(rng.sample(ranks, rng.randint(2, len(ranks))))) for _ in range(rng.randint(0, 3))]
    groups = [Group(str(number), members) for number, members in enumerate([tuple(ranks), *subsets])]
    programs = [[] for _ in ranks]
    for serial in range(rng.randint(1, 12)):
        group = rng.choice(groups)
        route = Route(*rng.sample(group.ranks, 2), rng.randint(0, 1)) if rng.random() < 0.3 else None
        terms = Terms("transfer") if route else random_terms(rng, group)
        for rank in route[:2] if route else group.ranks:
            programs[rank].append(Call(rank, serial, group, terms, route=route))
    for program in programs:
        for call in list(program):
            place = program.index(call) + 1 + (rng.randint(1, 4) if rng.random() < 0.3 else 0)
            program.insert(place, Wait(call.rank, call.serial))
    return programs


def disturb(rng, program):
    """A mistake of one rank's, which may happen to be harmless."""
    calls = [step for step in program if isinstance(step, Call)]
    if not calls:
        return
    call, mistake = rng.choice(calls), rng.choice(["skip", "repeat", "hurry", "hurry", "alter", "return"])
    at, both = program.index(call), [step for step in program if step.serial == call.serial]
    if mistake == "repeat":
        program[at:at] = [step._replace(serial=max(step.serial for step in program) + 1) for step in both]
    elif mistake == "alter" and not call.route:
        program[at] = call._replace(terms=random_terms(rng, call.group))
    elif mistake == "return":
        dropped = {step.serial for step in program[at:] if isinstance(step, Call)}
        program[:] = [step for step in program if step.serial not in dropped]
    else:
        program[:] = [step for step in program if step not in both]
        place = rng.randint(0, at)
        program[place:place] = both if mistake == "hurry" else []


class Network:
    """Plays a job as queues of messages would, and knows nothing of the judge."""

    def __init__(self, programs):
        self.rest = [[*program, Leave(rank, None)] for rank, program in enumerate(programs)]
        self.queues, self.done, self.blocked, self.is_garbled = {}, set(), {}, False

    def runnable(self):
        is_free = lambda rank: rank not in self.blocked or self.blocked[rank] in self.done  # noqa: E731
        return [rank for rank, steps in enumerate(self.rest) if steps and is_free(rank)]

    def step(self, rank):
        step = self.rest[rank].pop(0)
        if isinstance(step, Wait):
            self.blocked[rank] = rank, step.serial
        elif isinstance(step, Call):
            parties = step.route[:2] if step.route else step.group.ranks
            queues = self.queues.setdefault((step.group, step.route), {party: [] for party in parties})
            queues[rank].append(step)
            if all(queues.values()):
                heads = [queue.pop(0) for queue in queues.values()]
                self.is_garbled |= len({head.terms for head in heads}) > 1
                self.done |= {(head.rank, head.serial) for head in heads}
        return step


@pytest.mark.parametrize("seed", range(4))
def test_every_deadlock_is_named_and_no_sound_job_is(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(750):
        programs = sound_job(rng)
        mistakes = rng.choice([0, 1, 1, 2])
        for _ in range(mistakes):
            disturb(rng, rng.choice(programs))
        network, judge, hangs = Network(programs), Judge(), []
        speeds = [rng.choice([1, 1, 1000]) for _ in programs]  # Some ranks are far behind.
        while ranks := network.runnable():
            hangs += filter(None, [judge.hear(network.step(rng.choices(ranks, [speeds[r] for r in ranks])[0]))])
        can_finish = not any(network.rest) and not network.is_garbled
        assert can_finish or mistakes
        assert len(hangs) == (not can_finish), programs
        for stuck in (stuck for hang in hangs if hang.kind != "disagreement" for stuck in hang.stuck):
            assert (stuck.call.rank, stuck.call.serial) not in network.done, programs
        outcomes[hangs[0].kind if hangs else "harmless" if mistakes else "sound"] += 1
    assert len(outcomes) == 5 and min(outcomes.values()) >= 25, outcomes


def hangs_in(*events):
    return [hang.kind for hang in map(Judge().hear, events) if hang]


def test_ranks_that_wait_for_each_other_are_named_while_a_third_runs():
    world = Group("0", (0, 1, 2))
    receives = [Call(rank, 0, world, Terms("transfer"), route=Route(1 - rank, rank)) for rank in (0, 1)]
    assert hangs_in(*receives, Wait(0, 0), Wait(1, 0)) == ["cycle"]


def test_nothing_is_named_after_a_failure_or_in_a_group_without_an_order():
    barrier = Call(0, 0, WORLD, Terms("barrier"))
    assert hangs_in(barrier, Leave(1, None)) == hangs_in(Leave(1, WORLD), barrier) == ["absence"]
    assert hangs_in(barrier, Failure(1), Leave(1, None)) == hangs_in(barrier, Unordered(WORLD), Leave(1, None)) == []


def test_a_receive_that_is_never_waited_for_is_no_hang():
    events = Call(0, 0, WORLD, Terms("transfer"), route=Route(1, 0)), Leave(1, None)
    assert (hangs_in(*events, Leave(0, None)), hangs_in(*events, Wait(0, 0))) == ([], ["absence"])


def test_each_reader_gets_every_whole_event_once(tmp_path):
    first, second = Log(str(tmp_path / "log")), Log(str(tmp_path / "log"))
    first.append(Wait(0, 1))
    second.append(Failure(1))
    whole = (tmp_path / "log").read_bytes()
    assert list(first.news()) == [Wait(0, 1), Failure(1)]
    with open(tmp_path / "log", "ab", buffering=0) as file:
        heard = [event for byte in whole if file.write(bytes([byte])) for event in first.news()]
    assert (heard, len(list(second.news()))) == ([Wait(0, 1), Failure(1)], 4)
    first.close()
    second.close()
