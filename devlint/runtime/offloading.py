"""Whether optimizer state on the CPU may be there by design, judged by the code that runs before it is used."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_pre_hooks

from devlint.runtime.places import author

_FETCHES = frozenset({"to", "cuda", "type_as", "as_tensor", "new_tensor", "move_optimizer", "load_state_dict"})
# These can cross devices too, but in an optimizer they nearly always assign.
_COPIES = frozenset({"copy_", "_foreach_copy_"})
_HOST = frozenset({"cpu", "pin_memory", "non_blocking"})
_CASTS = frozenset({"dtype", *(name for name, value in vars(torch).items() if isinstance(value, torch.dtype))})
_SEARCHED = 5000


def may_offload(optimizer: Optimizer, wrappers: Iterable[object] = (), *, left_behind: bool = False) -> bool:
    """Whether the optimizer's own code, its hooks or its `wrappers` could fetch state from the CPU.

    `left_behind` says that the state is there because the model moved away from it, which takes plainer evidence to
    excuse. If nothing does fetch it, the step fails with torch's error, and the guard explains that.
    """
    # Hooks run after the guard's.
    hooks = [*_global_optimizer_pre_hooks.values(), *getattr(optimizer, "_optimizer_step_pre_hooks", {}).values()]
    words = set[str]().union(*_reachable([*hooks, *wrappers, optimizer, *vars(optimizer).values()]))
    if words & _FETCHES or any("offload" in word.lower() for word in words):
        return True
    if words & _HOST:  # Reading a value on the CPU, as for a log, is not enough: a result has to come back.
        return bool(words & {*_COPIES, "device"})
    return bool(words & _COPIES) and not left_behind


def _reachable(pending: list[object]) -> Iterator[set[str]]:
    """The words in each function that these lead to, apart from torch's and devlint's own."""
    seen: dict[int, object] = {}
    called = {"step", "__call__"}
    unnamed: list[tuple[str, object]] = []  # Methods count once some code that counts has named them.
    while pending and len(seen) < _SEARCHED:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, type):
                yield {value.__name__}
                unnamed += (member for base in value.__mro__ for member in vars(base).items())
            elif isinstance(value, FunctionType) and author(value.__code__.co_filename) in ("user", "library"):
                words = set(_words(value.__code__))
                yield words
                called |= words
                pending += _referred_to(value, words)
            else:
                pending += _behind(value)
        if not pending:
            pending = [member for name, member in unnamed if name in called]
            unnamed = [(name, member) for name, member in unnamed if name not in called]


def _behind(value: object) -> list[object]:
    """What calling this, or a method of it, comes down to."""
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [*value.args, value.func]
    if isinstance(value, FunctionType | staticmethod | classmethod):
        return [getattr(value, "__wrapped__", None)]
    return [type(value)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Its own, and those of the functions and comprehensions in it."""
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _words(code: CodeType) -> Iterator[str]:
    """The names that it uses, and the devices and keywords among its constants."""
    program = list(_instructions(code))
    for index, each in enumerate(program):
        if each.opcode in dis.hasconst:
            constants = each.argval if isinstance(each.argval, tuple) else [each.argval]
            yield from {*_HOST, "device"}.intersection(word for word in constants if isinstance(word, str))
        elif each.opcode in dis.hasname + dis.haslocal + dis.hasfree and not _only_looks_like_a_move(program, index):
            yield from each.argval if isinstance(each.argval, tuple) else [each.argval]


def _only_looks_like_a_move(program: list[dis.Instruction], index: int) -> bool:
    """`torch.cuda`, and a cast such as `.to(torch.float32)` or `.to(p.dtype)`."""
    if program[index].argval == "cuda":
        return bool(program[index - 1].argval == "torch")
    match program[index : index + 4]:
        case [method, holder, attribute, call] if method.argval == "to" and "CALL" in call.opname:
            return isinstance(holder.argval, str) and attribute.opname == "LOAD_ATTR" and attribute.argval in _CASTS
    return False


def _referred_to(function: FunctionType, words: set[str]) -> list[object]:
    """Its globals, closure and defaults, and those of their attributes that it names."""
    names = (each.argval for each in _instructions(function.__code__) if each.opname == "LOAD_GLOBAL")
    found = [*map(function.__globals__.get, names), *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # Not assigned yet.
            continue
    holders = [getattr(value, "__dict__", {}) for value in found if not isinstance(value, type)]
    return found + [holder[word] for holder in holders for word in words if word in holder]
