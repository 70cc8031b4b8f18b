"""torch.nn's classes, and the optimizers."""

from __future__ import annotations

from devlint.knowledge.torch_api import words

# Layers that always have parameters, which their input must share a device with.
WEIGHTED = words(
    """Linear Bilinear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d Embedding EmbeddingBag PReLU
    LazyLinear LazyConv1d LazyConv2d LazyConv3d RNN LSTM GRU RNNCell LSTMCell GRUCell MultiheadAttention Transformer
    TransformerEncoderLayer TransformerDecoderLayer"""
)
# Layers that have parameters or buffers if one of these switches is on: (keyword, position, default).
SWITCHED: dict[str, tuple[tuple[str, int, bool], ...]] = {
    **dict.fromkeys(
        ("BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"),
        (("affine", 3, True), ("track_running_stats", 4, True)),
    ),
    **dict.fromkeys(
        ("InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"),
        (("affine", 3, False), ("track_running_stats", 4, False)),
    ),
    **dict.fromkeys(("LayerNorm", "RMSNorm"), (("elementwise_affine", 2, True),)),
    "GroupNorm": (("affine", 3, True),),
}
# Layers that are copies of the layer given first.
STACKS = words("TransformerEncoder TransformerDecoder")
STATELESS = words(
    """Identity ReLU ReLU6 LeakyReLU ELU SELU CELU GELU SiLU Mish GLU Sigmoid LogSigmoid Tanh Softplus Softsign Hardtanh
    Hardswish Hardsigmoid Softmax Softmax2d LogSoftmax Dropout Dropout1d Dropout2d Dropout3d AlphaDropout Flatten
    Unflatten MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d AdaptiveAvgPool1d AdaptiveAvgPool2d
    AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d AdaptiveMaxPool3d Upsample UpsamplingNearest2d
    UpsamplingBilinear2d PixelShuffle PixelUnshuffle ZeroPad2d ReflectionPad1d ReflectionPad2d ReplicationPad1d
    ReplicationPad2d ConstantPad1d ConstantPad2d Unfold Fold LocalResponseNorm"""
)
# Losses compare their arguments with each other, and with `weight` or `pos_weight`, which are buffers.
STRICT_LOSSES = words("CrossEntropyLoss NLLLoss BCELoss MultiMarginLoss")
WEIGHT_FIRST_LOSSES = words("CrossEntropyLoss NLLLoss BCELoss BCEWithLogitsLoss MultiLabelSoftMarginLoss")
LOSSES = (
    STRICT_LOSSES
    | WEIGHT_FIRST_LOSSES
    | words(
        """MSELoss L1Loss SmoothL1Loss HuberLoss KLDivLoss MarginRankingLoss TripletMarginLoss CosineEmbeddingLoss
        HingeEmbeddingLoss SoftMarginLoss PoissonNLLLoss CosineSimilarity PairwiseDistance"""
    )
)
# Prefixes of the layers whose result has as many dimensions as their input.
KEEP_DIMENSIONS = ("Linear", "Conv", "BatchNorm", "LayerNorm", "ReLU", "GELU", "Dropout", "Softmax", "Sigmoid", "Tanh")
RECURRENT = words("RNN LSTM GRU")
RETURNS_PAIR = RECURRENT | words("LSTMCell MultiheadAttention")
LISTS = words("Sequential ModuleList ParameterList")
DICTS = words("ModuleDict ParameterDict")
WRAPPERS = {"DataParallel": "module.", "DistributedDataParallel": "module.", "OptimizedModule": "_orig_mod."}
KNOWN = frozenset(
    {"Module", *WEIGHTED, *SWITCHED, *STACKS, *STATELESS, *LOSSES, *LISTS, *DICTS, *WRAPPERS} - {"OptimizedModule"}
)
WEIGHT_ATTRIBUTES = words(
    "weight bias running_mean running_var in_proj_weight in_proj_bias weight_ih_l0 weight_hh_l0 weight_ih weight_hh"
)

MODULE_METHODS = words(
    """to cuda cpu xpu to_empty type float double half bfloat16 train eval requires_grad_ zero_grad share_memory apply
    _apply parameters named_parameters buffers named_buffers children named_children modules named_modules state_dict
    load_state_dict register_buffer register_parameter add_module register_module forward compile get_submodule
    get_parameter get_buffer register_forward_hook register_forward_pre_hook register_backward_hook extra_repr
    register_full_backward_hook register_load_state_dict_post_hook register_state_dict_pre_hook
    register_load_state_dict_pre_hook register_state_dict_post_hook _register_load_state_dict_pre_hook
    _register_state_dict_hook"""
)
# Calling one of these shows the receiver to be a module.
MODULE_ONLY_METHODS = words("parameters named_parameters eval train named_modules to_empty register_forward_hook")
PARALLEL_ATTRIBUTES = words(
    """batched_grad_copy broadcast_bucket_size broadcast_buffers bucket_bytes_cap bucket_bytes_cap_default
    bucket_bytes_cap_list buffer_hook device device_ids device_mesh device_type dim find_unused_parameters
    forward_sync_buffers gather gradient_as_bucket_view is_multi_device_module join join_device join_hook
    join_process_group logger mixed_precision module modules_buffers named_module_buffers no_sync output_device
    parallel_apply parameters_to_ignore process_group reducer register_comm_hook replicate
    require_backward_grad_sync require_forward_param_sync scatter skip_all_reduce_unused_params src_device_obj
    static_graph to_kwargs training use_side_stream_for_tensor_copies will_sync_module_buffers"""
)

OPTIMIZERS = words(
    "SGD Adam AdamW Adagrad Adadelta Adamax NAdam RAdam RMSprop Rprop ASGD Adafactor Muon SparseAdam LBFGS"
)
# These keep `step` as a CPU tensor unless they are fused or capturable.
CPU_STEP = words("Adam AdamW Adagrad Adadelta Adamax NAdam RAdam RMSprop Rprop Adafactor")
