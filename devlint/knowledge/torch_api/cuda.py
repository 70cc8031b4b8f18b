"""torch.cuda, torch.distributed and the loading functions."""

from __future__ import annotations

from devlint.knowledge.torch_api import words

DEVICE_TYPES = words("cpu cuda mps meta xpu npu xla hpu mtia mlu musa")

# Functions of torch.cuda that fail on a machine without it.
CUDA_ONLY = words(
    """synchronize current_device set_device get_device_name get_device_properties get_device_capability current_stream
    default_stream Stream Event mem_get_info get_rng_state init reset_peak_memory_stats"""
)
# These act on the current GPU unless they are given a device.
CURRENT_GPU = words("Stream current_stream")

NO_GRAD = words("torch.no_grad torch.inference_mode")

# The position and name of the tensor argument.
COLLECTIVES: dict[str, tuple[int, str]] = {
    **dict.fromkeys(("all_reduce", "broadcast", "reduce", "send", "recv", "isend", "irecv", "gather"), (0, "tensor")),
    "all_gather": (1, "tensor"),
    "all_gather_into_tensor": (1, "input_tensor"),
    "reduce_scatter_tensor": (1, "input"),
    "all_to_all_single": (1, "input"),
}

# The position of `map_location`.
LOADERS = {
    "torch.load": 1,
    "torch.jit.load": 1,
    "torch.hub.load_state_dict_from_url": 2,
    "torch.utils.model_zoo.load_url": 2,
}
