"""Whether optimizer state on the CPU may be there by design, judged by the code that runs before it is used."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType

from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_pre_hooks

from devlint.runtime.places import author

_TRANSFERS = frozenset({"cpu", "cuda", "pin_memory", "non_blocking", "move_optimizer"})
# These can cross devices too, but in an optimizer they nearly always cast or assign.
_COPIES = frozenset({"to", "type_as", "copy_", "_foreach_copy_"})
_SEARCHED = 5000


def may_offload(optimizer: Optimizer, wrappers: Iterable[object] = (), *, left_behind: bool = False) -> bool:
    """Whether the optimizer's own code, its hooks or its `wrappers` could fetch state from the CPU.

    `left_behind` says that the state is there because the model moved away from it, which takes plainer evidence to
    excuse. If nothing does fetch it, the step fails with torch's error, and the guard explains that.
    """
    # Hooks run after the guard's.
    hooks = [*_global_optimizer_pre_hooks.values(), *getattr(optimizer, "_optimizer_step_pre_hooks", {}).values()]
    for words in _reachable([*hooks, *wrappers, optimizer, *vars(optimizer).values()]):
        if words & _TRANSFERS or any("offload" in word.lower() for word in words):
            return True
        if words & _COPIES and ("device" in words or not left_behind):
            return True
    return False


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
                words = _words(value.__code__)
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


def _words(code: CodeType) -> set[str]:
    """Its names, and the keywords of its calls and its devices, which are among the constants."""
    words = {*code.co_names, *code.co_varnames, *code.co_freevars}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            words |= _words(constant)
        elif isinstance(constant, tuple | str):
            words |= {*_TRANSFERS, "device"}.intersection(constant if isinstance(constant, tuple) else [constant])
    return words


def _referred_to(function: FunctionType, words: set[str]) -> list[object]:
    """Its globals, closure and defaults, and those of their attributes that it names."""
    found = [function.__globals__.get(word) for word in words] + list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # Not assigned yet.
            continue
    holders = [getattr(value, "__dict__", {}) for value in found if not isinstance(value, type)]
    return found + [holder[word] for holder in holders for word in words if word in holder]
