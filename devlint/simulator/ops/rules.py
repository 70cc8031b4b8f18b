"""Which mixtures of devices each operator accepts on CUDA.

Most operators follow one of two rules, and torch's own operator list says which (see `generated_checks`). This table
holds the exceptions. A key is an operator's name, which covers its in-place form and all overloads, or `name.overload`.
benchmarks/oracle compares the outcome with torch's compiled checks. After a change, regenerate the tables of
`devlint check`: `python -m scripts.probe_tables`.
"""

from __future__ import annotations

from typing import NamedTuple

from devlint.simulator.ops import wording

ANY_NUMBER = 1_000


class Rule(NamedTuple):
    """All tensor arguments must be on one device, apart from these exemptions."""

    scalars: int = ANY_NUMBER  # How many 0-dim CPU inputs may join operands on a GPU.
    never_scalar: tuple[str, ...] = ()  # Arguments that cannot be one of those.
    any_scalar: tuple[str, ...] = ()  # Arguments that may be on any device if they are 0-dim.
    gpu_scalar: tuple[str, ...] = ()  # The same, but only if the first argument is on a GPU.
    moves_scalars: bool = False  # It moves a 0-dim operand from another GPU too.
    anywhere: tuple[str, ...] = ()
    indices: tuple[str, ...] = ()  # May be on the CPU.
    host: tuple[str, ...] = ()  # Must be on the CPU.
    host_results: tuple[int, ...] = ()
    cpu_only: bool = False  # CUDA has no kernel for it.
    unchecked: bool = False
    words: wording.Words = wording.two_devices


ELEMENTWISE = Rule()
STRICT = Rule(scalars=0, words=wording.generated_check)
CPU_ONLY = Rule(cpu_only=True, words=wording.no_kernel)
UNCHECKED = Rule(unchecked=True)


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Rule] = {
    # Copies, and operators that read only the shape of their other operand.
    **_each("copy _foreach_copy _copy_from _copy_from_and_resize copy_sparse_to_sparse", UNCHECKED),
    **_each("is_same_size is_set_to resize_as _has_same_storage_numel _new_zeros_with_same_feature_meta", UNCHECKED),
    **_each("slice_scatter select_scatter diagonal_scatter as_strided_scatter", Rule(anywhere=("src",))),
    # Indexing with brackets.
    **_each("index _unsafe_index", Rule(scalars=0, indices=("indices",), words=wording.indices)),
    **_each(
        "index_put _index_put_impl _unsafe_index_put",
        Rule(scalars=0, anywhere=("indices",), any_scalar=("values",)),
    ),
    "_unsafe_masked_index": Rule(scalars=0, indices=("indices",)),
    "_unsafe_masked_index_put_accumulate": Rule(never_scalar=("self", "mask"), anywhere=("indices",)),
    # A value that is read as a number.
    **_each("fill index_fill", Rule(scalars=0, any_scalar=("value",))),
    "masked_fill": Rule(scalars=0, gpu_scalar=("value",), words=wording.mask),
    **_each("linspace logspace", UNCHECKED),
    "bernoulli_.Tensor": Rule(anywhere=("p",)),
    "linalg_pinv": Rule(anywhere=("atol", "rtol")),
    "where": Rule(moves_scalars=True),
    # These have no CUDA kernel of their own, and call one that is strict.
    **_each("stack embedding block_diag mv addr complex polar masked_scatter put linalg_lstsq", STRICT),
    # These allocate their result beside their first operand, so only the others can be scalars.
    **_each("logical_and logical_or logical_xor", Rule(never_scalar=("self",))),
    **_each("binary_cross_entropy binary_cross_entropy_with_logits", Rule(never_scalar=("self", "target"))),
    # Their kernels are written for no CPU scalar, or for one in the last place only.
    **_each("addcdiv mse_loss smooth_l1_loss searchsorted segment_reduce", Rule(scalars=0)),
    "lerp": Rule(never_scalar=("self", "end")),
    "addcmul": Rule(never_scalar=("self", "tensor1")),
    **_each("convolution _convolution", Rule(scalars=0, words=wording.convolution)),
    "_pack_padded_sequence": Rule(host=("lengths",), host_results=(1,), words=wording.lengths),
    **_each("histogram _histogramdd_bin_edges _histogramdd_from_bin_cts _histogramdd_from_bin_tensors", CPU_ONLY),
    **_each("to_mkldnn _sparse_mm_reduce_impl quantized::linear_dynamic quantized::linear_dynamic_fp16", CPU_ONLY),
    **_each("quantized::linear_relu_dynamic quantized::conv1d_dynamic quantized::conv2d_dynamic", CPU_ONLY),
    **{
        f"torchvision::{name}": Rule(scalars=0, words=wording.cuda_tensor)
        for name in ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")
    },
    "torch_nn::_linear_cross_entropy_batch_chunked": Rule(scalars=0),
    "torch_nn::_linear_cross_entropy_batch_chunked_no_reduction": Rule(scalars=0),
    # Optimizers. A rule for lists holds at each position.
    **_each("_foreach_addcdiv _foreach_addcmul", Rule(anywhere=("scalars",))),
    **_each(
        "_fused_adam _fused_adamw _fused_sgd _fused_adagrad",
        Rule(scalars=0, indices=("lr",), words=wording.generated_check),
    ),
    # Nested tensors keep their sizes on the CPU.
    **_each("_nested_tensor_size _nested_tensor_strides _nested_tensor_storage_offsets", Rule(host_results=(0,))),
    **_each(
        "_nested_from_padded _nested_view_from_buffer _nested_view_from_jagged _nested_tensor_from_mask", UNCHECKED
    ),
}
