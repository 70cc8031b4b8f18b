"""Tensor operations and factories: the generated tables, and what no probe can show."""

from devlint.knowledge.torch_api import words
from devlint.knowledge.torch_api.probed_operations import *  # noqa: F403
from devlint.knowledge.torch_api.records import NAMESPACES as NAMESPACES

NUMBER_METHODS = words("item dim ndimension numel nelement element_size stride data_ptr storage_offset")
# Methods that NumPy arrays, lists, strings and dicts lack, so that calling one shows the receiver to be a tensor.
TENSOR_ONLY_METHODS = words(
    """size dim ndimension numel unsqueeze view view_as permute contiguous detach expand expand_as type_as masked_fill
    long new_zeros new_ones new_full new_empty new_tensor clamp softmax log_softmax sigmoid tanh relu exp log sqrt pow
    mul matmul mm bmm unbind chunk topk index_select gather scatter backward narrow numpy norm eq ne t
    repeat_interleave unflatten unfold"""
)
