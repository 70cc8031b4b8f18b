"""Running the guard under `torch.compile` without adding a graph break.

Most of torch's optimizers break the graph at their step anyway, and there the hook runs outside the graph at no
further cost. The others can compile whole, even with `fullgraph=True`. For those the check runs while the step is
being traced, which happens again whenever one of its tensors changes device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch._C._dynamo import eval_frame
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._compile import _disable_dynamo
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.optim import Optimizer

from devlint.live.patching import Around, Patches
from devlint.runtime.census import live_optimizers

StepHook = Callable[[Optimizer, tuple[Any, ...], dict[str, Any]], None]


def uncompiled(function: Callable[..., None]) -> Callable[..., None]:
    """`torch.compiler.disable`, without the second that importing the compiler costs until the first call."""
    return _disable_dynamo(lambda *args: function(*args))  # It sets attributes, which a bound method cannot take.


def never_a_frame_of_its_own(function: Callable[..., object]) -> None:
    """After a break inside an inlined call, the compiler tries the callee alone, and would count the break again."""
    if skip_code := getattr(eval_frame, "skip_code", None):  # Until 2.6.
        skip_code(function.__code__)
    elif hasattr(eval_frame, "set_code_exec_strategy"):
        actions = eval_frame._FrameAction
        eval_frame.set_code_exec_strategy(
            function.__code__, eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        )


def wrap(patches: Patches, owner: object, name: str, around: Around, *, also: object = None) -> None:
    """`Patches.wrap`, for an `around` that the compiler must not see: tracing it would break the graph."""

    def untraced(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if is_compiling():
            return original(*args, **kwargs)
        compiler = set_eval_frame(None)
        try:
            return around(original, *args, **kwargs)
        finally:
            set_eval_frame(compiler)

    patches.wrap(owner, name, untraced, also=also)
    never_a_frame_of_its_own(untraced)
    never_a_frame_of_its_own(getattr(owner, name))


def step_hook(eager: StepHook, compiled: StepHook, objects_to: Callable[[Optimizer], bool]) -> StepHook:
    """`objects_to` examines an optimizer during tracing, and says whether its step must be stopped."""
    outside_the_graph = uncompiled(compiled)

    def must_leave_the_graph(identity: int) -> bool:
        # Older releases can pass only constants to such a function.
        return any(_breaks_the_graph(each) or objects_to(each) for each in live_optimizers() if id(each) == identity)

    # What `torch.compiler.assume_constant_result` does, again without importing the compiler.
    vars(must_leave_the_graph)["_dynamo_marked_constant"] = True

    def hook(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        __tracebackhide__ = True
        if is_dynamo_compiling():
            if must_leave_the_graph(id(optimizer)):
                outside_the_graph(optimizer, args, kwargs)
            return
        # The heart of `torch.compiler.disable`, whose wrapper costs a small model 1% of its step.
        # (`get_eval_frame_callback` would do to ask, but crashes torch 2.6.)
        compiler = set_eval_frame(None)
        if compiler is None:
            return eager(optimizer, args, kwargs)
        try:
            compiled(optimizer, args, kwargs)
        finally:
            set_eval_frame(compiler)

    return hook


def _breaks_the_graph(optimizer: Optimizer) -> bool:
    """torch's `_use_grad_for_differentiable` decorator does."""
    step: Any = type(optimizer).step
    while step is not None and getattr(getattr(step, "__code__", None), "co_name", "") != "_use_grad":
        step = getattr(step, "__wrapped__", None)
    return step is not None
