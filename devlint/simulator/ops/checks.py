"""Applying an operator's rule to operands that may be on different devices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from devlint.simulator.core.machine import address_of, gpu_generators, thread
from devlint.simulator.core.tags import CPU, GUESS, META, Tag
from devlint.simulator.explain.failure import Failure, fail
from devlint.simulator.ops.call import Argument
from devlint.simulator.ops.operators import Operator
from devlint.simulator.ops.rules import STRICT, Rule
from devlint.simulator.ops.wording import Clash

_FAMILIAR_NAMES = {"__getitem__": "index", "__setitem__": "index_put", "_pack_padded_sequence": "pack_padded_sequence"}


def check(operator: Operator, arguments: Sequence[Argument]) -> Tag:
    """Fail where CUDA would. Returns the tag of the operand that decides where the result is."""
    __tracebackhide__ = True
    rule = operator.rule
    known = [argument for argument in arguments if argument.tag.doubt != GUESS]
    counted = [argument for argument in arguments if not _is_exempt(rule, argument, arguments[0])]
    bound = [argument for argument in counted if argument.tag.doubt != GUESS]
    lead = _lead(rule, bound, counted or arguments)
    activity = thread.activity
    # The backward of what was accepted going forward is right, and it relies on moves that do nothing on a CPU.
    if rule.unchecked or activity.lenient or (activity.in_backward and activity.call is None):
        return lead.tag
    if any(argument.device is META for argument in arguments):
        return lead.tag  # torch makes these checks by itself.
    for argument in known:
        if (rule.cpu_only or argument.name in rule.host) and argument.tag.on_gpu:
            message = f"{_operation(operator)}() needs `{argument.name}` on the CPU, and got it on {argument.device}"
            kind = NotImplementedError if rule.cpu_only else RuntimeError
            name = operator.overload_name if operator.namespace == "aten" else operator.kernel_name
            error = kind(rule.words(Clash(name, known, lead, argument)))
            fail(error, Failure(message, {argument.name: argument.tensor}, "DVL016"))
    if lead.tag.doubt == GUESS:
        return lead.tag
    strays = [*_strays(rule, bound, lead)]
    strays += [a for a in known if a.name in rule.indices and a.device not in (CPU, lead.device)]
    for stray in strays:  # Only keep_going gets past the first. Each may be a bug of its own.
        suspects = {_role(argument): argument.tensor for argument in known if argument is lead or argument is stray}
        words = rule.words(Clash(operator.overload_name, bound if rule is STRICT else known, lead, stray))
        fail(RuntimeError(words), Failure("", suspects, operation=_operation(operator)))
    return next((argument.tag for argument in (lead, *strays) if argument.tag.on_gpu), lead.tag)


def check_generator(operator: Operator, generator: torch.Generator, result: Tag) -> None:
    __tracebackhide__ = True
    expected, found = result.device.type, "cuda" if address_of(generator) in gpu_generators else "cpu"
    if expected != found and result.doubt != GUESS and result.device is not META:
        error = RuntimeError(f"Expected a '{expected}' device type for generator but found '{found}'")
        message = f"{_operation(operator)}() fills a tensor on {result.device} from a generator on {found}"
        fail(error, Failure(message, code="DVL019", expected=result))
    if found == "cuda":
        gpu_generators[address_of(generator)].before_draw()


def _is_exempt(rule: Rule, argument: Argument, first: Argument) -> bool:
    name = argument.name
    if name in rule.anywhere or name in rule.indices or name in rule.host:
        return True
    if rule is STRICT and argument.keyword_only and not argument.written:
        return True
    return (name in rule.any_scalar or (name in rule.gpu_scalar and first.tag.on_gpu)) and argument.tensor.dim() == 0


def _may_be_scalar(rule: Rule, argument: Argument) -> bool:
    is_scalar = argument.device is CPU and argument.tensor.dim() == 0 and not argument.written
    return is_scalar and argument.name not in rule.never_scalar


def _lead(rule: Rule, bound: Sequence[Argument], everything: Sequence[Argument]) -> Argument:
    if rule.unchecked and not everything[0].written and everything[0].tag.on_gpu:
        return everything[0]
    for candidates in (
        [argument for argument in bound if argument.tag.on_gpu],
        [argument for argument in bound if not _may_be_scalar(rule, argument)],
        [argument for argument in everything if argument.tag.on_gpu],
    ):
        if candidates:
            return candidates[0]
    return everything[0]


def _strays(rule: Rule, bound: Sequence[Argument], lead: Argument) -> Iterator[Argument]:
    scalars = 0
    for argument in bound:
        if argument.device is not lead.device:
            if rule.moves_scalars and not argument.written and not argument.tensor.dim():
                continue
            may_be_scalar = _may_be_scalar(rule, argument)
            scalars += may_be_scalar
            if not may_be_scalar or scalars > rule.scalars:
                yield argument


def _role(argument: Argument) -> str:
    return argument.name if argument.position is None else f"{argument.name}[{argument.position}]"


def _operation(operator: Operator) -> str:
    """The name that the user called, which says more than the operator that it came down to."""
    call = thread.activity.call
    name: str = getattr(call[0], "__name__", operator.name) if call else operator.name
    name = name.partition(".")[0]  # A traced graph calls an overload.
    return _FAMILIAR_NAMES.get(name, name.strip("_") if name.endswith("__") else name)
