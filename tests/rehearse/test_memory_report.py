"""The verdict on GPU memory, and the examples on the pages of its rules."""

import re
from types import SimpleNamespace

import pytest

from devlint.knowledge import catalog, gpus
from devlint.knowledge.gpus import GIB, MIB
from devlint.live.usage import Share, Usage
from devlint.rehearse.memory import Load, Process


def example(code, heading):
    return re.search(rf"## {heading}\n\n```python\n(.*?)```", catalog.find(code).page, re.DOTALL)[1]


@pytest.mark.preloaded
@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        ("DVL040", "--gpu-memory 44MiB", r"(?s)MiB of activations +main.py:7.*no_grad.*Verdict: does not fit"),
        ("DVL041", "", r"`outputs` keeps grows by 256.00 KiB .* step 32\d,\d+\n +--> +main.py:12"),
        ("DVL042", "--gpu-model T4", r"(?s)4.00 MiB of the checkpoint .*--> +main.py:9.*Verdict: fits"),
    ],
)
def test_the_wrong_example_is_reported(rehearse, code, options, words):
    pytest.importorskip("torch")
    result = rehearse(options, example(code, "Wrong"))
    assert result.returncode == 1
    assert set(re.findall(r"DVL\d+", result.stdout)) == {code}
    assert re.search(words, result.stdout), result.stdout


@pytest.mark.preloaded
@pytest.mark.parametrize("code", ["DVL040", "DVL042"])
def test_the_right_example_fits(rehearse, code):
    pytest.importorskip("torch")
    result = rehearse("--gpu-memory 44MiB", example(code, "Right"))
    assert result.returncode == 0 and "Verdict: fits" in result.stdout, result.stdout


@pytest.mark.preloaded
@pytest.mark.parametrize(
    ("batch", "ending", "status", "words"),
    [
        ("2**20", "", 1, r"(?s)DVL040.*catches the error.*Verdict: does not fit"),
        ("2**20 >> 4 * step", "", 0, r"(?s)after running out 1 time.*Verdict: fits"),
        ("2", "1 / 0", 3, "No verdict on memory"),
    ],
)
def test_the_verdict_follows_what_became_of_the_job(rehearse, batch, ending, status, words):
    pytest.importorskip("torch")
    source = f"""
        import torch
        model = torch.nn.Linear(16, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(2):
            try:
                model(torch.ones({batch}, 16, device="cuda")).sum().backward()
                optimizer.step()
            except torch.OutOfMemoryError:
                continue
        {ending}
    """
    result = rehearse("--gpu-memory 64MiB", source)
    assert result.returncode == status and re.search(words, result.stdout), result.stdout


def process(size, margin=0, uses_nccl=False, has_recovered=True):
    held = [Share("weights", None, int(size * GIB))]
    usage = Usage(0, *[held[0].size] * 3, int(margin * GIB), held, held, 1, [], 0, has_recovered)
    return Process(usage, 0, 1, uses_nccl, [])


@pytest.mark.parametrize(
    ("processes", "verdict"),
    [
        ([process(22)], "fits"),
        ([process(23.2)], "too close to tell"),
        ([process(22, margin=1)], "too close to tell"),
        ([process(22, uses_nccl=True)], "too close to tell"),
        ([process(1, has_recovered=False)], "too close to tell"),
        ([process(10), process(10)], "fits"),
        ([process(12), process(11.5)], "does not fit"),
    ],
)
def test_the_verdict_allows_for_what_is_not_counted(processes, verdict):
    run = SimpleNamespace(failed=False, steps=1)
    assert Load(run, processes).verdict(24 * GIB) == verdict


@pytest.mark.parametrize(
    ("text", "size"), [("24GiB", 24 * GIB), ("24 gb", 24 * GIB), (" 1.5G", 1536 * MIB), ("512MiB", 512 * MIB)]
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert gpus.parse_size(text) == gpus.choose("T4", text).total_memory == size


@pytest.mark.parametrize("size", ["24", "", "-1GiB", "1e3GiB", "24 gigs", "1KiB", 24, True, 1.5])
def test_a_size_that_is_none_is_refused(size):
    with pytest.raises((TypeError, ValueError), match=re.escape(repr(size))):
        gpus.parse_size(size)


def test_models_are_known_by_several_names():
    assert gpus.named("rtx 4090") is gpus.named("NVIDIA GeForce RTX 4090") is gpus.MODELS["RTX4090"]
    assert gpus.named("a100_40gb") is gpus.MODELS["A100"]
    with pytest.raises(ValueError, match="choose from T4, V100"):
        gpus.named("A1000")


SKIPPING = """
    import collections, torch
    from torch.utils.data import DataLoader
    from devlint.rehearse.shortening import loops
    loops._CHEAP = 0  # So that no clock decides.
    model = torch.nn.Linear(16, 4096).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = DataLoader(torch.zeros(64 * 1000 + 5, 16), 64)
    kept = []
"""


@pytest.mark.preloaded
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            """
    with torch.no_grad():
        for x in batches:
            kept.append(model(x.cuda()))
        cache = torch.zeros(1, 64, 4096, device="cuda")
        for token in range(2000):
            cache = torch.cat([cache, model(torch.zeros(1, 64, 16, device="cuda"))])
            """,
            r"too close to tell.* 3\.\d\d GiB is for the 1,99\d turns that the loop at main.py:\d+ skipped"
            r".* 1.95 GiB is for the 998 turns that the loader",
        ),
        (
            """
    for x in DataLoader([torch.zeros(6000 + 500 * (n % 2), 16) for n in range(99)], 1):
        model(x.cuda()).sum().backward()
    with torch.no_grad():
        text = torch.zeros(1, 16, device="cuda")
        for token in range(8192):
            text = torch.cat([text, model((text @ text.T).softmax(-1) @ text)[-1:, :16]])
            """,
            r"too close to tell.* 51\d\.\d\d MiB .* tensors grow from turn to turn.* batches differ in size",
        ),
        (
            """
    recent = collections.deque(maxlen=20)
    for step in range(10_000):
        output = model(torch.zeros(64, 16).cuda())
        output.sum().backward()
        optimizer.step()
        recent.append(output.detach())
    with torch.no_grad():
        for x in batches:
            kept.append(model(x.cuda()).sum())
        for step in range(10_000):
            output = output + model(output[:, :16])
            """,
            "fits",
        ),
    ],
    ids=["piling up", "larger tensors", "bounded"],
)
def test_the_verdict_allows_for_the_turns_that_were_skipped(rehearse, source, words):
    pytest.importorskip("torch")
    result = rehearse("--gpu-memory 512MiB", SKIPPING + source)
    assert re.search(f"Verdict: {words}", result.stdout), result.stdout + result.stderr
    assert result.returncode == (0 if words == "fits" else 3)


@pytest.mark.preloaded
def test_a_search_for_the_largest_batch_is_not_cut_short(rehearse):
    pytest.importorskip("torch")
    source = """
    for rows in range(3000, 10**6, 3000):
        try:
            model(torch.zeros(rows, 16).cuda()).sum().backward()
            optimizer.step()
        except torch.OutOfMemoryError:
            break
    print("too many:", rows)
    """
    assert int(re.search(r"too many: (\d+)", rehearse("--gpu-memory 1GiB", SKIPPING + source).stdout)[1]) > 24_000
