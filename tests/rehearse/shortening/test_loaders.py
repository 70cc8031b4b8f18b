import pytest


@pytest.mark.parametrize(
    ("loader", "sizes"),
    [
        ("DataLoader(range(10**12 + 3), batch_size=8)", [8, 8, 3]),
        ("DataLoader(range(1003), batch_size=8, shuffle=True)", [8, 8, 3]),
        ("DataLoader(range(1000), batch_size=8)", [8, 8, 8]),
        ("DataLoader(range(1003), batch_size=8, drop_last=True)", [8, 8, 8]),
        ("DataLoader(range(11), batch_size=8)", [8, 3]),
        ("DataLoader(range(99), batch_sampler=[[0, 1]] * 50 + [[2]])", [2, 2, 1]),
        ("DataLoader(['ab'] * 50 + ['c'], batch_size=None)", [2, 2, 1]),
        ("DataLoader(range(1003), batch_size=8, num_workers=1, persistent_workers=True)", [8, 8, 3]),
    ],
)
def test_a_loader_gives_a_few_batches_and_its_real_last_size(shortened, loader, sizes):
    log = shortened(f"""
        loader = {loader}
        log += [len(loader), [len(batch) for batch in loader], [len(batch) for batch in loader]]
        del loader
    """)
    assert log == [len(sizes), sizes, sizes]


def test_it_says_which_loader(shortened):
    shortened("list(DataLoader(range(8000), batch_size=4))")
    assert shortened.said == ["The loader from job.py:11 gave 3 of its 2,000 batches"]


def test_code_that_counts_on_more_batches_gets_as_many_as_there_are(shortened):
    log = shortened("""
        batches = iter(DataLoader(range(10)))
        def take():
            for _ in range(99):
                log.append(next(batches))
        try:
            take()
        except Exception:
            pass
    """)
    assert len(log) == 10


@pytest.mark.parametrize("fetch", ["next(batches, None)", "guarded()"])
def test_code_that_is_ready_for_the_end_meets_it(shortened, fetch):
    log = shortened(f"""
        batches = iter(DataLoader(range(100)))
        def fetch():
            return next(batches)
        def guarded():
            try:
                return fetch()
            except StopIteration:
                return None
        while (batch := {fetch}) is not None:
            log.append(batch)
    """)
    assert len(log) == 3


def test_a_stream_is_ended_by_the_loop_that_trains_on_it(shortened):
    log = shortened("""
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return itertools.count()
        for batch in DataLoader(Stream()):
            train()
            log.append(int(batch))
    """)
    assert log == [0, 1, 2, 3]


def test_a_share_of_the_length_is_no_division_by_zero(shortened):
    log = shortened("""
        loader = DataLoader(range(1000))
        for at, batch in enumerate(loader):
            train()
            if at % (len(loader) // 10) == 0:
                log.append(at)
    """)
    assert log == [0, 1, 2]
