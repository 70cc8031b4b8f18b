"""`torch.compile`, which runs eagerly, and code compiled for a GPU, which cannot run at all."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter
from torch.overrides import _pop_mode_temporarily
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from devlint.live.patching import Patches
from devlint.simulator.core.machine import machines
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.ops.dispatch_mode import DispatchMode, run_higher_order
from devlint.simulator.shims.stand_in import as_on_cpu, refusal

_HUB_KERNELS = "USE_HUB_KERNELS"


def install(patches: Patches) -> None:
    # Unlike switching dynamo off, this keeps the wrapper and its `_orig_mod.` key prefix.
    patches.enter_context(torch.compiler.set_stance("force_eager"))

    # Autograd aborts the process when it meets a fake CUDA tensor and has no CUDA.
    patches.wrap(FakeTensorConverter, "from_real_tensor", as_on_cpu)
    patches.wrap(torch.export, "export", _export)
    for name in ("explain", "export"):
        patches.wrap(torch._dynamo.eval_frame, name, _dynamo_tool, also=torch._dynamo)
    # What `torch.compiler.reset()` imports once there is a GPU. A CPU build lacks them.
    if not hasattr(torch._C, "_cuda_CUDAAllocator_AllocatorState"):
        patches.set(torch._C, "_cuda_CUDAAllocator_AllocatorState", object)
        patches.set(torch._C, "_set_cached_tensors_enabled", lambda enabled: None)

    patches.wrap(torch._C, "_to_dlpack", _to_dlpack)
    patches.wrap(torch.utils.dlpack, "to_dlpack", _to_dlpack, also=torch)
    patches.wrap(torch.utils.dlpack, "from_dlpack", _from_dlpack, also=torch)

    # Seeing a GPU, transformers would fetch kernels for it from the Hub.
    if machines[-1].options.gpus and _HUB_KERNELS not in os.environ:
        os.environ[_HUB_KERNELS] = "0"
        patches.callback(os.environ.pop, _HUB_KERNELS, None)

    if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        # In older releases each of them, such as torch.cond, has to be told about each mode.
        for operator in torch._ops._higher_order_ops.values():
            operator.python_key_table[DispatchMode] = functools.partial(_higher_order, operator)
            patches.callback(operator.python_key_table.pop, DispatchMode)

    def refuse(module_name: str, class_name: str, method: str, what: str) -> None:
        def patch(module: ModuleType) -> None:
            patches.replace(getattr(module, class_name, None), method, refusal(what))

        patches.on_import(module_name, patch)

    refuse("triton.runtime.jit", "JITFunction", "run", "Triton kernels")
    refuse("triton.backends.nvidia.driver", "CudaDriver", "__init__", "Triton kernels")
    refuse("torch.cuda.jiterator", "_JittedFunction", "__call__", "kernels written in CUDA C++")
    patches.on_import(
        "torch.utils.cpp_extension", lambda module: patches.wrap(module, "_jit_compile", _build_extension)
    )


def _higher_order(operator: Any, mode: DispatchMode, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return run_higher_order(operator, args, kwargs)


def _export(export: Callable[..., Any], /, mod: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    return _trace("torch.export", mod, functools.partial(export, mod), *args, **kwargs)


def _dynamo_tool(tool: Callable[..., Any], /, f: Any, *args: Any, **kwargs: Any) -> Any:
    """These return a function that traces. In their older form they are given its arguments, and call it at once."""
    name = f"torch._dynamo.{tool.__name__}"
    if args:
        return _trace(name, f, functools.partial(tool, f), *args, **kwargs)
    made = tool(f, **kwargs)
    return functools.partial(_trace, name, f, made) if inspect.isfunction(made) else made


def _trace(name: str, traced: object, tracer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = tree_leaves((args, kwargs, traced.state_dict() if isinstance(traced, torch.nn.Module) else ()))
    if any(isinstance(value, torch.Tensor) and value.is_cuda for value in given):
        raise cannot_simulate(f"{name} of a model on a GPU", "Trace it on the CPU, or on a real GPU.")
    if not torch._C._len_torch_function_stack():
        return tracer(*args, **kwargs)
    # Dynamo cannot trace through the modes. There is no GPU tensor here for them to follow.
    with torch.compiler.set_stance("default"), _disable_current_modes(), _pop_mode_temporarily(), Patches() as patches:
        patches.set(torch._C, "_accelerator_getAccelerator", lambda: None)  # It would trace the streams' stand-ins.
        patches.set(torch.overrides, "has_torch_function", torch._C._has_torch_function)
        return tracer(*args, **kwargs)


def _to_dlpack(export: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(value, torch.Tensor) and value.is_cuda for value in (*args, *kwargs.values())):
        raise cannot_simulate("handing GPU memory to another library")
    return export(*args, **kwargs)


def _from_dlpack(adopt: Callable[..., Any], /, ext_tensor: Any, **options: Any) -> Any:
    """From torch to torch, the memory goes to no other library."""
    if not isinstance(ext_tensor, torch.Tensor) or not ext_tensor.is_cuda:
        return adopt(ext_tensor, **options)
    as_on_cpu(ext_tensor.__dlpack__)  # It refuses what DLPack cannot describe.
    return torch.asarray(ext_tensor.data, **options)


def _build_extension(build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(build).bind(*args, **kwargs).arguments
    if given.get("with_cuda") or any(str(source).endswith((".cu", ".cuh")) for source in given["sources"]):
        raise cannot_simulate(f"the CUDA extension {given['name']!r}")
    return build(*args, **kwargs)
