"""The private parts of torch that the simulator rests on. A release that lacks one is refused at the start."""

from __future__ import annotations

import importlib.util
import pkgutil
from pathlib import Path

from devlint.live.raised import UnsupportedTorch

OLDEST = "2.6"

_NEEDED = """
    torch._C:DisableTorchFunction torch._C:_DisableTorchDispatch torch._C:_DisableFuncTorch torch._C:TensorBase
    torch._C:_EnableTorchFunction torch._C:_is_any_autocast_enabled torch._C:_functions.AccumulateGrad
    torch:_remove_batch_dim torch._C:_functorch.is_legacy_batchedtensor
    torch._C:_autograd._push_saved_tensors_default_hooks
    torch._C:_push_on_torch_function_stack torch._C:_pop_torch_function_stack torch._C:_len_torch_function_stack
    torch._C:_get_function_stack_at torch._C:_is_torch_function_enabled torch._C:_is_torch_function_mode_enabled
    torch._C:_push_on_torch_dispatch_stack torch._C:_pop_torch_dispatch_stack torch._C:_len_torch_dispatch_stack
    torch._C:_dispatch_get_registrations_for_dispatch_key
    torch._C:_dispatch_has_kernel_for_dispatch_key torch._C:_dispatch_tls_set_dispatch_key_included
    torch._C:_ExcludeDispatchKeyGuard torch._C:_group_tensors_by_device_and_dtype torch._C:_set_default_tensor_type
    torch._C:_nn._parse_to torch._C:_functorch.get_unwrapped torch._C:_accelerator_getAccelerator
    torch._tensor_str:_add_suffixes torch._utils:_LazySeedTracker torch.autograd:_engine_run_backward
    torch.autograd.function:BackwardCFunction.apply torch.compiler:set_stance torch.cuda:_lazy_init
    torch.cuda:_exchange_device torch.cuda:_is_in_bad_fork torch.cuda:_device_count_nvml torch.library:Library._destroy
    torch.utils._device:_device_constructors threading:Thread._bootstrap_inner
"""


def native_functions() -> Path:
    """torch's own list of operators, which says which CUDA kernels check their arguments' devices."""
    spec = importlib.util.find_spec("torchgen")
    folder = Path(spec.origin).parent if spec and spec.origin else Path("torchgen")
    return folder / "packaged" / "ATen" / "native" / "native_functions.yaml"


def check() -> None:
    try:
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(f"simulated GPUs need PyTorch: pip install 'torch>={OLDEST}'", name="torch") from None
    missing = [name.replace(":", ".") for name in _NEEDED.split() if not _exists(name)]
    if not native_functions().is_file():
        missing.append("torchgen's native_functions.yaml")
    if missing:
        raise UnsupportedTorch(
            f"devlint cannot simulate GPUs on torch {torch.__version__}, which lacks {', '.join(missing)}. "
            f"It needs torch {OLDEST} or later; if yours is, update devlint."
        )


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True
