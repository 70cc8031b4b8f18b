"""Functions that check or move devices in C++ code above the operators, where the dispatch mode cannot see it."""

from __future__ import annotations

import functools
import traceback
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from devlint.live.origin import How
from devlint.simulator.core.machine import follow_every_backward
from devlint.simulator.core.tagging import set_tag
from devlint.simulator.core.tags import CPU, PLAIN_TYPES, tag_of, tensors_in
from devlint.simulator.cuda_kernels import attention
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops import devices, fused_attention, half_precision, waiting
from devlint.simulator.ops.call import Args, Function, Handler, Kwargs, argument, run
from devlint.simulator.ops.host import need_cpu
from devlint.simulator.ops.moves import all_moved, device_of

# The variable in which each of these says why it has left its fast path.
_WHY_NOT_FAST_PATH = {
    torch.nn.TransformerEncoderLayer.forward.__code__: "why_not_sparsity_fast_path",
    torch.nn.MultiheadAttention.forward.__code__: "why_not_fast_path",
}


def _recurrent(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    if len(args) < 4:
        return run(function, args, kwargs)
    is_packed = isinstance(args[3], list | tuple)
    data, (hidden, weights) = args[0], args[2:4] if is_packed else args[1:3]
    device = device_of(data)
    if is_packed:
        error = RuntimeError(f"batch_sizes tensor should be on CPU, but got {device_of(args[1])}")
        need_cpu(args[1], "batch_sizes", "a packed sequence", error)
    for role, tensors in (("hidden", hidden), ("parameter", weights)):
        stray = next((t for t in tensors_in(tensors) if device_of(t) != device), None)
        if stray is not None:
            error = RuntimeError(
                f"Input and {role} tensors are not at the same device, found input tensor at {device} "
                f"and {role} tensor at {device_of(stray)}"
            )
            fail(error, Failure("", {"input": data, role: stray}, operation=function.__name__))
            return _run_beside(data, function, args, kwargs, keep=(1,) if is_packed else ())
    if data.dtype in half_precision.HALVES and not torch.is_autocast_enabled("cuda"):
        function = functools.partial(half_precision.run_whole, function)
    results = run(function, args, kwargs)
    if device.type == "cuda" and not argument(args, kwargs, 7 if is_packed else 6, "train") and _goes_to_cudnn(data):
        with torch._C.DisableTorchFunction():
            for result in results:
                if result.grad_fn is not None:
                    result.grad_fn.register_prehook(_refuse_backward)
    return results


def _goes_to_cudnn(data: Tensor) -> bool:
    has_dtype = data.dtype in (torch.float16, torch.float32, torch.float64)
    return has_dtype and data.numel() > 0 and torch._C._get_cudnn_enabled()


def _refuse_backward(gradients: object) -> None:
    __tracebackhide__ = True
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _run_beside(main: Tensor, function: Function, args: Args, kwargs: Kwargs, keep: tuple[int, ...] = ()) -> Any:
    """Run with every tensor argument moved to the device of `main`, except at the positions in `keep`."""
    device = device_of(main)
    args = tuple(value if position in keep else all_moved(value, device) for position, value in enumerate(args))
    return run(function, args, all_moved(kwargs, device))


def _ctc_loss(function: Function, args: Args, kwargs: Kwargs) -> Any:
    # It moves its targets and lengths by itself.
    return _run_beside(argument(args, kwargs, 0, "log_probs"), function, args, kwargs)


def _pad_packed_sequence(function: Function, args: Args, kwargs: Kwargs) -> Any:
    padded, lengths = run(function, args, kwargs)
    set_tag(lengths, devices.tag_for(CPU, How.NAMED))
    return padded, lengths


def _tensor_split(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    indices = argument(args, kwargs, 1, "tensor_indices_or_sections")
    if isinstance(indices, Tensor):
        words = f"tensor_split expected tensor_indices_or_sections to be on cpu, but it's on {device_of(indices)}"
        need_cpu(indices, "indices", "tensor_split()", RuntimeError(words))
    return run(function, args, kwargs)


def _attention(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    given = {name: argument(args, kwargs, position, name) for position, name in enumerate(["query", "key", "value"])}
    if all(isinstance(tensor, Tensor) for tensor in given.values()):
        query, key, value = map(device_of, given.values())
        if not query == key == value:
            error = RuntimeError(
                "Expected query, key, and value to have the same device type, but got "
                f"query.device: {query} key.device: {key} and value.device: {value} instead."
            )
            fail(error, Failure("", given, operation=function.__name__))
            return _run_beside(given["query"], function, args, kwargs)
        if query.type == "cuda" and fused_attention.is_needed(given["query"]):
            return run(fused_attention.attend, args, kwargs)
        if query.type == "cuda" and all(type(each) in PLAIN_TYPES and not each.is_nested for each in given.values()):
            mask, is_causal = argument(args, kwargs, 3, "attn_mask"), argument(args, kwargs, 5, "is_causal")
            chosen = attention.backend(given["query"], given["key"], given["value"], mask, is_causal)
            if chosen == SDPBackend.ERROR:
                raise RuntimeError("No available kernel. Aborting execution.")
            if chosen == SDPBackend.EFFICIENT_ATTENTION and attention.broadcasts_over_keys(mask, given["key"]):
                raise RuntimeError("(*bias): last dimension must be contiguous")
            return run(attention.laid_out, (_with_plain_kernel(function, args, kwargs), given["query"], chosen), {})
        if query.type == "cuda":
            return _with_plain_kernel(function, args, kwargs)
    return run(function, args, kwargs)


def _with_plain_kernel(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """The program may have asked for an attention kernel that only CUDA has. The plain one gives the same result."""
    __tracebackhide__ = True
    if torch._C._get_math_sdp_enabled():
        return run(function, args, kwargs)
    torch._C._set_sdp_use_math(True)
    try:
        return run(function, args, kwargs)
    finally:
        torch._C._set_sdp_use_math(False)


def _multi_head_attention(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """This drops a causal mask unread. On a GPU the calling layer may take its fast path instead, which reads it."""
    __tracebackhide__ = True
    query, mask = argument(args, kwargs, 0, "query"), kwargs.get("attn_mask")
    if isinstance(mask, Tensor) and device_of(mask) != device_of(query) and _stands_in_for_fast_path():
        error = RuntimeError(
            f"Expected all tensors to be on the same device, but got mask is on {device_of(mask)}, "
            f"different from other tensors on {device_of(query)}"
        )
        fail(error, Failure("", {"src": query, "mask": mask}, operation="_transformer_encoder_layer_fwd"))
        return _run_beside(query, function, args, kwargs)
    return (_with_plain_kernel if device_of(query).type == "cuda" else run)(function, args, kwargs)


def _stands_in_for_fast_path() -> bool:
    """Whether only the simulator's function mode kept a calling layer off its fast path."""
    for frame, _ in traceback.walk_stack(None):
        if variable := _WHY_NOT_FAST_PATH.get(frame.f_code):
            reason, operands = (frame.f_locals.get(name, ()) for name in (variable, "tensor_args"))
            needs_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in tensors_in(operands))
            if "has_torch_function" in reason and not needs_gradients:
                return True
    return False


def _inner(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    given = dict(zip(["input", "other"], tensors_in(args), strict=False))
    kinds = [device_of(tensor).type for tensor in given.values()]
    if set(kinds) == {"cpu", "cuda"} and not all(tensor.dim() for tensor in given.values()):
        error = RuntimeError(
            f"Expected tensor to have {kinds[0]} DeviceType, but got tensor with {kinds[1]} DeviceType"
        )
        fail(error, Failure("", given, operation="inner"))
    return run(function, args, kwargs)


def _pad_sequence(function: Function, args: Args, kwargs: Kwargs) -> Any:
    # It copies each sequence, from wherever that is, into a tensor beside the first.
    first = next(tensors_in(args), None)
    return run(function, args, kwargs) if first is None else _run_beside(first, function, args, kwargs)


def _meshgrid(function: Function, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    tensors = list(tensors_in(args))
    stray = next((tensor for tensor in tensors if device_of(tensor) != device_of(tensors[0])), None)
    if stray is None:
        return run(function, args, kwargs)
    suspects = {"the first axis": tensors[0], "another axis": stray}
    error = RuntimeError("meshgrid expects all tensors to have the same device")
    fail(error, Failure("", suspects, operation=function.__name__))
    return _run_beside(stray if device_of(tensors[0]) is CPU else tensors[0], function, args, kwargs)


def _compare(function: Function, args: Args, kwargs: Kwargs) -> Any:
    # An array becomes a CPU tensor here, where the other operators hand it to NumPy.
    return (_on_host if type(args[-1]).__name__ == "ndarray" else run)(function, args, kwargs)


def _cpu_attention(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """No operator rule can refuse this one, since it computes a simulated GPU's attention too."""
    __tracebackhide__ = True
    name = f"aten::{function.__name__}"
    for tensor in tensors_in([args, [*kwargs.values()]]):
        error = NotImplementedError(f"Could not run '{name}' with arguments from the 'CUDA' backend.")
        need_cpu(tensor, "the tensor", f"{name}()", error)
    return run(function, args, kwargs)


def _one_hot(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """CUDA reads the values only to count the classes."""
    __tracebackhide__ = True
    if argument(args, kwargs, 1, "num_classes") in (None, -1) and args and device_of(args[0]).type == "cuda":
        waiting.wait_for_gpu()
    return run(function, args, kwargs)


def _power(function: Function, args: Args, kwargs: Kwargs) -> Any:
    """A 0-dim CPU base is accepted, but not by the formula for the exponent's gradient."""
    __tracebackhide__ = True
    result = run(function, args, kwargs)
    base, exponent = argument(args, kwargs, 0, "input"), argument(args, kwargs, 1, "exponent")
    if isinstance(base, Tensor) and isinstance(exponent, Tensor) and isinstance(result, Tensor):
        with torch._C.DisableTorchFunction():
            tag = tag_of(base)
            is_apart = tag.device is CPU and not tag.doubt and tag_of(exponent).on_gpu
            if is_apart and exponent.requires_grad and result.grad_fn is not None:
                suspects = {"exponent": exponent.detach(), "self": base.detach()}
                result.grad_fn.register_prehook(functools.partial(_refuse_power, suspects))
                follow_every_backward()
    return result


def _refuse_power(suspects: dict[str, Tensor], gradients: object) -> None:
    __tracebackhide__ = True
    device = device_of(suspects["exponent"])
    words = f"Expected all tensors to be on the same device, but found at least two devices, {device} and cpu!"
    fail(RuntimeError(words), Failure("", suspects, operation="pow"))


def _on_host(function: Function, args: Args, kwargs: Kwargs) -> Any:
    return run(function, args, kwargs, devices.tag_for(CPU, How.NAMED))


HANDLERS: dict[Function, Handler] = {
    **dict.fromkeys([torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu], _recurrent),
    **dict.fromkeys([torch.ctc_loss, torch.nn.functional.ctc_loss], _ctc_loss),
    **dict.fromkeys([torch.tensor_split, Tensor.tensor_split], _tensor_split),
    **dict.fromkeys([torch.meshgrid, torch.cartesian_prod], _meshgrid),
    **dict.fromkeys([torch.inner, Tensor.inner], _inner),
    torch._C._nn.pad_sequence: _pad_sequence,
    torch._pad_packed_sequence: _pad_packed_sequence,
    torch.nn.functional.scaled_dot_product_attention: _attention,
    torch.nn.functional.multi_head_attention_forward: _multi_head_attention,
    **dict.fromkeys([Tensor.__eq__, Tensor.__ne__], _compare),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _cpu_attention,
    torch.nn.functional.one_hot: _one_hot,
    **dict.fromkeys([torch.pow, Tensor.pow, Tensor.__pow__], _power),
    torch._shape_as_tensor: _on_host,
}
