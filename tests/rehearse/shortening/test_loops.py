import random

import pytest

from devlint.rehearse.shortening import loops


@pytest.fixture
def costly(monkeypatch):
    monkeypatch.setattr(loops, "_CHEAP", 0)


def test_hundreds_of_epochs_end_after_two(shortened):
    log = shortened("""
        for epoch in range(300):
            for batch in DataLoader(range(1000)):
                train()
            log.append(epoch)
        else:
            log.append("finished")
    """)
    assert log == [0, 1, "finished"]
    assert shortened.said[-1] == "The loop at job.py:12 ended after 2 of its 300 turns"


@pytest.mark.parametrize(
    "header",
    [
        "for step in range(100_000):",
        "for step in itertools.count():",
        "for step, batch in enumerate(itertools.repeat('batch')):",
        "step = 0\nwhile step < 100_000:\n    step += 1",
        "step = 0\nwhile True:\n    step = step + 1",
    ],
)
@pytest.mark.parametrize(
    "due", ["step % 5000 == 0 and step", "(step + 1) % 5000 == 0", "step % 5000 == 4999", "step and not step % 5000"]
)
def test_what_is_due_every_so_often_is_reached_and_training_goes_on(shortened, header, due):
    log = shortened(f"{header}\n    train()\n    log.append('step')\n    if {due}:\n        log.append('due')")
    assert "step" in log[log.index("due") :]
    assert len(log) < 20


def test_periods_within_periods_and_in_other_functions(shortened):
    log = shortened("""
        class Average:
            calls = 0
            def update(self):
                self.calls += 1
                if self.calls % 32 != 0:
                    return
                log.append("average")
        average, step = Average(), 0
        for epoch in range(100):
            for at, batch in enumerate(DataLoader(range(9000))):
                backward()
                if (at + 1) % 16 == 0:
                    optimizer.step()
                    average.update()
                    step += 1
                    if step % 500 == 0:
                        log.append("validate")
                        if step % 2000 == 0:
                            log.append("save")
    """)
    assert {"average", "validate", "save"} == set(log)


@pytest.mark.parametrize(
    "body",
    [
        "for layer in range(6):\n        if layer % 3 == 0: log.append(layer)",
        "rank = 2\n    if rank % 8 == 0: log.append(rank)",
        "width = len('x' * step)\n    if width % 8 == 0: log.append(width)",
        "if step % 4 == 0: log.append(step)\n    turn = step % 4",
        "if step % 100 == 0: log.append(step)",
    ],
    ids=["a layer", "a rank", "a size", "a cycle", "longer than the job"],
)
def test_other_remainders_keep_their_answers(shortened, body):
    assert set(shortened(f"for step in range(50):\n    train()\n    {body}")) <= {0, 3}


@pytest.mark.parametrize("header", ["for step in range(1, 9000):", "step = 0\nwhile step < 9000:\n    step += 1"])
@pytest.mark.parametrize(
    ("test", "first"),
    [
        ("step == 700", 700),
        ("step > 700", 701),
        ("700 <= step < 800", 700),
        ("step + 1 >= 0.5 * 9000", 4499),
        ("step in [700, 5000]", 700),
        ("step % 100 == 0 and step > 700", 702),
    ],
)
def test_it_skips_to_the_turn_at_which_a_test_changes(shortened, header, test, first):
    log = shortened(f"{header}\n    train()\n    log.append((step, {test}))")
    assert next(step for step, is_true in log if is_true) == first
    assert len(log) < 16


def test_no_event_is_skipped_on_the_way_to_a_later_one(shortened):
    chance = random.Random(0)
    for _ in range(20):
        start, use = sorted(chance.sample(range(1, 5000), 2))
        first, second = chance.choices(["step", "done"], k=2)
        log = shortened(f"""
            done = 0
            for step in range(6000):
                if {first} == {start}:
                    teacher = net
                if {second} >= {use}:
                    log.append(teacher)
                train()
                done += 1
        """)
        assert log


@pytest.mark.parametrize(
    ("ending", "last"),
    [
        ("if epoch % 10 == 0 or epoch == 89: save()", 3),
        ("save()\n    if epoch >= 89: break", 3),
        ("if epoch == 89: save()", 89),
        ("save()\n    if epoch == 89: net.cpu()", 89),
        ("save()\n    if epoch >= 80:\n        net.cpu()\n        break", 80),
    ],
)
def test_the_end_of_the_job_is_left_for_the_resumed_run_unless_something_happens_there(shortened, ending, last):
    assert shortened(f"for epoch in range(90):\n    train()\n    log.append(epoch)\n    {ending}")[-1] == last


def test_an_epoch_that_slices_its_own_batches_keeps_the_last(shortened):
    log = shortened("""
        for epoch in range(50):
            for start in range(0, 1003, 10):
                train()
                log.append(start)
    """)
    assert log == [0, 10, 20, 30, 1000] * 2


def test_a_history_that_is_read_by_epoch_has_no_gaps(shortened):
    log = shortened("""
        for epoch in range(500):
            train()
            log.append(epoch > 100)
            log[epoch]
    """)
    assert len(log) == 4


def test_costly_sampling_and_accumulation_keep_their_ends(shortened, costly):
    log = shortened("""
        for step in range(1):
            for part in range(40):
                backward()
                log.append(part)
            with torch.no_grad():
                for time in reversed(range(1000)):
                    net(torch.ones(1))
                    log.append(time)
    """)
    assert log == [0, 1, 39, 999, 998, 0]


@pytest.mark.parametrize(
    "program",
    [
        "for at in range(12):\n    log.append(at)",
        "for at in range(12):\n    log.append(net(torch.ones(1)))",
        "for at in range(12):\n    log.append(torch.autograd.grad(net(torch.ones(1)), net.bias))",
        "for layer in [torch.nn.Linear(1, 1) for _ in range(12)]:\n"
        "    with torch.no_grad(): log.append(layer(torch.ones(1)))",
        "cache = {}\nfor at in range(12):\n    with torch.no_grad(): cache[at] = net(torch.ones(1))\nlog += cache",
        "cache = {}\nfor at in range(12):\n    cache[at] = torch.ones(1).to('cpu')\n    train()\nlog += cache",
        "class Cell(torch.nn.Module):\n    def forward(self):\n        for at in range(12):\n"
        "            log.append(net(torch.ones(1)))\nwith torch.no_grad(): Cell()()",
        "def batches():\n    for at in range(12):\n        yield at\n"
        "source = batches()\nlog += [(next(source), train()) for _ in range(12)]",
    ],
    ids=["plain", "unrolled", "jacobian", "layers", "filling", "placing", "in a forward", "a generator"],
)
def test_loops_whose_every_turn_counts_stay_whole(shortened, costly, program):
    assert len(shortened(program)) == 12
    assert not shortened.said


def test_a_loop_that_puts_one_model_after_another_on_a_gpu_stays_whole(gpu, shortened):
    log = shortened("""
        models = [torch.nn.Linear(1, 1) for _ in range(12)]
        for at in range(12):
            models[at].cuda()
            train()
        log += [model.weight.is_cuda for model in models]
    """)
    assert log == [True] * 12


def test_rewriting_keeps_what_python_does(shortened):
    log = shortened("""
        class Odd:
            count = 0
            @property
            def value(self):
                log.append("read")
                return 3
            for name in "ab":
                count += 1
        def source():
            yield from range(3)
            log.append("drained")
        items = source()
        for item in items:
            break
        log += [list(items), Odd.count, "%d" % item == "0", 1 < Odd().value < 5]
        log.append(sorted(set(vars(Odd)) - set(dir(type))))
        odd = Odd()
        while odd.value % 2 == 0:
            pass
        else:
            log.append("else")
    """)
    assert log == ["drained", "read", [1, 2], 2, True, True, ["__weakref__", "count", "name", "value"], "read", "else"]
