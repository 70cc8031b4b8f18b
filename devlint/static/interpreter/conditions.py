"""Conditions as reduced ordered binary decision diagrams, so that equal formulas are the same small integer.

A condition and its negation are made together, and differ in their lowest bit.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final, TypeAlias

Condition: TypeAlias = int
FALSE: Final[Condition] = 0
TRUE: Final[Condition] = 1

# How far a fact can be taken to vary freely. A finding may not rest on a coincidence of doubtful facts.
DATA: Final = -1  # A count, a loss, whether a file exists: it varies, and has nothing to do with what is tracked.
FREE: Final = 0  # The host or an option: it really can go either way.
FLAG: Final = 1  # A caller decides it, and may keep it in step with other things.
OPAQUE: Final = 2  # Computed by code that was not followed.
SUSPECT: Final = 3  # Computed by unfollowed code from what is tracked, so it may be the very check that matters.
INTRICATE: Final = 4  # Stands for a condition that was too large to keep.

_MAX_NODES_PER_ENTRY = 200_000
_MAX_WEIGHT = 160


class TooComplexError(Exception):
    """The conditions of one entry outgrew their bound."""


class Logic:
    def __init__(self) -> None:
        # Newer facts sit above older ones, which makes narrowing a guard by a new fact a single step.
        self._nodes: list[tuple[int, Condition, Condition]] = [(-1, FALSE, FALSE), (-1, TRUE, TRUE)]
        self._unique: dict[tuple[int, Condition, Condition], Condition] = {}
        self._conjunctions: dict[int, Condition] = {}
        self._overlaps: dict[int, bool] = {}
        self._simplified: dict[int, Condition] = {}
        self._stand_ins: dict[Condition, Condition] = {}
        self._weights = [0, 0]  # Each node's size as a tree: cheap to keep, and never below its size as a graph.
        self._trust: list[int] = []
        self._limit = _MAX_NODES_PER_ENTRY

    def renew_budget(self) -> None:
        self._limit = len(self._nodes) + _MAX_NODES_PER_ENTRY
        for cache in (self._conjunctions, self._overlaps, self._simplified):
            cache.clear()

    def discard(self) -> None:
        """Free the tables now. Left to the garbage collector, their every node would be walked first."""
        vars(self).clear()

    def fact(self, trust: int) -> Condition:
        self._trust.append(trust)
        return self._node(len(self._trust) - 1, FALSE, TRUE)

    def _node(self, fact: int, low: Condition, high: Condition) -> Condition:
        if low == high:
            return low
        flip = low & 1  # Of each pair, only the one whose low branch is even is looked up.
        if flip:
            low, high = low ^ 1, high ^ 1
        key, nodes = (fact, low, high), self._nodes
        new = len(nodes)
        node = self._unique.setdefault(key, new)
        if node == new:
            if new > self._limit:
                del self._unique[key]
                raise TooComplexError
            nodes += (key, (fact, low ^ 1, high ^ 1))
            weights = self._weights
            weight = 1 + weights[low] + weights[high]
            weights += (weight, weight)
        return node ^ flip

    def negate(self, a: Condition) -> Condition:
        return a ^ 1

    def both(self, a: Condition, b: Condition) -> Condition:
        if a > b:
            a, b = b, a
        if a <= TRUE:
            return b if a else FALSE
        if a ^ b <= 1:  # The same, or opposites.
            return a if a == b else FALSE
        key = a << 32 | b
        result = self._conjunctions.get(key)
        if result is None:
            fact_a, low_a, high_a = self._nodes[a]
            fact_b, low_b, high_b = self._nodes[b]
            if fact_a > fact_b:
                low_b = high_b = b
            elif fact_b > fact_a:
                fact_a, low_a, high_a = fact_b, a, a
            # Most branches are FALSE or TRUE, which needs no call: the product is then the conjunction.
            low = self.both(low_a, low_b) if low_a > 1 < low_b else low_a * low_b
            high = self.both(high_a, high_b) if high_a > 1 < high_b else high_a * high_b
            result = self._conjunctions[key] = low if low == high else self._node(fact_a, low, high)
        return result

    def overlap(self, a: Condition, b: Condition) -> bool:
        """Whether both can hold. Unlike `both`, this builds nothing and stops at the first way."""
        if a > b:
            a, b = b, a
        if a <= TRUE or a ^ b <= 1:
            return a != FALSE and a ^ b != 1
        key = a << 32 | b
        result = self._overlaps.get(key)
        if result is None:
            fact_a, low_a, high_a = self._nodes[a]
            fact_b, low_b, high_b = self._nodes[b]
            if fact_a > fact_b:
                low_b = high_b = b
            elif fact_b > fact_a:
                low_a = high_a = a
            result = self.overlap(low_a, low_b) if low_a > 1 < low_b else low_a * low_b > 0
            if not result:
                result = self.overlap(high_a, high_b) if high_a > 1 < high_b else high_a * high_b > 0
            self._overlaps[key] = result
        return result

    def given(self, a: Condition, known: Condition) -> Condition:
        """A simpler condition that agrees with `a` wherever `known` holds."""
        if a <= TRUE or known <= TRUE:
            return a
        if a == known:
            return TRUE
        key = a << 32 | known
        result = self._simplified.get(key)
        if result is None:
            fact, low, high = self._nodes[a]
            other, known_low, known_high = self._nodes[known]
            if other > fact:
                result = self.given(a, self.either(known_low, known_high))
            elif fact > other:
                result = self._node(fact, self.given(low, known), self.given(high, known))
            elif FALSE in (known_low, known_high):
                result = self.given(high, known_high) if known_low == FALSE else self.given(low, known_low)
            else:
                result = self._node(fact, self.given(low, known_low), self.given(high, known_high))
            self._simplified[key] = result
        return result

    def facts_in(self, a: Condition) -> frozenset[int]:
        nodes, pending = set(), [a]
        while pending:
            if (node := pending.pop()) > TRUE and node not in nodes:
                nodes.add(node)
                pending += self._nodes[node][1:]
        return frozenset(self._nodes[node][0] for node in nodes)

    def weight(self, a: Condition) -> int:
        return self._weights[a]

    def is_large(self, a: Condition) -> bool:
        return self._weights[a] > _MAX_WEIGHT

    def any_large(self, alternatives: Iterable[tuple[Condition, object]]) -> bool:
        for when, _ in alternatives:  # noqa: SIM110 (a third of the time that `any` takes)
            if self._weights[when] > _MAX_WEIGHT:
                return True
        return False

    def is_far_too_large(self, a: Condition) -> bool:
        return self._weights[a] > 4 * _MAX_WEIGHT

    def bounded(self, a: Condition) -> Condition:
        """The condition itself or, if it is too large to go on with, a fact on which no finding may depend."""
        if self._weights[a] <= _MAX_WEIGHT:
            return a
        if a not in self._stand_ins:
            self._stand_ins[a] = fact = self.fact(INTRICATE)
            self._stand_ins[self.negate(a)] = self.negate(fact)
        return self._stand_ins[a]

    def either(self, a: Condition, b: Condition) -> Condition:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def either_roughly(self, a: Condition, b: Condition) -> Condition:
        """For a caller that drops large conditions: where one is far too large already, that one."""
        return a if self.is_far_too_large(a) else b if self.is_far_too_large(b) else self.either(a, b)

    def unless(self, a: Condition, b: Condition) -> Condition:
        """`a and not b`."""
        return self.both(a, b ^ 1)

    def for_some(self, a: Condition, trust: int, up_to: int = INTRICATE) -> Condition:
        """Where `a` holds for some value of the facts that are at least as doubtful as `trust`."""
        done: dict[Condition, Condition] = {FALSE: FALSE, TRUE: TRUE}

        def visit(node: Condition) -> Condition:
            if node not in done:
                fact, low, high = self._nodes[node]
                low, high = visit(low), visit(high)
                varies = trust <= self._trust[fact] <= up_to
                done[node] = self.either(low, high) if varies else self._node(fact, low, high)
            return done[node]

        return visit(a)

    def for_all(self, a: Condition, trust: int, up_to: int = INTRICATE) -> Condition:
        """Where `a` holds whatever the facts that are at least as doubtful as `trust`."""
        return self.negate(self.for_some(self.negate(a), trust, up_to))
