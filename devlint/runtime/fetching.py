"""What runs before torch uses an optimizer's state, and so may fetch that state from another device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_pre_hooks

from devlint.live.frames import author
from devlint.runtime.compiling import StepHook, never_a_frame_of_its_own

# Their wrappers pass a step on and leave the state where it is.
_FORWARDING_PACKAGES = frozenset({"torch", "accelerate", "lightning", "lightning_fabric", "pytorch_lightning"})
_FETCHING_STEPS = frozenset({"transformers.optimization.Adafactor.step"})  # They move the state to the gradient.
_ALONE = "devlint"  # The guard's key among an optimizer's hooks, if it has no other. torch's keys are numbers.


def has_torchs_step(optimizer: Optimizer) -> bool:
    """Then it is known where each tensor of the state has to be when the step starts."""
    step = type(optimizer).step
    return str(getattr(step, "__module__", "")).startswith("torch.optim.") and not _is_foreign(step)


def is_known_to_fetch(optimizer: Optimizer) -> bool:
    step = type(optimizer).step
    return f"{getattr(step, '__module__', '')}.{getattr(step, '__qualname__', '')}" in _FETCHING_STEPS


def precedes_step(optimizer: Optimizer, wrappers: Iterable[object]) -> bool:
    """Whether a hook or a wrapper of the user's or a library's will run on the way to the next step."""
    hooks = [*_global_optimizer_pre_hooks.values(), *getattr(optimizer, "_optimizer_step_pre_hooks", {}).values()]
    packages = {type(wrapper).__module__.partition(".")[0] for wrapper in wrappers}
    return any(map(_is_foreign, [*hooks, vars(optimizer).get("step")])) or not packages <= _FORWARDING_PACKAGES


def has_later_hooks(optimizer: Optimizer, global_hook: object) -> bool:
    """torch calls the global pre-hooks in order, and then the optimizer's own."""
    if optimizer._optimizer_step_pre_hooks:
        return True
    hooks = _global_optimizer_pre_hooks
    return len(hooks) > 1 and next(reversed(hooks.values())) is not global_hook


def run_after_hooks(optimizer: Optimizer, check: StepHook) -> None:
    """From a global pre-hook: have `check` called in this step, once every other pre-hook has run.

    It rides on the optimizer's last hook, and leaves nothing behind. An entry after that hook would break one that
    removes itself, which torch's loop allows only of the last.
    """
    hooks: dict[Any, Any] = optimizer._optimizer_step_pre_hooks
    hooks.pop(_ALONE, None)  # Still there if a global hook raised in the step before.
    key, last = next(reversed(hooks.items()), (_ALONE, None))

    def last_then_check(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if last is None:
            del hooks[key]
            return check(optimizer, args, kwargs)
        hooks[key] = last
        new_arguments = last(optimizer, args, kwargs)
        check(optimizer, args, kwargs)
        return new_arguments

    never_a_frame_of_its_own(last_then_check)
    hooks[key] = last_then_check


def _is_foreign(function: object) -> bool:
    """Whether it, or a function that it decorates, is neither torch's nor devlint's."""
    while function is not None:
        code = getattr(function, "__code__", None)
        if code is None or author(code.co_filename) not in ("torch", "devlint"):
            return True
        function = getattr(function, "__wrapped__", None)
    return False
