"""`torch.compile`, which runs eagerly, and code compiled for a GPU, which cannot run at all."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch

from devlint.simulator.core.patches import Patches
from devlint.simulator.errors import cannot_simulate


def install(patches: Patches) -> None:
    # Unlike switching dynamo off, this keeps the wrapper and its `_orig_mod.` key prefix.
    patches.enter_context(torch.compiler.set_stance("force_eager"))

    def refuse(module_name: str, class_name: str, method: str, what: str) -> None:
        def refusal(*args: Any, **kwargs: Any) -> NoReturn:
            raise cannot_simulate(what)

        def patch(module: ModuleType) -> None:
            patches.replace(getattr(module, class_name, None), method, refusal)

        patches.on_import(module_name, patch)

    refuse("triton.runtime.jit", "JITFunction", "run", "Triton kernels")
    refuse("triton.backends.nvidia.driver", "CudaDriver", "__init__", "Triton kernels")
    refuse("torch.cuda.jiterator", "_JittedFunction", "__call__", "kernels written in CUDA C++")
    patches.on_import(
        "torch.utils.cpp_extension", lambda module: patches.wrap(module, "_jit_compile", _build_extension)
    )


def _build_extension(build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(build).bind(*args, **kwargs).arguments
    if given.get("with_cuda") or any(str(source).endswith((".cu", ".cuh")) for source in given["sources"]):
        raise cannot_simulate(f"the CUDA extension {given['name']!r}")
    return build(*args, **kwargs)
