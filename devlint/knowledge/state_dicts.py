"""What torch puts in state dicts. The guard, the simulator and `devlint inspect` all read these."""

# The attribute under which each wrapper keeps its model, and so the prefix that it gives to every key.
WRAPPER_PREFIXES = {"module": "DataParallel or DistributedDataParallel", "_orig_mod": "torch.compile"}

# The methods through which an object gets its part of a checkpoint.
LOADING_METHODS = ("load_state_dict", "_load_from_state_dict")

# An optimizer's state that is beside the parameter in every mode, even when 0-dim.
MOMENTS = frozenset(
    {
        *("momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "sum", "square_avg", "acc_delta"),
        *("grad_avg", "prev", "step_size", "ax", "row_var", "col_var", "variance"),
        *("d", "prev_flat_grad", "old_dirs", "old_stps"),  # LBFGS
    }
)
# Beside the parameter in a fused or capturable group; otherwise there or on the CPU.
SCALARS = frozenset({"step", "mu_product", "eta", "mu", "H_diag", "t", "ro", "al"})
# The scalars that the other groups read with `.item()`, which waits for the GPU unless they are on the CPU.
READ_ON_HOST = frozenset({"step", "mu_product"})


def without_wrappers(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPER_PREFIXES)
