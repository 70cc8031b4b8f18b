"""Counting GPU memory. Expected sizes are what torch's own CUDA allocator gave for the same calls."""

import gc
import itertools
import random
import re

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from devlint.live import usage  # noqa: E402
from devlint.simulator import finding_for, simulate  # noqa: E402
from devlint.simulator.core.machine import machines  # noqa: E402
from devlint.simulator.memory.allocator import Allocator, Full  # noqa: E402

KIB, MIB, GIB = 2**10, 2**20, 2**30
WORKSPACE = 8_519_680
allocated, reserved = torch.cuda.memory_allocated, torch.cuda.memory_reserved


@pytest.fixture
def memory():
    with simulate(2, gpu_memory="64MiB"):
        yield machines[-1].layers[0]


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="cuda", requires_grad=dtype.is_floating_point)


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize(
    ("size", "held", "segment"),
    [
        (1, 512, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # What is left over is too small to split off.
        (12 * MIB + 1, 12 * MIB + 512, 14 * MIB),
    ],
)
def test_requests_are_rounded(memory, size, held, segment):
    kept = block(size)
    assert (allocated(), reserved(), allocated(1)) == (held, segment, 0)
    assert torch.cuda.mem_get_info() == (64 * MIB - segment, 64 * MIB)
    del kept
    assert (allocated(), reserved(), torch.cuda.max_memory_allocated()) == (0, segment, held)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert (reserved(), torch.cuda.max_memory_reserved()) == (0, 0)


@pytest.mark.parametrize("is_expandable", [False, True])
def test_blocks_never_overlap_and_all_come_back(is_expandable):
    chance, allocator, live = random.Random(0), Allocator(200 * MIB, is_expandable), []
    for _ in range(2000):
        if live and chance.random() < 0.45:
            allocator.free(live.pop(chance.randrange(len(live))))
        else:
            try:
                live.append(allocator.allocate(int(2 ** chance.uniform(0, 25)), chance.randrange(2)))
            except Full:
                assert allocator.needed == allocator.reserved.current
        assert sum(each.size for each in live) == allocator.allocated.current <= allocator.needed
        assert allocator.needed <= allocator.reserved.current <= 200 * MIB
    live.sort(key=lambda each: each.address)
    assert all(first.address + first.size <= second.address for first, second in itertools.pairwise(live))
    for each in live:
        allocator.free(each)
    allocator.empty_cache()
    assert allocator.failures and (allocator.needed, allocator.reserved.current) == (0, 0)


def test_the_figures_that_were_published_for_an_a100(memory):
    a = torch.randn(2, 2, requires_grad=True).cuda()
    a.retain_grad()
    seen = [allocated()]
    b = a.mm(a)
    seen.append(allocated())
    gradient = torch.ones(2, 2).cuda()
    seen.append(allocated())
    b.backward(gradient)
    assert [*seen, allocated()] == [512, 8_520_704, 8_521_216, 17_041_408]


def test_views_cost_nothing_and_storages_can_be_resized(memory):
    whole = block(4 * KIB)
    view = whole[::2]
    assert allocated() == 4 * KIB
    view.untyped_storage().resize_(0)
    assert allocated() == 0
    view.untyped_storage().resize_(4 * KIB)
    whole.resize_(8 * KIB)
    copy = whole.to(1)
    assert (allocated(), allocated(1), copy.cpu().numel()) == (8 * KIB, 8 * KIB, 8 * KIB)


def test_a_stream_has_a_cache_of_its_own(memory):
    block(KIB)
    with torch.cuda.stream(torch.cuda.Stream()):
        block(KIB)
    assert reserved() == 4 * MIB


def heads(dtype, shared=4):
    return [ones(2, 200, count, 64, dtype=dtype).transpose(1, 2) for count in (4, shared, shared)]


def autocast(function, dtype=torch.bfloat16):
    return lambda *args: torch.autocast("cuda", dtype)(function)(*args)


def values(dtype=torch.float32):
    return [ones(8, 96, 256, dtype=dtype)]


attend = functional.scaled_dot_product_attention
# What the forward pass keeps, its peak, and the backward pass's peak above that, in KiB.
KERNELS = {
    "dropout": (functional.dropout, values, (960, 960, 768)),
    "softmax": (lambda x: x.softmax(-1), values, (768, 768, 1536)),
    "half softmax": (autocast(lambda x: x.softmax(-1), torch.half), lambda: values(torch.half), (768, 768, 1152)),
    "half sum": (autocast(lambda x: x.sum(-1)), lambda: values(torch.bfloat16), (3, 3, 384)),
    "column sums": (lambda x: x.sum(0), lambda: [ones(4096, 256)], (1, 8193, 4096)),
    "mse": (lambda x: functional.mse_loss(x, x.detach()), values, (768, 1536, 768)),
    "gather": (lambda x: x.max(-1)[0], values, (9, 9, 768)),
    "accumulation": (lambda x: torch.cat((-x[..., 128:], x[..., :128]), -1), values, (768, 1152, 1920)),
    "flash": (lambda *qkv: attend(*qkv, dropout_p=0.1), lambda: heads(torch.bfloat16), (207, 207, 1120)),
    "grouped": (lambda *qkv: attend(*qkv, enable_gqa=True), lambda: heads(torch.bfloat16, 2), (207, 207, 1320)),
    "efficient": (lambda *qkv: attend(*qkv, dropout_p=0.1), lambda: heads(torch.float32), (407, 407, 1719)),
    "rms_norm": (lambda x: functional.rms_norm(x, [256]), lambda: values(torch.bfloat16), (387, 387, 384)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_take_what_cudas_do(memory, name):
    if name == "rms_norm" and not hasattr(torch.ops.aten, "_fused_rms_norm_backward"):
        pytest.skip("this release has no fused kernel")
    function, make, expected = KERNELS[name]
    operands = make()
    start = allocated()
    torch.cuda.reset_peak_memory_stats()
    result = function(*operands)
    seen = [allocated() - start, torch.cuda.max_memory_allocated() - start]
    gradient = torch.ones_like(result)
    start = allocated()
    torch.cuda.reset_peak_memory_stats()
    result.backward(gradient)
    seen.append(torch.cuda.max_memory_allocated() - start)
    assert [size / KIB for size in seen] == pytest.approx(expected, abs=2)


def test_autocast_casts_a_weight_once_and_lets_go_of_it(memory):
    layer, data = nn.Linear(256, 256, bias=False).cuda(), ones(1, 256, dtype=torch.bfloat16)
    start = allocated() + WORKSPACE
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        layer(layer(data))
        assert allocated() - start == 128 * KIB
    assert allocated() == start


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("case", ["plain", "causal", "grouped", "mask", "bias", "narrow"])
def test_fused_attention_computes_what_the_cpu_does(memory, dtype, case):
    torch.manual_seed(0)
    shared, width = 2 if case == "grouped" else 4, 20 if case == "narrow" else 8
    operands = [torch.randn(2, count, 5, width, dtype=dtype) for count in (4, shared, shared)]
    operands += {"mask": [torch.ones(5, 5).tril().bool()], "bias": [torch.randn(4, 5, 5, dtype=dtype)]}.get(case, [])
    seen = []
    for device in ("cpu", "cuda"):
        given = [each.to(device, copy=True).requires_grad_(each.is_floating_point()) for each in operands]
        result = attend(*given, is_causal=case == "causal", enable_gqa=case == "grouped")
        result.square().sum().backward()
        seen.append([result.cpu(), *(each.grad.cpu() for each in given if each.requires_grad)])
    tolerance = 1e-5 if dtype is torch.float32 else 0.1
    torch.testing.assert_close(*seen, atol=tolerance, rtol=tolerance)


def test_counting_changes_no_loss():
    def losses(**limit):
        with simulate(1, **limit):
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.RMSNorm(8), nn.Linear(8, 1)).cuda()
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(3):
                loss = model(torch.randn(4, 8).cuda()).square().mean()
                loss.backward()
                optimizer.step()
                yield loss.item()

    assert list(losses(gpu_model="T4")) == pytest.approx(list(losses()), rel=1e-5)


def test_a_full_gpu_raises_torchs_error_and_can_be_tried_again(memory):
    weights, size = ones(8, 8), 2**22
    gc.disable()  # A batch-size finder need not collect garbage.
    try:
        while True:
            try:
                (torch.ones(size, 8, device="cuda") @ weights).exp().sum().backward()
                break
            except torch.OutOfMemoryError as error:
                assert re.match(r"CUDA out of memory. Tried to allocate [\d.]+ MiB. GPU 0 has a total", error.args[0])
                size //= 2
    finally:
        gc.enable()
    assert size == 2**18
    assert torch.cuda.memory_stats()["num_ooms"] == 4
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_a_tensor_that_the_host_cannot_hold_either_runs_out_on_the_gpu(memory):
    with pytest.raises(torch.OutOfMemoryError, match=r"allocate 1048576\.00 GiB"):
        block(2**50)


def test_the_context_and_a_fraction_leave_less_room():
    with simulate(1, gpu_memory="4GiB"):
        assert torch.cuda.mem_get_info() == (4 * GIB - 410 * MIB, 4 * GIB)
        torch.cuda.set_per_process_memory_fraction(0.001)
        with pytest.raises(torch.OutOfMemoryError):
            block(2 * MIB)


def test_the_finding_blames_a_load(memory, tmp_path):
    model = nn.Embedding(6 * KIB, KIB).cuda()
    torch.save(model.state_dict(), tmp_path / "last.pt")
    checkpoint = torch.load(tmp_path / "last.pt")
    model.load_state_dict(checkpoint)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        model(torch.arange(2).cuda()).sum().backward()
    finding = finding_for(caught.value)
    assert finding.code == "DVL040" and 'map_location="cpu"' in finding.help
    assert "torch.load" in finding.to_edit.source() and "backward()" in finding.stack[0].source()


def test_the_peak_is_shared_out_by_role(memory):
    model = nn.Embedding(KIB, 256).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        output = model(torch.zeros(512, dtype=torch.long).cuda())
        output.backward(output)
        optimizer.step()
        optimizer.zero_grad()
    (seen,) = memory.usage()
    assert sum(share.size for share in seen.shares) == seen.allocated == torch.cuda.max_memory_allocated()
    assert {role: round(size / MIB, 1) for role, size in usage.by_role(seen.shares).items() if size > 8 * KIB} == {
        "weights": 1,
        "gradients": 1,
        "optimizer state": 2,
        "optimizer's temporaries": 1,
        "activations": 0.5,
    }


@pytest.mark.parametrize("layer", [lambda: nn.Conv1d(8, 8, 1), lambda: nn.LSTM(8, 8), lambda: nn.GRU(8, 8)])
def test_cudnn_gets_a_margin(memory, layer):
    layer().cuda()(ones(64, 8, 8))
    assert memory.usage()[0].margin >= 4 * 64 * 8 * 8 * 4


LOOP = """
import collections, torch
model = torch.nn.Linear(4, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0)
kept = {start}
for step in range(6):
    data = torch.ones({rows}, 4, device="cuda")
    output = model(data)
    output.sum().backward()
    optimizer.step()
    {statement}
"""


@pytest.mark.parametrize(
    ("start", "statement", "rows", "per_step", "may_end"),
    [
        ("[]", "kept.append(output)", "64", 16 * KIB, False),
        ("{}", "kept[step] = output.detach()", "64", 16 * KIB, False),
        ("{'all': []}", "kept['all'] += [output]", "64", 16 * KIB, False),
        ("0", "kept = kept + model(data).tanh().sum()", "64", 17 * KIB, False),
        ("[]", "kept.append(model(data).tanh().sum())", "64", 17.5 * KIB, False),
        ("torch.ones(0, 64).cuda()", "kept = torch.cat([kept, output.detach()])", "64", 16 * KIB, False),
        ("collections.deque(maxlen=50)", "kept.append(output)", "64", 16 * KIB, True),
        ("[]", "kept.append(output); len(kept) > 50 and kept.pop(0)", "64", 16 * KIB, True),
        ("[None] * 50", "kept[step % 50] = output", "64", 16 * KIB, True),
        ("{}", "kept[id(output)] = output", "64", 16 * KIB, True),
        ("[]", "if step < 50: kept.append(output)", "64", 16 * KIB, True),
        ("[]", "if step != 50: kept.append(output)", "64", 16 * KIB, False),
        ("[]", "kept = [*kept, output][-50:]", "64", 16 * KIB, True),
        ("[]", "kept = kept[-50:] + [output]", "64", 16 * KIB, True),
        ("collections.deque(maxlen=2)", "kept.append(output)", "64", None, None),
        ("[]", "kept.append(output.detach().cpu())", "64", None, None),
        ("[]", "kept.append(output.sum().item())", "2 ** step", None, None),
    ],
)
def test_growth_is_traced_to_what_keeps_it(memory, tmp_path, start, statement, rows, per_step, may_end):
    path = tmp_path / "loop.py"
    path.write_text(LOOP.format(start=start, statement=statement, rows=rows))
    exec(compile(path.read_text(), str(path), "exec"), {})
    seen = [(each.name, each.kept_at.source(), each.per_step, each.may_end) for each in memory.usage()[0].growths]
    assert seen == ([("kept", statement, per_step, may_end)] if per_step else [])
