"""How CUDA's kernels differ from the CPU's: dtypes, strides, determinism, attention, and waiting."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel


@pytest.fixture
def deterministic():
    torch._C._set_deterministic_algorithms(True)
    yield
    torch._C._set_deterministic_algorithms(False)


def test_dtypes_that_cuda_lacks(gpu):
    whole = torch.ones(2, 2, dtype=torch.int64)
    for call in (torch.matmul, F.linear, lambda x, _: F.max_pool2d(x[None], 1)):
        call(whole, whole)
        with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
            call(whole.to(gpu), whole.to(gpu))
    with pytest.raises(RuntimeError, match="not implemented for 'Half'"):
        torch.special.ndtri(torch.ones(2, device=gpu).half())
    with pytest.raises(RuntimeError, match="expected scalar type BFloat16 but found Float"):
        nn.LayerNorm(2).to(gpu)(whole.to(gpu, torch.bfloat16))


def test_dtypes_that_only_cuda_has(gpu):
    counts = torch.histc(torch.tensor([0, 2, 2, 1], dtype=torch.int32, device=gpu), 3, 0, 2)
    assert (counts.tolist(), counts.dtype, counts.device) == ([1, 1, 2], torch.int32, gpu)
    squares = torch.full((2,), 4.0, device=gpu).to(torch.complex32)
    assert squares.sqrt_() is squares and squares.cfloat().tolist() == [2, 2]
    assert torch.tensor([1j, torch.nan], device=gpu).nansum().item() == 1j
    assert torch.linalg.svdvals(torch.eye(2, device=gpu), driver="gesvdj").tolist() == [1, 1]


def test_fourier_transforms_in_half_precision(gpu):
    spectrum = torch.fft.rfft(torch.ones(4, device=gpu).half())
    assert (spectrum.dtype, spectrum.device, spectrum.cfloat().tolist()) == (torch.complex32, gpu, [4, 0, 0])
    with pytest.raises(RuntimeError, match="powers of two"):
        torch.fft.rfft(torch.ones(6, device=gpu).half())
    assert torch.backends.cuda.cufft_plan_cache.max_size > 0


def test_results_have_cudas_strides(gpu):
    images = torch.rand(2, 4, 4, 4).permute(0, 3, 1, 2)
    for call in (lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), lambda x: F.group_norm(x, 2), nn.PixelUnshuffle(2)):
        ours, theirs = (images.to(device, copy=True).requires_grad_() for device in (gpu, "cpu"))
        assert call(ours).is_contiguous() and not call(theirs).is_contiguous()
        for leaf in (ours, theirs):
            call(leaf).sin().sum().backward()
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad)


def test_deterministic_mode(gpu, deterministic):
    images = torch.ones(1, 2, 4, 4, requires_grad=True)
    F.adaptive_avg_pool2d(images, 3).sum().backward()
    images = images.detach().to(gpu).requires_grad_()
    F.interpolate(images, 3, mode="nearest").sum().backward()
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        F.adaptive_avg_pool2d(images, 3).sum().backward()
    labels = torch.zeros(1, 4, 4, dtype=torch.int64, device=gpu)
    F.cross_entropy(images, labels, reduction="none")
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        F.cross_entropy(images, labels)


def test_an_rnn_in_eval_mode_has_no_backward(gpu):
    layer, steps = nn.GRU(2, 2).to(gpu), torch.ones(3, 1, 2, device=gpu)
    layer(steps)[0].sum().backward()
    with pytest.raises(RuntimeError, match="training mode"):
        layer.eval()(steps)[1].sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        layer(steps)[0].sum().backward()


def test_attention_kernels(gpu):
    heads = torch.ones(2, 2, 4, 8, device=gpu)
    assert F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).is_contiguous()
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), pytest.raises(RuntimeError, match="No available kernel"):
        F.scaled_dot_product_attention(heads, heads, heads)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert nn.TransformerEncoderLayer(16, 2, 8).to(gpu)(torch.ones(3, 2, 16, device=gpu)).device == gpu


def test_sync_debug_mode(gpu):
    values = torch.ones(2, device=gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert torch.cuda.get_sync_debug_mode() == 2
        torch.where(values > 0, values, 0).sum()
        torch.ones(1).item()
        for call in (values[0].item, values.cpu, values.tolist, values.nonzero, lambda: values[values > 0]):
            with pytest.raises(RuntimeError, match="synchronizing"):
                call()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert values.tolist() == [1, 1]


def test_operands_that_may_not_be_on_the_cpu(gpu):
    values, number = torch.ones(2, device=gpu), torch.tensor(1.0)
    for call in (
        lambda: F.mse_loss(values.sum(), number),
        lambda: torch.lerp(values, number, 0.5),
        lambda: torch.addcmul(values, number, values),
        lambda: values == np.ones(2),
        lambda: values.new(torch.ones(2)),
        lambda: torch.cuda.Stream("cpu"),
    ):
        with pytest.raises((RuntimeError, TypeError, ValueError), match=r"(?i)device|CPU"):
            call()
    assert values.bernoulli_(torch.ones(2)).device == gpu
    assert nn.utils.rnn.pad_sequence([values, torch.ones(1)]).device == gpu
