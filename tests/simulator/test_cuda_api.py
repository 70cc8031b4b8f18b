"""`torch.cuda`, `torch.accelerator`, default devices, generators and files. These run unchanged on real GPUs too."""

import copy
import gc
import io
import pickle
import threading
import zipfile

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def test_the_machine_has_cuda(gpus):
    assert torch.cuda.is_available() and torch.accelerator.is_available()
    assert torch.cuda.device_count() == torch.accelerator.device_count() >= 2
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert not torch.backends.mps.is_available()
    assert torch.device(1) == gpus[1]
    assert torch.cuda.get_device_properties(1).total_memory == torch.cuda.mem_get_info(1)[1]
    assert torch.cuda.get_device_capability()[0] >= 3 and torch.cuda.get_device_name() and torch.version.cuda


def test_housekeeping_calls_work(gpu):
    torch.ones(1, device=gpu)
    torch.cuda.synchronize()
    torch.accelerator.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.manual_seed_all(0)
    with torch.cuda.nvtx.range("step"), torch.backends.cudnn.flags(enabled=False):
        assert torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() >= 0
    assert "Allocated memory" in torch.cuda.memory_summary()
    assert not torch.cuda.is_current_stream_capturing()


def test_bare_cuda_is_the_current_gpu_of_this_thread(gpus):
    seen = []
    with torch.cuda.device(1):
        assert torch.ones(1).cuda().device == torch.ones(1, device="cuda").device == gpus[1]
        assert torch.cuda.FloatTensor(1).device == gpus[1]
        worker = threading.Thread(target=lambda: seen.append(torch.ones(1).cuda().device))
        worker.start()
        worker.join()
    assert seen == [gpus[0]]
    assert torch.cuda.current_device() == 0


def test_set_device(gpus):
    try:
        torch.cuda.set_device("cuda:1")
        assert torch.cuda.current_device() == 1
        assert nn.Linear(1, 1).cuda().weight.device == gpus[1]
    finally:
        torch.cuda.set_device(0)


def test_default_device(gpu):
    existing = torch.ones(1)
    with torch.device(gpu):
        assert nn.Linear(1, 1).weight.device == torch.as_tensor(existing).device == torch.arange(2).device == gpu
        assert all(t.is_cpu for t in (torch.ones_like(existing), torch.Tensor(1), torch.ones(1, device="cpu")))
    try:
        torch.set_default_device("cuda")
        assert torch.get_default_device() == torch.tensor([1]).device == gpu
    finally:
        torch.set_default_device(None)
    assert torch.ones(1).is_cpu


@pytest.mark.filterwarnings("ignore:.*set_default_tensor_type")
def test_default_tensor_type(gpu):
    try:
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        assert torch.ones(1).device == torch.Tensor(2).device == nn.Linear(1, 1).weight.device == gpu
        assert torch.FloatTensor(2).is_cpu
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).is_cpu


def test_streams_and_events(gpus):
    stream = torch.cuda.Stream(device=1)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(stream):
        assert torch.cuda.current_stream() == stream
        start.record()
        tensor = torch.ones(1, device="cuda")
        end.record()
    tensor.record_stream(stream)
    torch.cuda.current_stream().wait_stream(stream)
    end.synchronize()
    assert start.elapsed_time(end) >= 0
    assert tensor.device == stream.device == gpus[1]
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert torch.Stream().device == gpus[0] and isinstance(stream, torch.Stream)


def test_generators(gpu):
    generator = torch.Generator(device=gpu).manual_seed(1)
    state = generator.get_state()
    first = torch.rand(3, device=gpu, generator=generator)
    twin = copy.deepcopy(generator.set_state(state))
    assert torch.equal(first, torch.rand(3, device=gpu, generator=twin))
    assert twin.device.type == "cuda" and isinstance(torch.default_generator, torch.Generator)


def test_rng_state_restores_gpu_draws(gpu):
    state = torch.cuda.get_rng_state()
    first = torch.rand(3, device=gpu)
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, torch.rand(3, device=gpu))


def test_pinned_memory(gpu):
    assert not torch.ones(1).is_pinned()
    assert torch.ones(2).pin_memory()[1:].is_pinned() and torch.ones(1, pin_memory=True).is_pinned()
    (batch,) = next(iter(DataLoader(TensorDataset(torch.ones(4)), pin_memory=True)))
    assert batch.is_pinned() and not batch.to(gpu, non_blocking=True).is_pinned()


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize(
    ("map_location", "expected"),
    [
        (None, ["cuda:1", "cpu"]),
        ("cpu", ["cpu", "cpu"]),
        ("cuda", ["cuda:0", "cuda:0"]),
        (torch.device("cuda", 1), ["cuda:1", "cuda:1"]),
        ({"cuda:1": "cuda:0"}, ["cuda:0", "cpu"]),
        ({"cuda:0": "cpu"}, ["cuda:1", "cpu"]),
        (lambda storage, tag: storage, ["cpu", "cpu"]),
        (lambda storage, tag: storage.cuda(1), ["cuda:1", "cuda:1"]),
    ],
)
def test_save_and_load(gpus, as_zip, map_location, expected):
    file = io.BytesIO()
    torch.save([torch.arange(3.0, device=gpus[1]), torch.arange(3)], file, _use_new_zipfile_serialization=as_zip)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=map_location)
    assert [str(tensor.device) for tensor in loaded] == expected
    assert [tensor.tolist() for tensor in loaded] == [[0, 1, 2]] * 2


def test_a_checkpoint_names_its_gpu_and_nothing_else(gpus, tmp_path):
    torch.save(nn.Linear(2, 2).to(gpus[1]), tmp_path / "model.pt")
    with zipfile.ZipFile(tmp_path / "model.pt") as archive:
        graph = archive.read("model/data.pkl")
    assert b"cuda:1" in graph and b"devlint" not in graph


def test_a_tensor_stays_put_when_garbage_held_its_storage(gpu):
    tensor = torch.ones(1, device=gpu)
    cycle = [tensor.untyped_storage()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert tensor.device == gpu


def test_loading_onto_a_missing_gpu(gpu, tmp_path):
    torch.save(torch.ones(1), tmp_path / "one.pt")
    with pytest.raises(RuntimeError, match="Attempting to deserialize object on CUDA device"):
        torch.load(tmp_path / "one.pt", map_location=f"cuda:{torch.cuda.device_count()}")


def test_pickle_and_mmap_keep_the_device(gpu, tmp_path):
    tensor = torch.ones(2, device=gpu)
    torch.save(tensor, tmp_path / "one.pt")
    assert pickle.loads(pickle.dumps(tensor)).device == torch.load(tmp_path / "one.pt", mmap=True).device == gpu


def test_safetensors(gpu, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"weight": torch.ones(2, device=gpu)}, tmp_path / "weights")
    assert safetensors.load_file(tmp_path / "weights")["weight"].is_cpu
    assert safetensors.load_file(tmp_path / "weights", device="cuda:0")["weight"].device == gpu


def test_streams_of_each_kind_share_an_identity(gpus):
    stream = torch.cuda.Stream(1)
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.cuda_stream, 1)):
        assert torch.cuda.current_stream().cuda_stream == stream.cuda_stream
        generic = torch.accelerator.current_stream()
        assert generic.device == gpus[1] and not isinstance(generic, torch.cuda.Stream)


def test_generators_can_share_a_state(gpu):
    first, second = torch.Generator(gpu), torch.Generator(gpu)
    second.graphsafe_set_state(first.graphsafe_get_state())
    torch.rand(1, device=gpu, generator=first.manual_seed(9))
    assert second.initial_seed() == 9 and second.get_offset() == first.get_offset() > 0


def test_memory_is_shared_only_within_a_device(gpu):
    tensor = torch.ones(2, device=gpu)
    alias = torch.from_dlpack(tensor)
    assert (alias.device, alias.data_ptr()) == (gpu, tensor.data_ptr())
    with pytest.raises(ValueError, match="can't alias"):
        torch.asarray(tensor, device="cpu", copy=False)


def test_the_allocator_knows_only_the_gpus_that_exist(gpu):
    torch.cuda.init()
    assert torch.accelerator.memory_stats()
    for ask in (torch.cuda.memory_allocated, torch.cuda.reset_peak_memory_stats):
        with pytest.raises(RuntimeError, match="Invalid device"):
            ask(torch.cuda.device_count())
