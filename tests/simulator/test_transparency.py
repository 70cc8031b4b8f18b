"""What a program must not notice of the simulator: its RNG states, its warnings, its speed and its host."""

import copy
import multiprocessing
import os
import pickle
import struct
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.utils import dlpack
from torch.utils.data import DataLoader

from devlint.simulator import CannotSimulate, report_for, simulate
from devlint.simulator.core.machine import machines
from devlint.simulator.ops import plain_backward
from devlint.simulator.shims import generators


def cuda_state(seed, offset):
    return torch.tensor(list(struct.pack("<QQ", seed, offset)), dtype=torch.uint8)


@pytest.fixture(params=["default", "own"])
def source(request, gpu):
    """A GPU's generator, and a function that draws from it."""
    torch.cuda.init()
    own = torch.Generator(gpu) if request.param == "own" else None
    return own or torch.cuda.default_generators[0], lambda: torch.rand(3, device=gpu, generator=own).tolist()


def test_a_state_is_a_seed_and_an_offset(source):
    generator, draw = source
    generator.set_state(cuda_state(7, 400))
    assert (generator.initial_seed(), generator.get_offset()) == (7, 400)
    assert torch.equal(generator.get_state(), cuda_state(7, 400))
    first, later = draw(), generator.get_state()
    second = draw()
    assert first != second and len(later) == 16 and generator.get_offset() % 4 == 0
    for state, expected in ((later, second), (cuda_state(7, 400), first)):
        generator.set_state(state)
        assert draw() == expected
    for bad, words in ((cuda_state(7, 3), "multiple of 4"), (later[:12], "wrong size")):
        with pytest.raises(RuntimeError, match=words):
            generator.set_state(bad)


def test_seeding_gives_the_state_that_a_gpu_has_and_the_cpu_refuses_it(gpu):
    torch.manual_seed(5)
    assert torch.equal(torch.cuda.get_rng_state(), cuda_state(5, 0))
    with pytest.raises(RuntimeError, match="size"):
        torch.set_rng_state(torch.cuda.get_rng_state())


def test_a_checkpoint_resumes_the_same_numbers_in_a_new_process():
    with simulate(gpus=1):
        own = torch.Generator("cuda").manual_seed(3)
        torch.rand(700, device="cuda") + torch.rand(700, device="cuda", generator=own)
        saved = torch.get_rng_state(), torch.cuda.get_rng_state(), pickle.dumps(own)
        expected = torch.rand(3, device="cuda").tolist(), torch.rand(3, device="cuda", generator=own).tolist()
    generators._streams.clear()
    with simulate(gpus=1):
        torch.set_rng_state(saved[0])
        torch.cuda.set_rng_state(saved[1])
        own = pickle.loads(saved[2])
        assert (torch.rand(3, device="cuda").tolist(), torch.rand(3, device="cuda", generator=own).tolist()) == expected


@pytest.mark.parametrize("is_own", [False, True])
def test_a_gpus_generator_refuses_the_cpus_state(is_own):
    with simulate(gpus=1):
        generator = torch.Generator("cuda") if is_own else torch.cuda.default_generators[0]
        with pytest.raises(RuntimeError, match="RNG state is wrong size"):
            generator.set_state(torch.get_rng_state())


def test_the_cpus_default_generator_is_itself(gpu):
    assert torch.random.default_generator is torch.default_generator


def warnings_of_a_program():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            nn.functional.mse_loss(torch.ones(2, 1), torch.ones(2))
            nn.functional.mse_loss(torch.ones(2, 1), torch.ones(2))
            nn.MSELoss()(torch.ones(3, 1), torch.ones(3))
            torch.tensor(torch.ones(1))
            torch.ones(1).std()
            torch.add(torch.ones(2), 1, out=torch.ones(3))
    return [(each.filename, each.lineno, each.category) for each in caught]


def test_warnings_name_the_same_lines_as_under_python():
    with simulate():
        simulated = warnings_of_a_program()
    assert simulated == warnings_of_a_program() and len(simulated) == 6


def test_a_filter_by_module_applies(gpu):
    with warnings.catch_warnings(), pytest.raises(UserWarning, match="target size"):
        warnings.filterwarnings("error", module=__name__)
        nn.functional.mse_loss(torch.ones(2, 1), torch.ones(2))


def encoded(convert=lambda model: model):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    with torch.no_grad():
        return convert(encoder)(torch.randn(1, 2, 4), src_key_padding_mask=torch.tensor([[False, True]])).tolist()


def version_after_foreach():
    tensor = torch.ones(1)
    torch._foreach_neg_([tensor])
    return tensor._version


def counted_flops():
    with torch.autograd.profiler.profile(with_flops=True) as profile:
        torch.ones(4, 4) @ torch.ones(4, 4)
    return sum(event.flops for event in profile.key_averages())


def traced_operators():
    graph = torch.jit.trace(lambda x: x.cpu().type_as(x).type(torch.FloatTensor), torch.ones(1)).graph
    return [node.kind() for node in graph.nodes()]


ON_THE_CPU = {
    "fast path": encoded,
    "scripted attention": lambda: encoded(torch.jit.script),
    "rounding": lambda: torch.linalg.svdvals(torch.randn(30, 30)).tolist(),
    "rounding in backward": lambda: torch.autograd.functional.jacobian(torch.prod, torch.randn(5)).tolist(),
    "versions": version_after_foreach,
    "profile": counted_flops,
    "trace": traced_operators,
    "mkldnn": lambda: torch.jit.optimize_for_inference(torch.jit.script(nn.Conv2d(1, 1, 1).eval()))(
        torch.ones(1, 1, 1, 1)
    ).tolist(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ON_THE_CPU)
def test_a_program_on_the_cpu_gets_exactly_the_same_result(name):
    with simulate():
        torch.manual_seed(0)
        simulated = ON_THE_CPU[name]()
    torch.manual_seed(0)
    assert simulated == ON_THE_CPU[name]()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_transformer_can_be_traced(device):
    with simulate():
        layer, given = nn.TransformerDecoderLayer(4, 2, 8, dropout=0).to(device), torch.randn(2, 3, 4, device=device)
        torch.testing.assert_close(torch.jit.trace(layer, (given, given))(given, given), layer(given, given))


def test_a_hook_may_be_the_first_to_use_a_gpu():
    def hook(gradient):
        doubled = gradient.cuda() * 2
        assert doubled.is_cuda
        return doubled.cpu()

    with simulate():
        leaf = torch.ones(2, requires_grad=True)
        hidden = leaf + 1
        for tensor in (leaf, hidden):
            tensor.register_hook(hook)
        hidden.sum().backward()
        assert leaf.grad.is_cpu and leaf.grad.tolist() == [4, 4] and (leaf.cuda() + 1).is_cuda


def test_dynamos_tools_work_on_the_cpu_and_are_a_limit_on_a_gpu():
    with simulate():
        torch.compiler.reset()
        torch.compiler.cudagraph_mark_step_begin()
        assert torch._dynamo.explain(lambda x: x + 1)(torch.ones(2)).graph_count == 1
        for attempt in (torch._dynamo.explain(torch.neg), torch._dynamo.export(torch.neg), dlpack.to_dlpack):
            with pytest.raises(CannotSimulate):
                attempt(torch.ones(2).cuda())
        assert dlpack.from_dlpack(torch.to_dlpack(torch.ones(1))).item() == 1


@pytest.mark.parametrize(("given", "gpus", "seen"), [(None, 1, "0"), ("1", 1, "1"), (None, 0, None)])
def test_hub_kernels_are_off_unless_asked_for(monkeypatch, given, gpus, seen):
    monkeypatch.setenv("USE_HUB_KERNELS", given) if given else monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    with simulate(gpus=gpus):
        assert os.environ.get("USE_HUB_KERNELS") == seen
    assert os.environ.get("USE_HUB_KERNELS") == given


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layer", [nn.Conv1d(4, 4, 3), nn.Linear(8, 8), nn.LSTM(8, 8), nn.MultiheadAttention(8, 2)])
def test_half_precision_is_computed_in_float32_and_rounded(layer, half):
    def step(dtype):
        model, given = copy.deepcopy(layer).to("cuda", dtype), data.to("cuda", dtype).requires_grad_()
        result = model(*[given] * 3, need_weights=False) if hasattr(model, "num_heads") else model(given)
        result = result[0] if isinstance(result, tuple) else result
        return result, *torch.autograd.grad(result.sum(), given)

    data = torch.linspace(-1, 1, 64).view(2, 4, 8)
    with simulate(gpus=1):
        expected = step(torch.float32)
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            got = step(half)
        assert {(each.dtype, each.is_cuda) for each in got} == {(half, True)}
        torch.testing.assert_close(got, expected, check_dtype=False, atol=0.1, rtol=0.05)
    products = [
        each
        for each in profile.kineto_results.events()
        if each.name() in ("aten::mm", "aten::convolution", "aten::lstm")
    ]
    assert any(each.dtypes()[0] == "float" for each in products)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_backward_in_half_precision_is_the_same_whether_or_not_it_is_followed(half, autocast):
    def gradients(hooked):
        torch.manual_seed(0)
        dtype = torch.float32 if autocast else half
        model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.ReLU(), nn.Linear(30, 8)).to("cuda", dtype)
        with torch.autocast("cuda", half, enabled=autocast):
            loss = model(torch.randn(2, 4, 32).to("cuda", dtype)).float().mean()
        if hooked:
            loss.register_hook(lambda gradient: None)
        assert (plain_backward.leaves_if_plain(loss) is None) == (hooked or not autocast)
        loss.backward()
        assert {(each.grad.device.type, each.grad.dtype) for each in model.parameters()} == {("cuda", dtype)}
        return [each.grad.tolist() for each in model.parameters()]

    with simulate(gpus=1):
        assert gradients(hooked=False) == gradients(hooked=True)


def test_a_mixture_of_precisions_is_still_refused(gpu):
    with pytest.raises(RuntimeError, match="dtype"):
        torch.ones(2, 2, device=gpu).half() @ torch.ones(2, 2, device=gpu)


@pytest.mark.skipif(sys.platform != "linux" or sys.version_info >= (3, 14), reason="it needs a fork, to be quick")
@pytest.mark.parametrize("chosen", [False, True])
def test_a_worker_that_the_host_would_spawn_is_held_to_a_forks_rules(monkeypatch, chosen):
    class Spawning(multiprocessing.context.ForkContext):
        """Its children have a clean slate, as spawned ones do."""

        _name = "spawn"

        class Process(multiprocessing.context.ForkProcess):
            def run(self):
                machines[-1].in_bad_fork, torch.cuda._initialized = False, False
                super().run()

    chooser = multiprocessing.context._default_context
    monkeypatch.setattr(chooser, "_default_context", Spawning())
    monkeypatch.setattr(chooser, "_actual_context", Spawning() if chosen else None)
    monkeypatch.setattr(torch.multiprocessing, "Process", Spawning.Process)
    with simulate(gpus=1):
        torch.ones(1).cuda()
        loader = DataLoader([1], num_workers=1, collate_fn=lambda rows: torch.tensor(rows).cuda().tolist())
        if chosen:
            assert list(loader) == [[1]]
        else:
            with pytest.raises(RuntimeError, match="forked subprocess") as caught:
                list(loader)
            assert "DVL017" in report_for(caught.value) and "torch.ones(1).cuda()" in report_for(caught.value)
