"""The mode that sees every operator, forward and backward. It checks the operands' tags, and tags the results.

The common case, with all operands on one device, is written for speed. Everything else goes to `_run_with_care`.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import TorchDispatchMode

from devlint.live.frames import user_site
from devlint.live.origin import How, capture
from devlint.simulator.core.machine import Activity, machines, thread
from devlint.simulator.core.tagging import set_tag, tag_new, tag_storage
from devlint.simulator.core.tags import (
    CPU,
    FIRM,
    GRADIENT,
    GUESS,
    META,
    TAG,
    UNTAGGED,
    Tag,
    common_tag,
    tag_of,
    tensors_in,
)
from devlint.simulator.explain.failure import Failure, abort
from devlint.simulator.ops import checks, devices, subclasses
from devlint.simulator.ops.call import NO_KWARGS, Args, Argument, Kwargs, argument, guess_for
from devlint.simulator.ops.execution import execute
from devlint.simulator.ops.operators import Kind, Operator, describe

_TRACING_TYPES = (FakeTensor, FunctionalTensor)
_PLAIN, _VIEW, _LISTS = Kind.PLAIN, Kind.VIEW, Kind.LISTS
_EQUAL = torch.ops.aten.equal.default
_without_function_modes = torch._C.DisableTorchFunction


def _dispatch(
    self: DispatchMode, overload: OpOverload, types: tuple[type, ...], args: Args = (), kwargs: Kwargs | None = None
) -> Any:
    __tracebackhide__ = True
    kwargs = kwargs or NO_KWARGS
    for subclass in types:
        if issubclass(subclass, _TRACING_TYPES):
            return overload(*args, **kwargs)
        if subclass.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl:  # type: ignore[attr-defined]
            return subclasses.hand_over(self, overload, args, kwargs)
    with _without_function_modes():
        if not machines:
            return overload(*args, **kwargs)
        if overload is _EQUAL and not all(isinstance(value, torch.Tensor) for value in args):
            return bool(args[0] == args[1])  # TorchScript compares a trace's constants, and some arrive as numbers.
        operator = describe(overload)
        if operator is None:
            return run_higher_order(overload, args, kwargs)
        kind = operator.kind
        if machines[-1].in_bad_fork:
            _refuse_in_fork(operator, args, kwargs)
        if kind is _VIEW and args[0].layout is torch.strided:
            return execute(overload, args, kwargs, None)
        lead = common_tag(args, kwargs) if kind is _PLAIN or kind is _LISTS else None
        if lead is None:
            return _run_with_care(operator, args, kwargs)
        tag = _derived(lead, thread.activity) if operator.allocates else lead
        result = execute(overload, args, kwargs, tag)
        if operator.allocates:
            tag_new(result, tag)
        return result


def _derived(lead: Tag, activity: Activity) -> Tag:
    """The tag for a result that follows `lead`."""
    activity.last_device = lead.device
    if lead.doubt == GUESS:
        return lead
    if activity.call is None and activity.in_backward:
        return lead if lead.doubt == GRADIENT else Tag(lead.device, lead.origin, GRADIENT)
    return Tag(lead.device, lead.origin, FIRM, user_site(sys._getframe(2)))


def _run_with_care(operator: Operator, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    if operator.kind is Kind.UNRELATED:
        return execute(operator.overload, args, kwargs, None)
    if operator.kind is Kind.COMPOSITE and (key := operator.composite_key(args)) is not None:
        return _decompose(operator, key, args, kwargs)
    activity = thread.activity
    arguments = operator.arguments(args, kwargs)
    if operator.kind is Kind.LISTS and arguments:
        return _run_on_lists(operator, arguments, args, kwargs)
    if operator.name == "set_":
        _tag_adopted_storage(args, activity)
    device = argument(args, kwargs, operator.device_position or 0, "device") if operator.takes_device else None
    if device is not None and device.type != "cpu":
        # Besides meta, this is a device that the function mode did not see, as in TorchScript.
        tag = (activity.call and activity.call[2]) or devices.tag_for(device, How.NAMED)
        args = tuple(devices.real(device) if value is device else value for value in args)
        kwargs = {name: devices.real(device) if value is device else value for name, value in kwargs.items()}
    else:
        tag = _place(operator, arguments, device is not None, activity)
    if operator.generator_position is not None:
        generator = argument(args, kwargs, operator.generator_position, "generator")
        if generator is not None and not (arguments and arguments[0].written and not arguments[0].tensor.numel()):
            checks.check_generator(operator, generator, tag)
    result = execute(operator.overload, args, kwargs, tag)
    for position in operator.rule.host_results if operator.kind is Kind.SPECIAL else ():
        set_tag(list(tensors_in(result))[position], Tag(CPU, capture(How.NAMED)))
    if operator.name != "set_":
        _tag_results(result, arguments, tag)
    return result


def _tag_results(result: Any, arguments: list[Argument], tag: Tag) -> None:
    for written in (item for item in arguments if item.written):
        if written.tag.doubt == GUESS and tag.doubt != GUESS and written.device is not tag.device:
            set_tag(written.tensor, Tag(tag.device, tag.origin, GUESS))
        elif written.tensor.layout is not torch.strided:
            set_tag(written.tensor, written.tag)  # A sparse tensor gets new storages when it is written to.
    for tensor in tensors_in(result):
        is_written = any(item.written and item.tensor is tensor for item in arguments)
        if not is_written and (not tensor.is_meta or tag.device is META):
            tag_new(tensor, tag)


def _place(operator: Operator, arguments: list[Argument], names_cpu: bool, activity: Activity) -> Tag:
    """The tag for the operator's results."""
    __tracebackhide__ = True
    call = activity.call
    is_fresh = operator.name == "lift_fresh"  # How tensors built from Python or NumPy data announce themselves.
    if call is not None and call[2] is not None and (operator.takes_device or is_fresh):
        return call[2]
    if arguments and not is_fresh:
        agree = all(item.device is arguments[0].device for item in arguments) and not operator.has_host_rule
        lead = (
            min((a.tag for a in arguments), key=lambda tag: tag.doubt) if agree else checks.check(operator, arguments)
        )
        return _derived(lead, activity)
    if call is not None:
        if next(tensors_in(call[1]), None) is None:
            return Tag(CPU, capture(How.DEFAULT))
        activity.guessed = True
        return guess_for(call)
    if is_fresh:
        return Tag(CPU, capture(How.NUMPY))
    if activity.in_script and not names_cpu:
        return Tag(CPU, capture(How.DEFAULT))
    return Tag(activity.last_device, None, GUESS)


def _run_on_lists(operator: Operator, arguments: list[Argument], args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    rows: dict[int | None, list[Argument]] = {}
    for item in arguments:
        rows.setdefault(item.position, []).append(item)
    shared = rows.pop(None, [])
    tags = [_derived(checks.check(operator, row + shared), thread.activity) for row in rows.values()]
    result = execute(operator.overload, args, kwargs, None)
    for position, tensor in enumerate(tensors_in(result)):
        tag_new(tensor, tags[position % len(tags)])
    return result


def run_higher_order(operator: Any, args: Args, kwargs: Kwargs) -> Any:
    """`torch.cond` and its kin run functions that no mode gets to see."""
    result = execute(operator, args, kwargs, None)
    tag = next((tag for tag in map(tag_of, tensors_in(args)) if tag.on_gpu), UNTAGGED)
    tag_new(result, _derived(tag, thread.activity))
    return result


def _decompose(operator: Operator, key: str, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    torch._C._push_on_torch_dispatch_stack(MODE)
    try:
        return operator.overload._op_dk(getattr(torch._C.DispatchKey, key), *args, **kwargs)
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def _tag_adopted_storage(args: Args, activity: Activity) -> None:
    """Storages that come from a file or from another process are first seen here."""
    if len(args) > 1 and isinstance(args[1], torch.UntypedStorage) and not hasattr(args[1], TAG):
        target = activity.call and activity.call[2]
        if target is not None:
            tag_storage(args[1], target)
        elif (origin := capture(How.NAMED)).how is not How.NAMED:
            tag_storage(args[1], Tag(CPU, origin))


def _refuse_in_fork(operator: Operator, args: Args, kwargs: Kwargs) -> None:
    __tracebackhide__ = True
    for item in operator.arguments(args, kwargs):
        if item.tag.on_gpu and item.tag.doubt != GUESS:
            message = f"a forked process uses a tensor on {item.device}"
            failure = Failure(message, {item.name: item.tensor}, "DVL017")
            abort(devices.CudaError("CUDA error: initialization error"), failure)


class DispatchMode(TorchDispatchMode):
    supports_higher_order_operators = True


# Set after the class is made, or torch would wrap it in a guard against dynamo that costs as much as the handler does.
DispatchMode.__torch_dispatch__ = _dispatch  # type: ignore[method-assign,assignment]

MODE = DispatchMode()
