"""What `torch.backends.cuda` says about attention kernels. The answers are those of torch's CUDA host code."""

import pytest
import torch
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention


def flash_and_efficient(query, key, mask=None):
    params = cuda.SDPAParams(query, key, key, mask, 0.0, False, False)
    return cuda.can_use_flash_attention(params), cuda.can_use_efficient_attention(params)


def test_which_kernels_take_an_input(gpu):
    heads = torch.ones(2, 4, 8, 24, device=gpu)
    half = heads.half()
    assert cuda.is_flash_attention_available()
    assert flash_and_efficient(half, half) == (True, True)
    assert flash_and_efficient(heads, heads) == (False, True)
    assert flash_and_efficient(half, half, half.new_zeros(8, 8)) == (False, True)
    assert flash_and_efficient(half[..., :12], half[..., :12]) == (True, False)
    assert flash_and_efficient(half, half[:, :2]) == (False, False)
    assert flash_and_efficient(half.cpu(), half.cpu()) == (False, False)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert flash_and_efficient(half, half) == (False, True)


@pytest.mark.parametrize("kernel", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
def test_a_lower_right_causal_bias_works_with_each_kernel(gpu, kernel):
    key = torch.randn(1, 2, 8, 8, generator=torch.Generator().manual_seed(0))
    expected = scaled_dot_product_attention(key, key, key, is_causal=True)[:, :, -3:]
    key = key.to(gpu, torch.float16)
    with sdpa_kernel(kernel):
        result = scaled_dot_product_attention(key[:, :, -3:], key, key, causal_lower_right(3, 8))
    assert result.device == gpu
    assert result.is_contiguous() == (kernel != SDPBackend.EFFICIENT_ATTENTION)
    torch.testing.assert_close(result.float().cpu(), expected, atol=0.01, rtol=0)
