"""`torch.compile`, which runs eagerly, and code compiled for a GPU, which cannot run at all."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter
from torch.overrides import _pop_mode_temporarily
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from devlint.live.patching import Patches
from devlint.simulator.errors import cannot_simulate
from devlint.simulator.ops.dispatch_mode import DispatchMode, run_higher_order
from devlint.simulator.shims.stand_in import as_on_cpu, refusal


def install(patches: Patches) -> None:
    # Unlike switching dynamo off, this keeps the wrapper and its `_orig_mod.` key prefix.
    patches.enter_context(torch.compiler.set_stance("force_eager"))

    # Autograd aborts the process when it meets a fake CUDA tensor and has no CUDA.
    patches.wrap(FakeTensorConverter, "from_real_tensor", as_on_cpu)
    patches.wrap(torch.export, "export", _export)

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
    given = tree_leaves((args, kwargs, mod.state_dict() if isinstance(mod, torch.nn.Module) else ()))
    if any(isinstance(value, torch.Tensor) and value.is_cuda for value in given):
        raise cannot_simulate("torch.export of a model on a GPU", "Export it from the CPU, or on a real GPU.")
    if not torch._C._len_torch_function_stack():
        return export(mod, *args, **kwargs)
    # Strict export needs dynamo, which cannot trace through the modes. There is no GPU tensor here for them to follow.
    with torch.compiler.set_stance("default"), _disable_current_modes(), _pop_mode_temporarily():
        return export(mod, *args, **kwargs)


def _build_extension(build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(build).bind(*args, **kwargs).arguments
    if given.get("with_cuda") or any(str(source).endswith((".cu", ".cuh")) for source in given["sources"]):
        raise cannot_simulate(f"the CUDA extension {given['name']!r}")
    return build(*args, **kwargs)
