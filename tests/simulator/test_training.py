"""Autograd, optimizers, mixed precision, loaders and DataParallel. These run unchanged on real GPUs too."""

import inspect
import pickle
import sys

import pytest
import torch
from torch import nn
from torch.autograd.graph import get_gradient_edge, saved_tensors_hooks
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


def test_gradients_cross_devices(gpus):
    leaves = [torch.ones(2, device=device, requires_grad=True) for device in ("cpu", *gpus)]
    loss = ((leaves[0].to(gpus[0]) * leaves[1]).to(gpus[1]) * leaves[2]).cpu().sum()
    gradients = torch.autograd.grad(loss, leaves, create_graph=True)
    sum(gradient.sum().cpu() for gradient in gradients).backward()
    assert [g.device for g in gradients] == [leaf.grad.device for leaf in leaves] == [leaf.device for leaf in leaves]
    assert leaves[0].grad.tolist() == [2, 2]


@pytest.mark.parametrize("way_in", ["scalar", "copy", "slice"])
def test_gradients_return_to_the_cpu_without_a_move(gpu, way_in):
    leaf, seen = torch.ones(2, 2, requires_grad=True), []
    hidden = leaf @ torch.ones(2, 2)
    hidden.register_hook(lambda gradient: seen.append(gradient.device.type))
    result = torch.zeros(2, 2, device=gpu)
    if way_in == "scalar":
        result = result + hidden.sum()
    elif way_in == "copy":
        result.copy_(hidden)
    else:
        result[:] = hidden
    result.sum().backward()
    assert leaf.grad.is_cpu and seen == ["cpu"]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_plain_backward_leaves_gradients_on_the_gpu(gpus, sparse):
    model = nn.Sequential(nn.Embedding(5, 4, sparse=sparse), nn.Linear(4, 3)).to(gpus[1])
    words = torch.tensor([0, 2], device=gpus[1])
    for _ in range(2):  # The second pass accumulates.
        F.cross_entropy(model(words), words).backward()
        assert {parameter.grad.device for parameter in model.parameters()} == {gpus[1]}
    with pytest.raises(RuntimeError, match="same device"):
        model[1].bias.grad + torch.ones(3)


WAYS_INTO_A_GRAPH = {
    "tensor hook": lambda leaf, hidden, see: hidden.register_hook(see),
    "node hook": lambda leaf, hidden, see: hidden.grad_fn.register_hook(lambda inputs, _: see(inputs[0])),
    "node prehook": lambda leaf, hidden, see: hidden.grad_fn.register_prehook(lambda outputs: see(outputs[0])),
    "accumulator": lambda leaf, hidden, see: get_gradient_edge(leaf).node.register_prehook(lambda got: see(got[0])),
    "accumulated": lambda leaf, hidden, see: leaf.register_post_accumulate_grad_hook(lambda leaf: see(leaf.grad)),
}


@pytest.mark.parametrize("way", WAYS_INTO_A_GRAPH)
def test_every_kind_of_hook_sees_the_gpu(gpu, way):
    leaf, seen = torch.ones(2, device=gpu, requires_grad=True), []
    hidden = leaf.sin()
    WAYS_INTO_A_GRAPH[way](leaf, hidden, lambda gradient: seen.append((gradient * 2).device))
    hidden.cos().sum().backward()
    assert seen == [gpu]


def test_a_retained_gradient_is_on_the_gpu(gpu):
    hidden = torch.ones(2, device=gpu, requires_grad=True).sin()
    hidden.retain_grad()
    hidden.cos().sum().backward()
    assert hidden.grad.device == gpu


def test_what_a_loss_saves_is_on_the_gpu(gpu):
    scores, seen = torch.ones(2, 3, device=gpu, requires_grad=True), set()
    with saved_tensors_hooks(lambda tensor: seen.add(tensor.device) or tensor, lambda tensor: tensor):
        F.cross_entropy(scores, torch.tensor([0, 1], device=gpu))
    assert seen == {gpu}


def test_activations_compressed_by_hooks(gpu):
    layer, scale = nn.Linear(2, 2).to(gpu), torch.full((1,), 2.0, device=gpu)
    with saved_tensors_hooks(lambda tensor: (tensor / scale).half(), lambda packed: packed.float() * scale):
        loss = layer(torch.ones(3, 2, device=gpu)).sum()
    loss.backward()
    assert layer.weight.grad.tolist() == [[3, 3], [3, 3]]


def test_a_leaf_hook_sees_its_own_device(gpu):
    scale, seen = torch.ones(2, requires_grad=True), []
    scale.register_hook(lambda gradient: seen.append(gradient.device.type))
    torch.zeros(2, device=gpu).copy_(scale).sum().backward()
    assert seen == ["cpu"]


def test_hooks_are_checked(gpu):
    leaf = torch.ones(2, device=gpu, requires_grad=True)
    leaf.register_hook(lambda gradient: gradient * torch.ones(2))
    with pytest.raises(RuntimeError, match="same device"):
        leaf[0].backward()


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, gradient_device):
        context.gradient_device = gradient_device
        return tensor * 2

    @staticmethod
    def backward(context, gradient):
        return (gradient * torch.full((2,), 2, device=gradient.device)).to(context.gradient_device), None


def test_a_custom_function_must_return_its_gradient_in_place(gpu):
    leaf = torch.ones(2, device=gpu, requires_grad=True)
    Scaled.apply(leaf, gpu).sum().backward()
    assert leaf.grad.device == gpu
    with pytest.raises(RuntimeError, match="invalid gradient at index 0 - expected device cuda:0 but got cpu"):
        Scaled.apply(leaf, "cpu").sum().backward()


def test_a_custom_functions_apply_can_be_pickled(gpu):
    assert pickle.loads(pickle.dumps(Scaled.apply))(torch.ones(1), gpu).item() == 2


def test_a_gradient_does_not_follow_its_parameters_data(gpu):
    weight = nn.Parameter(torch.ones(2))
    (weight * 2).sum().backward()
    weight.data = weight.data.to(gpu)
    assert weight.grad.is_cpu


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpoints(gpu, reentrant):
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout()).to(gpu)
    data = torch.ones(4, 2, device=gpu, requires_grad=True)
    block = lambda x: model(x) + torch.ones(2, device=x.device)  # noqa: E731
    checkpoint(block, data, use_reentrant=reentrant).sum().backward()
    assert data.grad.device == model[0].weight.grad.device == gpu


def test_activations_kept_on_the_cpu(gpu):
    leaf = torch.ones(2, device=gpu, requires_grad=True)
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        loss = Scaled.apply(leaf * leaf, gpu).sum()
    loss.backward()
    assert leaf.grad.device == gpu and leaf.grad.tolist() == [4, 4]


def optimizer_modes():
    for name, kind in vars(torch.optim).items():
        if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer":
            accepted = inspect.signature(kind).parameters
            for options in ({}, {"foreach": False}, {"foreach": True}, {"fused": True}, {"capturable": True}):
                if options.keys() <= accepted.keys():
                    yield pytest.param(kind, options, id=f"{name}{options}")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("kind", "options"), list(optimizer_modes()))
def test_optimizers_train_and_resume(gpus, kind, options):
    if kind is torch.optim.Adagrad and "fused" in options and torch.__version__ < "2.13":
        pytest.skip("fused Adagrad began as a CPU kernel")
    devices = gpus[1:] if kind is torch.optim.LBFGS else gpus
    tables = [nn.Embedding(3, 2, sparse=kind is torch.optim.SparseAdam, device=device) for device in devices]
    weights = [table.weight for table in tables]
    before = [weight.detach().clone() for weight in weights]

    def closure():
        optimizer.zero_grad()
        loss = sum(table(torch.arange(3, device=table.weight.device)).square().sum().to(gpus[1]) for table in tables)
        loss.backward()
        return loss

    optimizer = kind(weights, lr=0.1, **options)
    optimizer.step(closure)
    saved, optimizer = optimizer.state_dict(), kind(weights, lr=0.1, **options)
    optimizer.load_state_dict(saved)
    optimizer.step(closure)
    for weight, start in zip(weights, before, strict=True):
        assert not torch.equal(weight, start)
        state = [value for value in optimizer.state[weight].values() if torch.is_tensor(value) and value.dim()]
        assert all(value.device == weight.device for value in state)


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}])
def test_state_left_behind_fails_the_step(gpu, options):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    model.to(gpu)
    with pytest.raises(RuntimeError, match="same device"):
        optimizer.step()


def test_attention_with_a_kernel_that_only_cuda_has(gpu):
    data = torch.rand(1, 1, 4, 16, device=gpu)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        assert F.scaled_dot_product_attention(data, data, data).device == gpu


def test_clipping_across_gpus(gpus):
    weights = [torch.ones(4, device=device, requires_grad=True) for device in gpus]
    sum(weight.sum().cpu() for weight in weights).backward()
    assert nn.utils.clip_grad_norm_(weights, 1.0).item() == pytest.approx(8**0.5)


def test_autocast_uses_the_cuda_lists_for_gpu_tensors_only(gpu):
    data = torch.rand(2, 2, device=gpu)
    with torch.autocast("cuda"):
        product = data @ data
        assert product.dtype == nn.LSTM(2, 2).to(gpu)(data)[0].dtype == torch.float16
        assert {t.dtype for t in (product.softmax(0), product.sum(), F.mse_loss(product, data))} == {torch.float32}
        assert (data.cpu() @ data.cpu()).dtype == torch.float32
        with torch.autocast("cuda", enabled=False):
            assert (data @ data).dtype == torch.float32
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(data, data)
    assert (data @ data).dtype == torch.float32


@pytest.mark.parametrize("fused", [False, True])
def test_the_scaler_skips_a_step_that_overflows(gpu, fused):
    model = nn.Linear(2, 1).to(gpu)
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=fused), torch.amp.GradScaler(init_scale=2.0**16)
    changed = []
    for _ in range(2):
        before = model.weight.detach().clone()
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model(torch.ones(2, device=gpu)).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        changed.append(not torch.equal(before, model.weight))
    assert changed == [False, True] and scaler.get_scale() == 2.0**15


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_workers_serve_cpu_tensors_only(gpu):
    def batches(data, **options):
        return list(DataLoader(TensorDataset(data), 2, num_workers=1, multiprocessing_context="fork", **options))

    on_gpu = torch.ones(4, device=gpu)
    assert [batch.is_pinned() for (batch,) in batches(torch.ones(4), pin_memory=True)] == [True, True]
    with pytest.raises(RuntimeError, match="initialization error"):
        batches(on_gpu)
    with pytest.raises(RuntimeError, match="Cannot re-initialize CUDA in forked subprocess"):
        batches(torch.ones(4), collate_fn=lambda rows: rows[0][0].cuda())


class Replica(nn.Linear):
    offset = None

    def forward(self, data):
        offset = torch.ones(2).cuda() if self.offset is None else self.offset
        return super().forward(data) + offset, torch.tensor([data.get_device()], device=data.device)


def test_data_parallel(gpus):
    model = nn.DataParallel(Replica(2, 2), device_ids=[0, 1]).to(gpus[0])
    output, ran_on = model(torch.ones(4, 2))
    output.sum().backward()
    assert ran_on.tolist() == [0, 1]
    assert output.device == model.module.bias.grad.device == gpus[0] and model.module.bias.grad.tolist() == [4, 4]
    model.module.offset = torch.ones(2, device=gpus[0])
    with pytest.raises(RuntimeError, match=r"(?s)in replica 1.*same device"):
        model(torch.ones(4, 2))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
class TestTorchScript:
    def test_a_factory_without_a_device_is_on_the_cpu(self, gpu):
        unit = torch.jit.CompilationUnit(
            "def bad(x):\n  return x + torch.ones(2)\n"
            "def named(x):\n  return x + torch.ones(2, device=x.device)\n"
            "def moved(x):\n  return x + torch.ones(2).to(x.device)\n"
        )
        data = torch.ones(2, device=gpu)
        assert [f(data).device for f in (unit.named, unit.moved) for _ in range(4)] == [gpu] * 8
        with pytest.raises(RuntimeError, match="same device"):
            unit.bad(data)

    def test_a_traced_function_may_hold_a_number(self, gpus):
        data = torch.ones(2, device=gpus[1])
        assert torch.jit.trace(lambda x: x * 2.0, data)(data).device == gpus[1]

    def test_archives_keep_their_device(self, gpus, tmp_path):
        data = torch.ones(2, device=gpus[1])
        torch.jit.save(torch.jit.trace(nn.Linear(2, 2).to(gpus[1]), data), tmp_path / "traced.pt")
        assert torch.jit.load(tmp_path / "traced.pt")(data).device == gpus[1]
        for device in (torch.device("cpu"), gpus[0]):
            assert torch.jit.load(tmp_path / "traced.pt", map_location=device).weight.device == device


def test_a_cpu_base_has_no_gradient_for_its_exponent(gpu):
    base, exponent = torch.tensor(2.0, requires_grad=True), torch.ones(2, device=gpu)
    (base**exponent).sum().backward()
    assert base.grad.item() == 2
    result = base ** exponent.requires_grad_()
    with pytest.raises(RuntimeError, match="same device"):
        result.sum().backward()
