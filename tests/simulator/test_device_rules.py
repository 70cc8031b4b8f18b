"""What CUDA accepts, refuses, and where it puts results. These run unchanged on real GPUs, where there are any."""

import copy
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn


def scope(gpu, other=None):
    """g is on the GPU, c on the CPU, s is a 0-dim CPU tensor, and h is on a second GPU."""
    names = {"torch": torch, "nn": nn, "F": F, "np": np, "rnn": rnn, "copy": copy, "gpu": gpu, "other": other}
    names |= {"c": torch.rand(3, 3), "s": torch.tensor(2.0), "ci": torch.tensor([0, 2]), "cm": torch.eye(3).bool()}
    names |= {"g": names["c"].to(gpu), "gs": names["s"].to(gpu), "gi": names["ci"].to(gpu), "gm": names["cm"].to(gpu)}
    return names | ({"h": names["c"].to(other)} if other else {})


def evaluate(code, names):
    *statements, expression = code.split("; ")
    exec("\n".join(statements), names)
    return eval(expression, names)


ON_THE_GPU = """
torch.autograd.functional.jacobian(torch.sin, g, vectorize=True)
torch.autograd.functional.hessian(lambda x: x.sin().sum(), g, vectorize=True)
torch.autograd.functional.jacobian(torch.sin, g, vectorize=True, strategy="forward-mode")
g + s
s * g
gs + s
g > s
g.add_(s)
g ** s
g[ci]
g[cm]
g[[0, 1]]
g[np.array([0, 1])]
g[0] = c[0]; g
g[:, 1:] = c[:, 1:]; g
g[ci] = 1.0; g
g[cm] = s; g
g[gi] = s; g
g.copy_(c)
g.masked_fill(gm, s)
g.fill_(s)
torch.where(gm, g, s)
torch.where(gm, 1.0, 0.0)
torch.logical_and(g, s)
g.view_as(c)
g.expand_as(c)
g.requires_grad_().sum().backward(s); g.grad
g.data
g.detach().t()[0]
g.double()
g.type(torch.float64)
g.type(g.type())
g.to(torch.float16)
g.new_zeros(2)
g.new_tensor([1.0])
g.new_tensor(c)
g.new(2, 2)
g.new([1.0, 2.0])
torch.zeros_like(g)
torch.zeros_like(c, device=gpu)
c.new_ones(2, device=gpu)
c.to(g)
c.to(device=gpu, dtype=torch.int32, non_blocking=True)
c.to("cuda", torch.float16, True)
c.to(0)
c.cuda()
c.type_as(g)
c.type("torch.cuda.LongTensor")
c.type(torch.cuda.FloatTensor)
torch.tensor(g)
torch.Tensor(g)
torch.as_tensor(g)
torch.as_tensor(c, device=gpu)
torch.as_tensor(np.ones(2), device=gpu)
torch.asarray(c, device=gpu)
torch.tensor([1, 2], device=0)
torch.arange(3, device="cuda")
torch.normal(0.0, 1.0, (2,), device=gpu)
torch.cuda.FloatTensor(2, 3)
torch.cuda.LongTensor([1, 2])
torch.add(g, g, out=torch.empty(0, device=gpu))
torch.zeros(2, out=torch.empty(2, device=gpu))
F.one_hot(gi)
F.pad(g, (1, 1))
F.dropout(g)
F.interpolate(g[None], scale_factor=2)
F.ctc_loss(g[:, None].log_softmax(2), torch.tensor([[1]]), torch.tensor([3]), torch.tensor([1]))
nn.LSTM(3, 2).to(gpu)(g)[1][0]
nn.MultiheadAttention(3, 1, add_zero_attn=True, device=gpu)(g, g, g, attn_mask=gm)[0]
nn.LazyLinear(2).to(gpu)(g)
nn.Linear(3, 3).to(0).weight
nn.Linear(3, 3).to(g).weight
nn.Linear(3, 3, device="meta").to_empty(device=gpu).weight
rnn.pad_sequence([g, g[:1]])
nn.GRU(3, 2).to(gpu)(rnn.pack_sequence([g[:1], g], enforce_sorted=False))[0].data
torch.tensor_split(g, ci)[0]
copy.deepcopy(g)
copy.deepcopy(nn.Linear(3, 3).to(gpu)).weight
g.to_sparse().coalesce().indices()
torch.sparse.mm(c.to_sparse().to(gpu), g)
torch.sparse_coo_tensor([[0, 1]], [1.0, 2.0], device=gpu).to_dense()
torch.sparse_coo_tensor(ci[None], c[0, :2], device=gpu).to_dense()
g.to_sparse_csr().crow_indices()
torch.cuda.sparse.FloatTensor(gi[None], g[0, :2], (3,))
torch.cond(gs > 0, torch.sin, torch.cos, (g,))
torch.nested.nested_tensor([c, c[:1]], device=gpu).unbind()[0]
torch.nested.nested_tensor([g, g[:1]], layout=torch.jagged).sin().values()
torch.vmap(lambda row: row + torch.ones(3, device=row.device))(g)
torch.func.grad(lambda x: (x * torch.ones(3, device=x.device)).sum())(g)
torch.func.jacrev(torch.sin)(g[0])
torch.func.jvp(lambda x: x.to(gpu), (c,), (c,))[1]
torch.distributions.Normal(g, 1.0).sample()
torch.distributions.Categorical(logits=g).entropy()
torch._foreach_mul([c, g], 2.0)[1]
torch.empty(0, device=gpu).set_(g.untyped_storage())
"""

ON_THE_CPU = """
g.cpu()
g.to("cpu")
g.type(torch.FloatTensor)
g.type("torch.LongTensor")
g.type_as(c)
c.copy_(g)
c[0] = g[0]; c
c[gi[0]]
c.view(gi[1] + 7)
c.fill_(gs)
c.to(gpu); c
torch.as_tensor(c, device=gpu); c
torch.tensor([gs, gs])
torch.Tensor([gs])
torch.Tensor(2, 3)
g + g; torch.FloatTensor(2, 3)
g + g; torch.from_numpy(np.ones(2))
torch.zeros(gi[1])
torch.arange(gi[1])
torch.zeros_like(g, device="cpu")
c.pin_memory()
rnn.pack_sequence([g]).batch_sizes
rnn.pad_packed_sequence(rnn.pack_sequence([g]))[1]
torch._foreach_mul([c, g], 2.0)[0]
torch.cuda.get_rng_state()
torch.frombuffer(bytearray(12), dtype=torch.float32).copy_(g[0])
g.untyped_storage().cpu()
"""

SAME_DEVICE = RuntimeError, "Expected all tensors to be on the same device"
REFUSED = {
    "g + c": SAME_DEVICE,
    "g + torch.ones(1)": SAME_DEVICE,
    "gs + c": SAME_DEVICE,
    "s.add_(gs)": SAME_DEVICE,
    "g @ c": SAME_DEVICE,
    "F.linear(c, g)": SAME_DEVICE,
    "torch.cat([torch.empty(0), g])": SAME_DEVICE,
    "torch.stack([gs, s])": SAME_DEVICE,
    "torch.equal(g, c)": SAME_DEVICE,
    "torch.complex(s, g)": SAME_DEVICE,
    "torch.logical_and(s, g)": SAME_DEVICE,
    "torch.addcdiv(g, g, s)": SAME_DEVICE,
    "torch.masked_scatter(s, gm, g)": SAME_DEVICE,
    "torch.where(cm, g, g)": SAME_DEVICE,
    "torch.add(g, g, out=c)": SAME_DEVICE,
    "g.index_select(0, ci)": SAME_DEVICE,
    "g.gather(0, ci[None])": SAME_DEVICE,
    "g[gi] = c[:2]; g": SAME_DEVICE,
    "F.embedding(ci, g)": SAME_DEVICE,
    "F.cross_entropy(g[:2], ci)": SAME_DEVICE,
    "F.layer_norm(g, (3,), c[0])": SAME_DEVICE,
    "torch._foreach_add_([g, g], [g, c])": SAME_DEVICE,
    "g.to_sparse() @ c": (RuntimeError, "(?i)device|cuda"),
    "torch.vmap(lambda row: row + c[0])(g)": SAME_DEVICE,
    "F.binary_cross_entropy(gs / 4, s / 4)": SAME_DEVICE,
    "g.requires_grad_().sin().backward(c)": (RuntimeError, "invalid gradient at index 0 - expected device cuda:0"),
    "torch.autograd.grad(g.requires_grad_().sin(), g, c)": (RuntimeError, "expected device cuda:0 but got cpu"),
    "c[gi]": (RuntimeError, "indices should be either on cpu or on the same device as the indexed tensor"),
    "c[gm]": (RuntimeError, "indices should be either on cpu"),
    "g.masked_fill(cm, 0.0)": (RuntimeError, "expected self and mask to be on the same device"),
    "nn.Conv1d(3, 1, 1)(g)": (RuntimeError, re.escape("Input type (torch.cuda.FloatTensor) and weight type (torch.Fl")),
    "nn.GRU(3, 3).to(gpu)(g, c[:1])": (RuntimeError, "Input and hidden tensors are not at the same device"),
    "nn.GRU(3, 3)(g)": (RuntimeError, "Input and parameter tensors are not at the same device"),
    "F.scaled_dot_product_attention(g, c, g)": (RuntimeError, "same device type"),
    "rnn.pack_padded_sequence(g[:, :1], gi[1:])": (RuntimeError, "'lengths' argument should be a 1D CPU int64 tensor"),
    "torch.tensor_split(g, gi)": (RuntimeError, "to be on cpu"),
    "torch.histogram(g)": (NotImplementedError, "from the 'CUDA' backend"),
    "g.numpy()": (TypeError, "can't convert cuda:0 device type tensor to numpy"),
    "np.array([gs, gs])": (TypeError, "can't convert cuda:0 device type tensor to numpy"),
    "g.apply_(abs)": (TypeError, "only implemented on CPU tensors"),
    "g.pin_memory()": (RuntimeError, "only dense CPU tensors can be pinned"),
    "torch.FloatTensor(g)": (TypeError, "expected"),
    "torch.set_rng_state(torch.get_rng_state().to(gpu))": (TypeError, "RNG state must be a torch.ByteTensor"),
    "torch.cuda.set_rng_state(torch.cuda.get_rng_state().to(gpu))": (TypeError, "RNG state must be"),
    "torch.rand(2, device=gpu, generator=torch.Generator())": (RuntimeError, "'cuda' device type for generator"),
    "torch.randperm(2, generator=torch.Generator(gpu))": (RuntimeError, "'cpu' device type for generator"),
    "g.grad = c; g": (RuntimeError, "attempting to assign a gradient with device type 'cpu'"),
    "c.to(torch.cuda.device_count())": (RuntimeError, "invalid device ordinal"),
    "torch.meshgrid(g[0], c[0], indexing='ij')": (RuntimeError, "meshgrid expects all tensors to have the same device"),
    "torch.cartesian_prod(c[0], g[0])": (RuntimeError, "meshgrid expects all tensors to have the same device"),
    "c.cuda('cpu')": (RuntimeError, "must be cuda device"),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("code", ON_THE_GPU.strip().splitlines())
def test_result_is_on_the_gpu(gpu, code):
    assert evaluate(code, scope(gpu)).device == gpu


@pytest.mark.parametrize("code", ON_THE_CPU.strip().splitlines())
def test_result_is_on_the_cpu(gpu, code):
    assert evaluate(code, scope(gpu)).device == torch.device("cpu")


@pytest.mark.parametrize("code", REFUSED)
def test_is_refused(gpu, code):
    kind, words = REFUSED[code]
    with pytest.raises(kind, match=words):
        evaluate(code, scope(gpu))


@pytest.mark.parametrize("code", ["g + h", "h + gs", "torch.cat([g, h])", "h[gi]", "nn.Linear(3, 3).to(other)(g)"])
def test_two_gpus_do_not_mix(gpus, code):
    with pytest.raises(RuntimeError, match="same device"):
        evaluate(code, scope(*gpus))


@pytest.mark.parametrize("code", ["h.copy_(g)", "g.type_as(h)", "h.type(h.type())", "h + s", "F.one_hot(gi.to(other))"])
def test_result_is_on_the_second_gpu(gpus, code):
    assert evaluate(code, scope(*gpus)).device == gpus[1]


def test_inference_mode_follows_the_same_rules(gpu):
    with torch.inference_mode():
        names = scope(gpu)
        for code in ("g + s", "g[ci]", "F.one_hot(gi)", "nn.LSTM(3, 2).to(gpu)(g)[0]", "c.to(gpu)", "g.view_as(c)"):
            assert evaluate(code, names).device == gpu, code
        for code in ("g.cpu()", "g.to(c)", "torch.tensor([gs])"):
            assert evaluate(code, names).is_cpu, code
        with pytest.raises(RuntimeError, match="same device"):
            evaluate("F.linear(c, g)", names)


def test_a_move_copies_unless_the_tensor_is_there_already(gpu):
    array = np.zeros(2, dtype=np.float32)
    on_gpu = [torch.from_numpy(array).to(gpu), torch.as_tensor(array, device=gpu), torch.cuda.FloatTensor(array)]
    array += 1
    assert [tensor.tolist() for tensor in on_gpu] == [[0, 0]] * 3
    assert on_gpu[0].to(gpu) is on_gpu[0]
    assert on_gpu[0].cuda() is on_gpu[0]
    assert on_gpu[0].to(gpu, copy=True) is not on_gpu[0]


def test_a_tensor_describes_itself(gpus):
    tensor = torch.ones(2, dtype=torch.float64, device=gpus[1])
    assert (tensor.is_cuda, tensor.is_cpu, tensor.get_device()) == (True, False, 1)
    assert tensor.type() == "torch.cuda.DoubleTensor"
    assert tensor.untyped_storage().device == gpus[1]
    assert repr(tensor) == f"{tensor}" == "tensor([1., 1.], device='cuda:1', dtype=torch.float64)"
    assert isinstance(tensor, torch.cuda.DoubleTensor)
    assert not isinstance(tensor, torch.DoubleTensor)
    assert isinstance(tensor.cpu(), torch.DoubleTensor)
    assert tensor.numpy(force=True).tolist() == [1, 1]


def test_a_moved_module_keeps_its_parameters_and_leaves_plain_attributes(gpu):
    model = nn.BatchNorm1d(2)
    model.table = torch.ones(2)
    weight = model.weight
    model.to(gpu)
    assert model.weight is weight
    assert (weight.device, model.running_mean.device, model.table.device.type) == (gpu, gpu, "cpu")


def test_a_subclass_keeps_its_type_and_sees_the_device(gpu):
    seen = []

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to:
                seen.append(args[1])
            return super().__torch_function__(function, types, args, kwargs)

    moved = torch.ones(2).as_subclass(Logged).to(gpu)
    assert (type(moved), (moved * 2).device, seen) == (Logged, gpu, [gpu])
    with pytest.raises(RuntimeError, match="same device"):
        moved + torch.ones(2)
