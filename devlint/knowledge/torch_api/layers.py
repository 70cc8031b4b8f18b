"""torch.nn's classes and the optimizers: the generated tables, and the classes that have models of their own."""

from devlint.knowledge.torch_api import words
from devlint.knowledge.torch_api.probed_layers import *  # noqa: F403
from devlint.knowledge.torch_api.probed_layers import LOSSES, PUBLIC_MODULE_METHODS, STATELESS, SWITCHED, WEIGHTED

# Layers that are copies of the layer given first.
STACKS = words("TransformerEncoder TransformerDecoder")
# Given no state, they make a blank one beside the input.
RECURRENT = words("RNN LSTM GRU RNNCell LSTMCell GRUCell")
LISTS = words("Sequential ModuleList ParameterList")
DICTS = words("ModuleDict ParameterDict")
WRAPPERS = {"DataParallel": "module.", "DistributedDataParallel": "module.", "OptimizedModule": "_orig_mod."}
KNOWN = frozenset(
    {"Module", "CTCLoss", *WEIGHTED, *SWITCHED, *STACKS, *STATELESS, *LOSSES, *LISTS, *DICTS, *WRAPPERS}
    - {"OptimizedModule"}
)
WEIGHT_ATTRIBUTES = words(
    "weight bias running_mean running_var in_proj_weight in_proj_bias weight_ih_l0 weight_hh_l0 weight_ih weight_hh"
)

MODULE_METHODS = PUBLIC_MODULE_METHODS | words("_apply _register_load_state_dict_pre_hook _register_state_dict_hook")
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
