"""Which calls are worth simulating. A small operation takes several times as long, and tests repeat themselves."""

from __future__ import annotations

from collections import Counter
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

from torch import Tensor

from devlint.gpu_inputs.reach import attributes_of, is_a

_ALLOWANCE = 1_500  # Of calls into torch, for calls that are alike. Past it, only the 4th, 16th, 64th... is simulated.
_START = 150  # What starting a simulation costs, in the same unit.
_LONGEST_TEST = 60_000  # Nearly always a loop, whose first rounds have shown what there is to see.
_DEEPEST = 4
_WIDEST = 40


class TooLong(BaseException):
    """It ends a test's run with GPU inputs. The test then runs on the CPU."""


class Repeats:
    def __init__(self) -> None:
        self._calls: Counter[int] = Counter()
        self._spent: Counter[int] = Counter()
        self._latest = 0
        self.in_test = 0

    def is_due(self, code: CodeType, arguments: list[Any]) -> bool:
        key = self._latest = hash((code, _outline(arguments, _DEEPEST + 1, set())))
        count = self._calls[key] = self._calls[key] + 1
        is_due = self._spent[key] < _ALLOWANCE or (count.bit_count() == 1 and count.bit_length() % 2 == 1)
        self._spent[key] += _START
        return is_due

    def charge(self) -> None:
        self._spent[self._latest] += 1
        self.in_test += 1
        if self.in_test > _LONGEST_TEST:
            raise TooLong(f"only a test's first {_LONGEST_TEST:,} calls into torch are simulated")


def _outline(value: Any, depth: int, seen: set[int]) -> object:
    """What code tends to branch on: types, options, and how many dimensions a tensor has. Not its sizes or values."""
    kind = type(value)
    if value is None or kind in (bool, str):
        return value
    if kind in (int, float):
        return value if value in (-1, 0, 1, 2, 3) else kind
    if is_a(value, Tensor):
        return kind, value.dim(), value.dtype, value.requires_grad
    if kind is FunctionType or is_a(value, type):
        return id(value.__code__ if kind is FunctionType else value)
    if not depth or id(value) in seen:
        return kind
    seen.add(id(value))
    if kind in (list, tuple):
        return tuple(_outline(each, depth - 1, seen) for each in value[:_WIDEST])
    parts = islice(dict.items(value if is_a(value, dict) else attributes_of(value)), 2 * _WIDEST)
    return kind, *(_outline(part, depth - 1, seen) for _, part in parts)
