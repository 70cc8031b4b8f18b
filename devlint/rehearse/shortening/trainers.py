"""Transformers' Trainer and Lightning, whose loops are not the user's code, are shortened through their settings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from devlint.live import frames
from devlint.live.patching import Patches
from devlint.rehearse.shortening import job
from devlint.rehearse.shortening.counters import NEVER, PERIOD

_STEPS = 2 * PERIOD  # So that whatever is due is followed by more steps.
_EPOCHS = 3
_BATCHES = 3

# Settings, each with the most that it may be.
_TRAINING_ARGUMENTS = {
    "eval_steps": PERIOD,
    "save_steps": PERIOD,
    "logging_steps": PERIOD,
    "gradient_accumulation_steps": 2,
    "eval_delay": 0,
}
_LIGHTNING_TRAINER = {"check_val_every_n_epoch": 1, "log_every_n_steps": 1}
_LIGHTNING_CALLBACKS = {
    "_every_n_train_steps": PERIOD,
    "_every_n_epochs": 1,
    "_swa_epoch_start": 2,
    "unfreeze_backbone_at_epoch": 1,
}
_LIGHTNING_LIMITS = [f"limit_{stage}_batches" for stage in ("train", "val", "test", "predict")]


def install(patches: Patches) -> None:
    patches.on_import("transformers.trainer", lambda module: patches.wrap(module.Trainer, "train", _train))
    for package in ("lightning.pytorch", "pytorch_lightning"):
        patches.on_import(package, functools.partial(_shorten_lightning, patches))


def _lower(owner: object, most: dict[str, int]) -> None:
    for name, limit in most.items():
        value = getattr(owner, name, None)
        # A fraction stands for a share of the whole job.
        if isinstance(value, int | float) and (limit < value < NEVER or 0 < value < 1):
            setattr(owner, name, limit)


def _train(original: Callable[..., Any], trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    from transformers import TrainerCallback

    class Stop(TrainerCallback):
        last = 0

        def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            # One step is left for the resumed run, if that leaves this one enough.
            self.last = max(min(state.global_step + _STEPS, state.max_steps - 1), state.global_step + PERIOD + 1)

        def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            control.should_training_stop |= state.global_step >= self.last

    _lower(trainer.args, _TRAINING_ARGUMENTS)
    if trainer.args.max_steps <= 0 and trainer.lr_scheduler is None:
        # The epochs are now a few steps each. A schedule that the program made itself may not be overrun.
        trainer.args.num_train_epochs = max(trainer.args.num_train_epochs, _STEPS)
    place = frames.user_place()
    sentence = f"The Trainer at {place} took up to {_STEPS} steps; what it does every N steps was due every {PERIOD}"
    job.current.say(str(place), sentence)
    trainer.add_callback(Stop)
    try:
        return original(trainer, *args, **kwargs)
    finally:
        trainer.remove_callback(Stop)


def _shorten_lightning(patches: Patches, lightning: ModuleType) -> None:
    patches.wrap(lightning.Trainer, "__init__", _create)
    # Not `fit`, since the ranks that it spawns need this too, and a model's own callbacks are added later.
    patches.wrap(lightning.loops.fit_loop._FitLoop, "run", _fit)
    patches.wrap(lightning.loops.fit_loop._FitLoop, "on_advance_end", _end_epoch)


def _create(original: Callable[..., None], trainer: Any, /, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    interval = kwargs.get("val_check_interval")
    if interval is not None and not isinstance(interval, float) and interval != 1:
        kwargs["val_check_interval"] = PERIOD  # In place of a number of batches, or of a time.
    original(trainer, *args, **kwargs)
    _lower(trainer, _LIGHTNING_TRAINER)
    _lower(trainer.fit_loop, {"min_epochs": 1})
    _lower(trainer.fit_loop.epoch_loop, {"min_steps": 1})
    for name in _LIGHTNING_LIMITS:  # Loaders over streams are not short, and a share of a short one is nothing.
        limit = getattr(trainer, name)
        if limit and (isinstance(limit, float) or limit > _BATCHES):
            setattr(trainer, name, _BATCHES)
    place = frames.user_place()
    sentence = f"The Trainer from {place} took up to {_EPOCHS} epochs of {_BATCHES} batches, with shorter intervals"
    job.current.say(str(place), sentence)


def _fit(original: Callable[..., Any], loop: Any) -> Any:
    __tracebackhide__ = True
    for callback in loop.trainer.callbacks:
        if type(callback).__module__.startswith(("lightning.", "pytorch_lightning.")):
            _lower(callback, _LIGHTNING_CALLBACKS)
    loop._devlint_epochs = 0
    return original(loop)


def _end_epoch(original: Callable[..., None], loop: Any) -> None:
    """`max_epochs` stays, since schedules are made from it. One epoch is left for the resumed run, if two have run."""
    __tracebackhide__ = True
    original(loop)
    loop._devlint_epochs += 1
    is_last_but_one = loop.trainer.current_epoch + 1 == loop.max_epochs and loop._devlint_epochs >= 2
    if is_last_but_one or loop._devlint_epochs >= _EPOCHS:
        loop.trainer.should_stop = True
