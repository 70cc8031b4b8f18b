"""Tensor operations, by the name they have as a method, in `torch` or in `torch.nn.functional`."""

from __future__ import annotations

from typing import Literal, NamedTuple

from devlint.knowledge.torch_api import words

# Which operands must share a device. "elementwise" excuses 0-dim CPU tensors; "first" looks at no other operand.
Check = Literal["first", "elementwise", "strict"]
# The result's dimensions: those of the operands, at least one, none unless `dim` is given, or not known.
# "parts" is a tuple of tensors, and "extreme" is `max` and its kin, whose result depends on the arguments.
Shape = Literal["same", "some", "reduced", "reshaped", "unsqueezed", "unknown", "parts", "extreme"]


class Operation(NamedTuple):
    check: Check
    shape: Shape
    dtype: Literal["same", "other", "bool", "integer"] = "same"


def _all(names: str, operation: Operation) -> dict[str, Operation]:
    return dict.fromkeys(names.split(), operation)


OPERATIONS: dict[str, Operation] = {
    **_all(
        """abs absolute acos acosh asin asinh atan atanh arccos arcsin arctan ceil cos cosh deg2rad rad2deg digamma erf
        erfc erfinv exp exp2 expm1 floor frac lgamma log log10 log1p log2 logit neg negative reciprocal round rsqrt
        sigmoid sign sgn sin sinc sinh sqrt square tan tanh trunc nan_to_num conj angle clone contiguous detach
        relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign hardtanh hardsigmoid hardswish logsigmoid
        softmax log_softmax softmin gumbel_softmax dropout dropout2d dropout3d alpha_dropout normalize glu threshold
        cumsum cumprod logcumsumexp flip fliplr flipud roll rot90 tril triu t transpose swapaxes permute movedim
        moveaxis narrow inverse pinverse cholesky matrix_exp bitwise_not bernoulli poisson fill zero fill_diagonal
        normal uniform random exponential geometric log_normal cauchy share_memory coalesce to_dense to_sparse copy
        renorm diff""",
        Operation("first", "same"),
    ),
    **_all("isnan isinf isfinite logical_not signbit", Operation("first", "same", "bool")),
    **_all("argsort", Operation("first", "same", "integer")),
    **_all("nonzero argwhere one_hot multinomial bincount", Operation("first", "some", "integer")),
    **_all(
        """flatten ravel unflatten repeat tile unfold fold diag diag_embed diagflat diagonal pad interpolate upsample
        pixel_shuffle pixel_unshuffle avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d histc
        adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
        adaptive_max_pool3d affine_grid local_response_norm atleast_1d atleast_2d atleast_3d repeat_interleave pdist
        view_as_real fft fft2 fftn ifft ifft2 ifftn rfft rfft2 rfftn irfft irfft2 irfftn fftshift ifftshift inv pinv
        stft istft""",
        Operation("first", "some"),
    ),
    **_all("view reshape expand broadcast_to resize", Operation("first", "reshaped")),
    **_all("unsqueeze", Operation("first", "unsqueezed")),
    **_all(
        "squeeze select view_as reshape_as expand_as resize_as det logdet view_as_complex quantile",
        Operation("first", "unknown"),
    ),
    **_all(
        "sum mean prod std var norm logsumexp amax amin nansum nanmean trace vector_norm",
        Operation("first", "reduced"),
    ),
    **_all("argmax argmin count_nonzero", Operation("first", "reduced", "integer")),
    **_all("all any", Operation("first", "reduced", "bool")),
    **_all(
        """split chunk unbind hsplit vsplit tensor_split topk sort kthvalue mode cummax cummin std_mean var_mean aminmax
        svd qr eig eigh slogdet""",
        Operation("first", "parts", "other"),
    ),
    **_all("max min median", Operation("elementwise", "extreme")),
    **_all(
        """add sub subtract mul multiply div divide true_divide floor_divide remainder fmod pow atan2 arctan2 maximum
        minimum hypot xlogy logaddexp copysign lerp addcmul addcdiv clamp clip clamp_min clamp_max where bitwise_and
        bitwise_or bitwise_xor""",
        Operation("elementwise", "same"),
    ),
    **_all(
        """eq ne lt le gt ge greater less greater_equal less_equal not_equal isclose logical_and logical_or
        logical_xor""",
        Operation("elementwise", "same", "bool"),
    ),
    **_all("masked_fill", Operation("elementwise", "same")),
    **_all(
        """mse_loss l1_loss smooth_l1_loss huber_loss kl_div binary_cross_entropy_with_logits cosine_similarity
        pairwise_distance margin_ranking_loss triplet_margin_loss cosine_embedding_loss poisson_nll_loss dist allclose
        hinge_embedding_loss""",
        Operation("elementwise", "unknown"),
    ),
    **_all(
        """spmm mm bmm mv addmm addmv baddbmm addbmm outer ger kron cross cdist linear bilinear conv1d conv2d conv3d
        conv_transpose1d conv_transpose2d conv_transpose3d layer_norm group_norm batch_norm instance_norm grid_sample
        scaled_dot_product_attention solve masked_select index_select index_add index_copy scatter scatter_add
        scatter_reduce masked_scatter gather take_along_dim prelu""",
        Operation("strict", "some"),
    ),
    **_all("embedding embedding_bag", Operation("strict", "some", "other")),
    **_all("searchsorted bucketize", Operation("elementwise", "unknown", "integer")),
    **_all("matmul dot cross_entropy nll_loss binary_cross_entropy equal take", Operation("strict", "unknown")),
    **_all("einsum tensordot inner", Operation("elementwise", "unknown")),
}

# The position and name of a tensor that has to be with the first, in operations whose other arguments are settings.
SECOND_OPERANDS = {"stft": (4, "window"), "istft": (4, "window"), "repeat_interleave": (1, "repeats")}
# These take a list of tensors, which must all share a device.
JOINS = words("cat concat concatenate stack hstack vstack dstack column_stack block_diag")
NAMESPACES = (
    "torch",
    "torch.nn.functional",
    "torch.linalg",
    "torch.fft",
    "torch.special",
    "torch.sparse",
    "torch.Tensor",
)
# Keywords that carry an operand. The others are dimensions, modes and the like.
OPERAND_KEYWORDS = words(
    """input other target weight bias index src source mask mat1 mat2 min max end tensor1 tensor2 pos_weight condition
    x1 x2 query key value attn_mask grid running_mean running_var"""
)
# The same in every namespace but these, where the name means something else.
EXCEPTIONS = words("torch.normal torch.random torch.fft torch.copy torch.uniform torch.zero torch.linalg.cond")

CASTS: dict[str, Literal["", "float64", "bool", "integer"]] = {
    **dict.fromkeys(("float", "half", "bfloat16"), ""),
    **dict.fromkeys(("long", "int", "short", "byte", "char"), "integer"),
    "double": "float64",
    "bool": "bool",
}
DTYPES: dict[str, Literal["", "float64", "bool", "integer"]] = {
    **dict.fromkeys(("float", "float32", "float16", "half", "bfloat16", "complex64", "cfloat"), ""),
    **dict.fromkeys(("long", "int", "int64", "int32", "int16", "int8", "uint8", "short"), "integer"),
    **dict.fromkeys(("double", "float64"), "float64"),
    "bool": "bool",
}
NUMBER_METHODS = words("item dim ndimension numel nelement element_size stride data_ptr storage_offset")
# Methods that NumPy arrays, lists, strings and dicts lack, so that calling one shows the receiver to be a tensor.
TENSOR_ONLY_METHODS = words(
    """size dim ndimension numel unsqueeze view view_as permute contiguous detach expand expand_as type_as masked_fill
    long new_zeros new_ones new_full new_empty new_tensor clamp softmax log_softmax sigmoid tanh relu exp log sqrt pow
    mul matmul mm bmm unbind chunk topk index_select gather scatter backward narrow numpy norm eq ne t
    repeat_interleave unflatten unfold"""
)

# Factories whose positional arguments are the size.
SIZED_FACTORIES = words("zeros ones empty rand randn")
# The others, with their result's number of dimensions, or None if the size is the argument at the given position.
FACTORIES: dict[str, tuple[int | None, int]] = {
    **dict.fromkeys(("arange", "linspace", "logspace", "randperm", "fft.fftfreq", "fft.rfftfreq"), (1, 0)),
    **dict.fromkeys(("hann_window", "hamming_window", "blackman_window", "bartlett_window", "kaiser_window"), (1, 0)),
    **dict.fromkeys(("eye", "tril_indices", "triu_indices"), (2, 0)),
    "scalar_tensor": (0, 0),
    "full": (None, 0),
    "randint": (None, -1),
}
INTEGER_FACTORIES = words("randperm randint tril_indices triu_indices")
LIKE_FACTORIES = words("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
NEW_METHODS = words("new new_zeros new_ones new_empty new_full new_tensor")
# Each is in `torch` and in `torch.cuda`.
LEGACY_TYPES: dict[str, Literal["", "float64", "bool", "integer"]] = {
    **dict.fromkeys(("FloatTensor", "HalfTensor", "BFloat16Tensor"), ""),
    **dict.fromkeys(("LongTensor", "IntTensor", "ShortTensor", "ByteTensor", "CharTensor"), "integer"),
    "DoubleTensor": "float64",
    "BoolTensor": "bool",
}
# Their samples are on the device of their parameters, which is the CPU if those are numbers.
DISTRIBUTIONS = words(
    """Normal Uniform Bernoulli Beta Categorical OneHotCategorical Dirichlet Exponential Gamma Gumbel Laplace LogNormal
    MultivariateNormal Poisson Cauchy"""
)
