"""Large tensors without values: what they cost, what they still refuse, and what becomes of them on disk."""

import copy
import gc
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from devlint import checkpoint  # noqa: E402
from devlint.simulator import CannotSimulate, Simulation  # noqa: E402
from devlint.simulator.core.options import Options  # noqa: E402
from devlint.simulator.hollow import collectives, plans, reads, values  # noqa: E402

TOO_LARGE_FOR_RAM = (1 << 18, 1 << 18)  # 256 GiB of float32.


def without_values(**options):
    return Simulation(Options(2, values=False, **options))


@pytest.fixture
def uses(monkeypatch):
    """Runs the test without values, and gives the reads of invented ones."""
    seen = []
    monkeypatch.setattr(reads, "listeners", [lambda read: seen.append(read.use)])
    with without_values():
        yield seen


def is_hollow(tensor):
    return values.is_hollow(tensor.untyped_storage())


def is_real(tensor):
    return not values.is_made_up(tensor.untyped_storage())


def large(*shape, **options):
    return torch.randn(shape or (512, 512), device="cuda", **options)


def ids(*numbers):
    return torch.tensor(numbers, device="cuda")


@pytest.mark.parametrize("how", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_model_larger_than_ram_trains(uses, how):
    model = nn.Sequential(nn.Embedding(10, TOO_LARGE_FOR_RAM[0]), nn.Linear(*TOO_LARGE_FOR_RAM)).cuda()
    optimizer, scaler = torch.optim.AdamW(model.parameters(), **how), torch.amp.GradScaler()
    for _ in range(2):
        with torch.autocast("cuda"):
            loss = functional.cross_entropy(model(ids(1, 2)), ids(3, 4))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        scaler.step(optimizer)
        scaler.update()
    state = optimizer.state[model[1].weight]
    assert (state["exp_avg"].shape, state["exp_avg"].device) == (TOO_LARGE_FOR_RAM, torch.device("cuda:0"))
    assert state["step"] == 2 and loss.isfinite()


def test_memory_is_counted_as_it_is_with_values():
    def peak(has_values):
        with Simulation(Options(1, values=has_values, memory="counted")):
            layer = nn.TransformerEncoderLayer(128, 2, 256, batch_first=True)
            model = nn.Sequential(nn.Conv1d(64, 64, 3, padding=1), nn.BatchNorm1d(64), layer).cuda()
            optimizer = torch.optim.Adam(model.parameters())
            model(large(4, 64, 128)).mean().backward()
            optimizer.step()
            return torch.cuda.max_memory_allocated()

    plans._good_dtypes.clear()  # Asking the kernels must keep no tensor alive.
    assert peak(False) == peak(True) > 0


def test_data_keeps_its_values(uses):
    tokens = torch.arange(100_000).cuda()
    images = torch.frombuffer(bytearray([255]) * 100_000, dtype=torch.uint8).float() / 255
    assert (tokens % 2 == 0).sum().item() == 50_000 and images.sum().item() == 100_000
    assert torch.tensor([0.5] * 20_000).sum().item() == torch.FloatTensor([0.5] * 20_000).sum().item() == 10_000
    assert large(100_000, 4)[tokens < 7].shape == (7, 4)
    assert torch.zeros_like(large()[0]).sum().item() == 0
    assert uses == []


def test_tensors_share_memory_as_real_ones_do(uses):
    first, second = large(), large()
    assert first.data_ptr() == first.t().data_ptr() == first.add_(second).data_ptr() != second.data_ptr()
    assert copy.deepcopy(first).data_ptr() != first.data_ptr()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: large() @ torch.randn(512, 512), "same device"),
        (lambda: large() + large().to("cuda:1"), "same device"),
        (lambda: large().numpy(), "Use Tensor.cpu"),
        (lambda: large() @ large(256, 512), "cannot be multiplied"),
        (lambda: large(*TOO_LARGE_FOR_RAM) @ large(), "262144"),
        (lambda: large(*TOO_LARGE_FOR_RAM).add_(large()), "512"),
        (lambda: large().copy_(large(3)), "size"),
        (lambda: large().t().view(-1), "view size"),
        (lambda: large()[ids(1, 0) > 0], "shape of the mask"),
        (lambda: large(*TOO_LARGE_FOR_RAM) @ large(*TOO_LARGE_FOR_RAM).half(), "same dtype"),
        (lambda: nn.Conv2d(8, 8, 3).cuda()(large(8, 8, 64, 64).half()), "type"),
        (lambda: nn.ConvTranspose2d(8, 8, 3, bias=False).cuda()(large(8, 8, 64, 64).double()), "type"),
        (lambda: nn.GroupNorm(4, 512).cuda()(large().double()), "type"),
        (lambda: nn.LayerNorm(512).cuda()(large().half()), "scalar type"),
        (lambda: functional.embedding(large(3), large()), "indices"),
        (lambda: functional.embedding(ids(512), large()), "out of range"),
        (lambda: functional.cross_entropy(large(2, 50_000), ids(-100, 50_000)), "50000 is out of range"),
    ],
)
def test_mistakes_are_still_raised(uses, mistake, words):
    with pytest.raises((RuntimeError, IndexError, TypeError), match=words) as raised:
        mistake()
    assert not isinstance(raised.value, CannotSimulate)


def test_placeholders_fail_no_check(uses):
    small = large()[:4, :4].clone()
    assert not large(*TOO_LARGE_FOR_RAM).isnan().any() and large().isfinite().all()
    assert ((small - small.mean()) / small.std()).isfinite().all()
    assert torch.linalg.cholesky(small).shape == torch.linalg.inv(small).shape == (4, 4)
    assert functional.binary_cross_entropy(small * 5, torch.ones_like(small)).isfinite()
    assert torch.multinomial(small * 0, 2).shape == (4, 2)
    assert nn.init.trunc_normal_(large(), a=-0.1, b=0.1).shape == (512, 512)


def test_recurrent_layers_and_sparse_embeddings_train(uses):
    table, layer = nn.Embedding(1 << 24, 256, sparse=True).cuda(), nn.LSTM(256, 256).cuda()
    packed = nn.utils.rnn.pack_padded_sequence(table(ids([1, 2], [3, 4])), [2, 1])
    layer(packed)[0].data.sum().backward()
    layer(large(4, 128, 256))[0].sum().backward()
    torch.optim.SGD(table.parameters()).step()
    assert table.weight.grad.is_sparse and layer.weight_hh_l0.grad.is_cuda and uses == []


def test_every_expert_gets_its_share(uses):
    chosen = large(4096, 8).softmax(-1).topk(2).indices
    assert chosen.flatten().bincount(minlength=8).tolist() == [1024] * 8
    assert (chosen[:, 0] != chosen[:, 1]).all()


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda x: bool(x.mean() > 0), ["truth"]),
        (lambda x: torch.equal(x, x), ["truth"]),
        (lambda x: x[0, 0].item(), ["number"]),
        (lambda x: (x.sum(0).cpu() * 2).tolist(), ["number"]),
        (lambda x: x.cpu().numpy().fill(3), ["number"]),
        (lambda x: torch.zeros(512, device="cuda").copy_(x[0]).tolist(), ["number"]),
        (lambda x: x[x > 0], ["size"]),
        (lambda x: x.argmax(0).unique(), ["size"]),
        (lambda x: f"{x} {x.mean():.2f}", []),
        (lambda x: x.shape[0] > 1, []),
    ],
)
def test_a_read_of_an_invented_value_is_noted(uses, read, expected):
    read(large())
    assert uses == expected


def test_a_lazy_layer_gets_its_size(uses):
    layer = nn.LazyLinear(1 << 18).cuda()
    assert layer(large(2, 1 << 18)).is_cuda and layer.weight.shape == TOO_LARGE_FOR_RAM


def test_an_output_grows(uses):
    out = torch.empty(0, device="cuda:1")
    assert torch.cat([large().to(out.device)] * 2, out=out) is out
    assert (out.shape, out.device.index, is_hollow(out)) == ((1024, 512), 1, True)
    assert is_hollow(torch.empty(0).resize_(TOO_LARGE_FOR_RAM))


@pytest.mark.parametrize(
    "call", [lambda: torch.geqrf(large(*TOO_LARGE_FOR_RAM)), lambda: torch.ones(512, 512).apply_(abs)]
)
def test_what_needs_values_is_a_limit_of_the_simulator(uses, call):
    with pytest.raises(CannotSimulate, match="--values"):
        call()


def test_another_process_is_sent_the_marks(uses):
    whole, total = pickle.loads(ForkingPickler.dumps((large(*TOO_LARGE_FOR_RAM), large().sum())))
    assert is_hollow(whole) and whole.is_cuda and not is_real(total)


def by_torch(content, path):
    torch.save(content, path)
    return lambda: torch.load(path, mmap=True)


def by_pickle(content, path):
    path.write_bytes(pickle.dumps(content))
    return lambda: pickle.loads(path.read_bytes())


def by_safetensors(content, path):
    library = pytest.importorskip("safetensors.torch")
    library.save_file(content, path)
    return lambda: library.load_file(path, "cuda" if content["step"].is_cuda else "cpu")


@pytest.mark.parametrize("save", [by_torch, by_pickle, by_safetensors])
def test_a_checkpoint_without_values_loads_only_without_them(save, tmp_path):
    with without_values():
        load = save({"weight": large(*TOO_LARGE_FOR_RAM), "loss": large().sum(), "step": ids(7)}, tmp_path / "saved")
        loaded = load()
        assert (loaded["weight"].shape, loaded["weight"].device.type) == (TOO_LARGE_FOR_RAM, "cuda")
        assert not is_real(loaded["loss"]) and is_real(loaded["step"]) and loaded["step"].item() == 7
    assert (tmp_path / "saved").stat().st_size < 10_000
    with pytest.raises(Exception, match=r"rehearsal_and_has_no_values|header"):
        load()


@pytest.mark.parametrize("save", [by_torch, by_pickle, by_safetensors])
def test_small_invented_weights_do_not_load_either_but_real_ones_do(save, tmp_path):
    with without_values():
        invented = save({"step": large().sum(0).cpu()}, tmp_path / "invented")
        real = save({"step": torch.arange(3)}, tmp_path / "real")
    assert real()["step"].tolist() == [0, 1, 2]
    with pytest.raises(Exception, match=r"rehearsal_and_has_no_values|header"):
        invented()


@pytest.mark.parametrize("save", [by_torch, by_safetensors])
def test_a_real_checkpoint_gives_its_data_and_not_its_weights(save, tmp_path):
    load = save({"weight": torch.ones(512, 512), "step": torch.arange(100_000)}, tmp_path / "saved")
    with without_values():
        loaded = load()
        assert is_hollow(loaded["weight"]) and loaded["step"][-1].item() == 99_999


def test_safetensors_still_refuses_tied_weights(uses, tmp_path):
    with pytest.raises(RuntimeError, match="share memory"):
        by_safetensors(dict.fromkeys("ab", large()), tmp_path / "saved")


def test_a_cache_is_not_overwritten(uses, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub").mkdir()
    (weights := tmp_path / "hub" / "weights.pt").write_text("real")
    with pytest.raises(CannotSimulate, match="cache"):
        torch.save(large(), weights)
    assert weights.read_text() == "real"


def test_inspect_says_that_there_are_no_values(uses, tmp_path):
    torch.save({"weight": large()}, tmp_path / "saved.pt")
    inspection = checkpoint.inspect(tmp_path / "saved.pt")
    assert inspection.verdict.startswith("has no values") and list(inspection.devices) == ["cuda:0"]
    assert not inspection.imports


@pytest.mark.parametrize("size", [8, 64])
def test_one_process_plays_a_rank(size, monkeypatch):
    fsdp = pytest.importorskip("torch.distributed.fsdp")
    for name, value in {collectives.LONE_RANK: 1, "RANK": 0, "WORLD_SIZE": size}.items():
        monkeypatch.setenv(name, str(value))

    monkeypatch.setattr(reads, "listeners", [(seen := []).append])

    def kept_after_training(wrap):
        gc.collect()
        before = torch.cuda.memory_allocated()
        model = wrap(nn.Sequential(nn.Linear(1 << 15, 1 << 15), nn.Linear(1 << 15, 1 << 15)).cuda())
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            model(large(2, 1 << 15)).sum().backward()
            optimizer.step()
        return (torch.cuda.memory_allocated() - before) / (8 << 30)  # In copies of the weights.

    with without_values(memory="counted"):
        torch.distributed.init_process_group("nccl")
        try:
            torch.distributed.all_gather_object(everyone := [None] * size, "mine")
            torch.distributed.all_reduce(count := ids(1))
            assert everyone == ["mine"] * size and count.item() == size and not is_real(count)
            reads_before = len(seen)
            nn.SyncBatchNorm(64).cuda()(large(1024, 64, 256, 256, requires_grad=True)).sum().backward()
            assert len(seen) == reads_before
            assert kept_after_training(fsdp.fully_shard) == pytest.approx(4 / size, abs=0.005)
            assert kept_after_training(nn.parallel.DistributedDataParallel) == pytest.approx(5, abs=0.1)
        finally:
            torch.distributed.destroy_process_group()
