"""Starting, stopping, the machine's settings, and the limits of the simulator."""

import os
import sys
import threading
import types

import pytest
import torch
from torch import nn

import devlint
from devlint import simulator
from devlint.live.raised import UnsupportedTorch
from devlint.simulator import CannotSimulate, SimulationWarning, requirements, simulate
from devlint.simulator.shims import autocast


@pytest.fixture(autouse=True)
def all_gpus_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def train(device, steps=3):
    torch.manual_seed(0)
    layers = [nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Dropout(), nn.Flatten(), nn.Linear(12, 3)]
    model = nn.Sequential(*layers).to(device)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    for _ in range(steps):
        loss = nn.functional.cross_entropy(
            model(torch.randn(4, 2, 5, device=device)), torch.randint(3, (4,)).to(device)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_losses_equal_a_plain_cpu_run():
    with devlint.simulate(gpus=2):
        simulated = train("cuda:1")
    assert simulated == train("cpu")


def snapshot():
    """Every attribute of every loaded module of torch's, and of the classes in them."""
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] in ("torch", "os", "threading")]
    modules = [module for module in modules if isinstance(module, types.ModuleType)]
    classes = [value for module in modules for value in vars(module).values() if issubclass(type(value), type)]
    attributes = {
        (id(owner), name): (owner, value) for owner in modules + classes for name, value in vars(owner).items()
    }
    state = (
        dict(os.environ),
        list(sys.meta_path),
        sys.excepthook,
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
        repr(torch._C._dispatch_tls_local_include_set()),
        torch._C._dispatch_dump("aten::mm"),
        torch.get_default_device(),
        torch.cuda.is_available(),
    )
    return attributes, state


def test_torch_is_restored_even_after_an_error():
    with simulate():  # Lets torch finish its own lazy imports and caches.
        train("cuda", steps=1)
    attributes, state = snapshot()
    with pytest.raises(RuntimeError, match="same device"), simulate():
        train("cuda", steps=1)
        torch.set_default_device("cuda")
        kept = torch.ones(2)
        kept + torch.ones(2, device="cpu")
    after, state_after = snapshot()
    changed = [
        (after.get(key, attributes.get(key))[0], key[1])
        for key in attributes.keys() | after.keys()
        if key not in after or key not in attributes or after[key][1] is not attributes[key][1]
    ]
    assert changed == []
    assert state_after == state
    assert (kept + torch.Tensor([1, 1])).numpy().tolist() == [2, 2]


def test_stand_ins_that_outlive_the_simulation_are_harmless():
    with simulate():
        kept = torch.FloatTensor, torch.Generator, torch.Stream
    assert isinstance(kept[0](2), kept[0]) and torch.ones(1, dtype=torch.int32).type(kept[0]).dtype == torch.float32
    assert type(kept[1]()) is torch.Generator and type(kept[2]("cpu")) is torch.Stream


def test_start_and_stop_nest_and_can_be_repeated():
    outer = simulate(gpus=3).start()
    try:
        with pytest.raises(RuntimeError, match="already running"):
            outer.start()
        with simulate(gpus=1) as inner:
            assert (torch.cuda.device_count(), simulator.current()) == (1, inner)
            with pytest.raises(RuntimeError, match="stop that one first"):
                outer.stop()
        assert not outer.touched_gpu
        assert torch.ones(1).cuda(2).get_device() == 2 and outer.touched_gpu
    finally:
        outer.stop()
    outer.stop()
    assert simulator.current() is None


def test_a_thread_that_outlives_the_simulation_is_on_the_cpu():
    stopped, seen = threading.Event(), []
    with simulate():
        tensor = torch.ones(2).cuda()
        worker = threading.Thread(target=lambda: stopped.wait() and seen.append((tensor + torch.ones(2)).device.type))
        worker.start()
    stopped.set()
    worker.join()
    assert seen == ["cpu"]


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"gpus": "2"}, TypeError),
        ({"gpus": True}, TypeError),
        ({"gpus": -1}, ValueError),
        ({"faulty_links": [(0, 2)]}, ValueError),
    ],
)
def test_bad_arguments(arguments, kind):
    with pytest.raises(kind, match=r"(?i)gpus"):
        simulate(**arguments)


def test_a_machine_with_no_gpu(tmp_path):
    with simulate(gpus=1):
        torch.save(torch.ones(1).cuda(), tmp_path / "gpu.pt")
    with simulate(gpus=0):
        assert not torch.cuda.is_available() and not torch.accelerator.is_available()
        assert torch.cuda.device_count() == 0 and len(train("cpu", steps=1)) == 1
        with pytest.raises(RuntimeError, match="No CUDA GPUs are available"):
            torch.ones(1).cuda()
        with pytest.raises(RuntimeError, match=r"torch.cuda.is_available\(\) is False") as caught:
            torch.load(tmp_path / "gpu.pt")
        assert "DVL002" in simulator.report_for(caught.value)


@pytest.mark.parametrize(("setting", "count"), [("2,0", 2), (" 1", 1), ("", 0), ("-1", 0), ("0,7,1", 1), ("1,1", 0)])
def test_visible_devices_are_read_at_first_touch(monkeypatch, setting, count):
    with simulate(gpus=3):
        assert torch.cuda.device_count() == 3  # Counting goes through NVML, and does not start the driver.
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
        assert (torch.cuda.is_available(), torch.cuda.device_count()) == (count > 0, count)


def test_a_late_change_of_visible_devices_is_ignored_with_a_warning(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with simulate(gpus=2):
        torch.cuda.is_available()
        with pytest.warns(
            SimulationWarning, match=r"(?s)DVL010 .*read +\S+\.py:\d+.*set +\S*test_simulation.py:\d+"
        ) as caught:
            os.environ["CUDA_VISIBLE_DEVICES"] = "0, 1"
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        assert [warning.filename for warning in caught] == [__file__]
        assert torch.cuda.device_count() == 2


def test_a_faulty_link_delivers_zeros_one_way():
    with simulate(gpus=2, faulty_links=[(1, 0)]):
        first, second = (torch.ones(2, device=index) for index in (0, 1))
        assert second.to(0).tolist() == torch.ones_like(first).copy_(second).tolist() == [0, 0]
        assert first.to(1).tolist() == second.cpu().to(0).tolist() == second.tolist() == [1, 1]


def test_compile_runs_eagerly_and_keeps_its_wrapper():
    with simulate():
        model = torch.compile(nn.Linear(2, 2).cuda(), backend="eager")
        assert model(torch.ones(2).cuda()).is_cuda
        assert next(iter(model.state_dict())) == "_orig_mod.weight"
        with pytest.raises(RuntimeError, match="same device"):
            model(torch.ones(1, 2))


@pytest.fixture
def library():
    with torch.library._scoped_library("devlint_test", "DEF") as library:
        yield library


def test_a_custom_operator_runs_its_cpu_kernel(library):
    library.define("shift(Tensor x) -> Tensor")
    library.impl("shift", lambda x: x + torch.ones(2, device=x.device), "CompositeExplicitAutograd")
    with simulate():
        assert torch.ops.devlint_test.shift(torch.ones(2, device=1)).get_device() == 1


def test_what_cannot_be_simulated_says_so(library):
    library.define("cuda_only(Tensor x) -> Tensor")
    library.impl("cuda_only", lambda x: x, "CUDA")
    with simulate() as simulation:
        tensor = torch.ones(2).cuda()
        for attempt in (
            lambda: torch.ops.devlint_test.cuda_only(tensor),
            lambda: torch.cuda.CUDAGraph(),
            lambda: torch.empty(2**50, device="cuda"),
            lambda: tensor.__dlpack__(),
            lambda: torch.export.export(nn.Linear(2, 2).cuda(), (tensor,)),
        ):
            with pytest.raises(CannotSimulate, match="not a bug in your program") as caught:
                attempt()
            assert simulator.report_for(caught.value) is None
        with pytest.warns(SimulationWarning, match="cannot simulate memory limits"):
            torch.cuda.set_per_process_memory_fraction(0.5)
    assert simulation.mismatches == []


def test_a_failure_after_reading_a_memory_count_is_the_programs_own():
    with pytest.raises(ZeroDivisionError), simulate(gpus=1):
        torch.cuda.init()
        print(torch.cuda.memory_allocated(), 1 / len([]))


def test_a_use_that_only_the_cuda_kernel_has_is_a_limit():
    with pytest.raises(CannotSimulate), simulate(gpus=1):
        torch._softmax(torch.ones(8, device="cuda").half(), 0, True, out=torch.ones(8, device="cuda"))


def test_triton_is_refused_even_if_it_is_imported_later(tmp_path, monkeypatch):
    (tmp_path / "triton" / "runtime").mkdir(parents=True)
    for package in ("triton", "triton/runtime"):
        (tmp_path / package / "__init__.py").touch()
    (tmp_path / "triton/runtime/jit.py").write_text("class JITFunction:\n    def run(self): return 'launched'")
    monkeypatch.syspath_prepend(tmp_path)
    names = ("triton", "triton.runtime", "triton.runtime.jit")
    for name in names:
        monkeypatch.setitem(sys.modules, name, None)  # So that whatever was there comes back.
        del sys.modules[name]
    with simulate():
        from triton.runtime.jit import JITFunction

        with pytest.raises(CannotSimulate, match="Triton"):
            JITFunction().run()
    assert JITFunction().run() == "launched"


def test_a_cuda_extension_is_refused_before_it_is_built(tmp_path):
    with simulate():
        extensions = pytest.importorskip("torch.utils.cpp_extension")
        with pytest.raises(CannotSimulate, match="CUDA extension 'fast'"):
            extensions.load("fast", [str(tmp_path / "fast.cu")], build_directory=str(tmp_path))


def test_a_built_extensions_own_check_is_a_limit_and_a_python_check_is_not():
    with pytest.raises(CannotSimulate, match="a CUDA extension"), simulate():
        tensor = torch.ones(2).cuda()
        float("x must be a CUDA tensor")  # Compiled code that fails in these words.
    with pytest.raises(ValueError), simulate():
        raise ValueError(f"x must be a CUDA tensor, like {tensor}")


def test_a_model_on_the_cpu_can_be_exported():
    with simulate():
        exported = torch.export.export(nn.Linear(2, 2), (torch.ones(2),))
        assert exported.module().cuda()(torch.ones(2).cuda()).is_cuda


def test_the_profiler_records_the_cpu(capfd):
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with simulate(), torch.profiler.profile(activities=activities) as profile:
        torch.ones(2).cuda().sin()
    assert "aten::sin" in profile.key_averages().table(sort_by="cuda_time_total")
    assert "Failed to record CUDA event" not in capfd.readouterr().err


def test_half_precision_runs_where_only_cuda_has_a_kernel():
    with simulate():
        pooled = nn.functional.avg_pool3d(torch.ones(1, 2, 2, 2, dtype=torch.float16, device="cuda"), 2)
        assert (pooled.dtype, pooled.device.type, pooled.item()) == (torch.float16, "cuda", 1)


def test_the_autocast_lists_cover_torchs():
    listed = {name for names, _ in autocast.POLICIES for name in names.split()}
    registered = {
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
        if name.startswith("aten::")
    }
    cuda_only = ("_thnn_fused", "_cudnn", "cudnn", "miopen", "_scaled_dot_product")
    assert {name for name in registered - listed if not name.startswith(cuda_only) and "imname" not in name} == set()


def test_a_torch_that_lacks_something_is_refused_untouched(monkeypatch):
    monkeypatch.delattr(torch._C, "_push_on_torch_dispatch_stack")
    with pytest.raises(UnsupportedTorch, match=rf"lacks torch._C._push_on_torch_dispatch_stack.*{requirements.OLDEST}"):
        simulate().start()
    assert simulator.current() is None and torch._C._len_torch_function_stack() == 0
