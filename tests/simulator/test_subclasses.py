"""Tensor subclasses and nested tensors."""

import io

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")


class Celsius(torch.Tensor):
    pass


class Boxed(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        box = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        box.inner = inner
        return box

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        result = operator(*tree_map_only(Boxed, lambda box: box.inner, args), **(kwargs or {}))
        return tree_map_only(torch.Tensor, Boxed, result)


def test_a_subclass_keeps_its_constructor(gpu):
    made = [Celsius([1.0, 2.0]), Celsius(2, 3), Celsius(torch.ones(1, device=gpu))]
    assert [(type(each), each.device.type) for each in made] == [(Celsius, "cpu"), (Celsius, "cpu"), (Celsius, "cuda")]


def test_a_wrapper_and_its_contents_move_together(gpu):
    leaf = Boxed(torch.arange(4.0)).requires_grad_()
    moved = leaf.to(gpu)
    for box in (moved, moved[1:], moved.double(), torch.zeros_like(moved)):
        assert box.device == box.inner.device == gpu
    (moved * 2).sum().backward()
    assert leaf.grad.is_cpu and leaf.grad.inner.is_cpu and moved.cpu().inner.is_cpu
    with pytest.raises(RuntimeError, match="same device"):
        moved + torch.ones(4)


def test_a_saved_wrapper_names_its_gpu(gpu):
    file = io.BytesIO()
    torch.save(Boxed(torch.ones(2, device=gpu)), file)
    file.seek(0)
    assert torch.load(file, weights_only=False).device == gpu


def test_nested_tensors_use_their_own_kernels(gpu):
    batch = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], device=gpu)
    product = batch @ batch.transpose(1, 2)
    assert (product.device, product[1].shape) == (gpu, (3, 3))
    with torch.no_grad():
        assert nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).to(gpu).eval()(batch).device == gpu
    with pytest.raises(RuntimeError, match="same device"):
        nn.Linear(4, 2)(batch)


def test_causal_attention_on_jagged_tensors(gpu):
    samples = [torch.randn(length, 2, 8, device=gpu) for length in (2, 3)]
    query = torch.nested.nested_tensor(samples, layout=torch.jagged).transpose(1, 2)
    output = functional.scaled_dot_product_attention(query, query, query, is_causal=True)
    dense = samples[1].transpose(0, 1)
    assert output.shape == query.shape
    torch.testing.assert_close(
        output.transpose(1, 2).unbind()[1].transpose(0, 1),
        functional.scaled_dot_product_attention(dense, dense, dense, is_causal=True),
    )


def test_the_efficient_attention_kernel_has_the_right_gradients(gpu):
    def attention(query, key, value, bias):
        torch.manual_seed(0)
        return torch.ops.aten._scaled_dot_product_efficient_attention(query, key, value, bias, True, 0.3, True)[0]

    operands = [torch.randn(1, 2, 3, 3, dtype=torch.float64, device=gpu, requires_grad=True) for _ in range(4)]
    assert torch.autograd.gradcheck(attention, operands, fast_mode=True)
