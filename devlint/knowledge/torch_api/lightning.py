"""Lightning's hooks, in the order in which its trainer calls them."""

from __future__ import annotations

from devlint.knowledge.torch_api import words


def _loop(name: str, step: str) -> tuple[str, ...]:
    """The hook without `on_` is Lightning 1's, which gets the outputs of the steps."""
    hooks = f"""on_{name}_start on_{name}_epoch_start on_{name}_batch_start {step}_step on_{name}_batch_end
    {step}_epoch_end on_{name}_epoch_end on_{name}_end"""
    return tuple(hooks.split())


# The module is still on the CPU, though its `device` already names the trainer's.
BEFORE_MOVE = ("setup", "configure_model")
# The module and each batch are on the trainer's device.
LOOPS = {
    "train": ("on_fit_start", *_loop("train", "training")),
    "validation": _loop("validation", "validation"),
    "test": _loop("test", "test"),
    "predict": _loop("predict", "predict"),
}
# The module is back on the CPU.
AFTER_MOVE = ("on_fit_end", "teardown")

# The loops that each of the trainer's methods runs, and the start of the keyword for each one's loader.
COMMANDS = {
    "fit": {"train": "train_", "validation": "val_"},
    "validate": {"validation": ""},
    "test": {"test": ""},
    "predict": {"predict": ""},
}
# With these, a data module decides where a batch goes.
TRANSFERS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
# A module's methods that move nothing, and take tensors from anywhere.
HARMLESS_METHODS = words(
    """log log_dict print save_hyperparameters manual_backward optimizers lr_schedulers toggle_optimizer
    untoggle_optimizer clip_gradients"""
)
