"""Questions about unknowns. Each answer is built from the earlier ones, so that they never contradict each other."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from devlint.static.interpreter.conditions import DATA, FALSE, FLAG, FREE, OPAQUE, SUSPECT, TRUE, Condition, Logic
from devlint.static.interpreter.heap import NUMBER, FirstPass, Role, Source, Unknown
from devlint.static.interpreter.values import Choice, Constant, Value

_TRUST: dict[Source, int] = {
    "option": FREE,
    "rank": FREE,
    "data": DATA,
    "input": FLAG,
    "setting": FLAG,
    "opaque": OPAQUE,
    "suspect": SUSPECT,
}
_UNMATCHED = "equals none of the constants asked about so far"


class Asker:
    """Whatever works with conditions: a machine, or the rules."""

    logic: Logic

    def where(self, value: Value, test: Callable[[Value], Condition | bool]) -> Condition:
        """The condition under which the value passes a test."""
        if not isinstance(value, Choice):
            return int(test(value))
        found = FALSE
        for when, one in value.alternatives:
            if passes := int(test(one)):
                found = self.logic.either(found, self.logic.both(when, passes))
        return found


def trust_of(unknown: Unknown) -> int:
    if unknown.trust is not None:
        return unknown.trust
    return FREE if unknown.role and unknown.role.followed else _TRUST[unknown.source]


def ask(m: Asker, unknown: Unknown, question: Hashable, trust: int | None = None) -> Condition:
    """A fact with no known bearing on any other."""
    answer = unknown.answers.get(question)
    if answer is None:
        answer = unknown.answers[question] = m.logic.fact(trust_of(unknown) if trust is None else trust)
    return answer


def derive(unknown: Unknown, key: Hashable, name: str = "", role: Role | None = None) -> Unknown:
    """The unknown that always results from doing `key` to this one."""
    child = unknown.derived.get(key)
    if child is None:
        child = unknown.derived[key] = Unknown(unknown.source, name or unknown.name, role)
        child.site = unknown.site
    return child


def count(source: Source, least: int = 0) -> Unknown:
    number = Unknown(source, role=NUMBER)
    number.least = least
    return number


def length(unknown: Unknown) -> Unknown:
    number = derive(unknown, len, role=NUMBER)
    number.name, number.least = "", number.least or 0
    return number


def is_none(m: Asker, unknown: Unknown) -> Condition:
    if unknown.optional is not None:
        return ask(m, unknown, "is None", FREE) if unknown.optional else FALSE
    if unknown.source in ("data", "rank") or (unknown.role and unknown.role.never_none):
        return FALSE
    return ask(m, unknown, "is None", FREE if unknown.source == "input" else _TRUST[unknown.source])


def is_true(m: Asker, unknown: Unknown) -> Condition:
    if unknown.role is NUMBER:
        return m.logic.unless(m.logic.negate(equals(m, unknown, 0)), is_none(m, unknown))
    if unknown.role and unknown.role.truthy:
        return m.logic.negate(is_none(m, unknown))
    if bool not in unknown.answers:
        unknown.answers[bool] = m.logic.unless(ask(m, unknown, "is true"), is_none(m, unknown))
    return unknown.answers[bool]


def exceeds(m: Asker, unknown: Unknown, bound: int) -> Condition:
    """Whether an integer is above the bound."""
    # Nobody passes a number below -1, so code need not allow for one.
    least = -1 if unknown.least is None and unknown.source in ("option", "rank", "setting", "input") else unknown.least
    if least == 0 and in_first_pass(unknown):
        return int(bound < 0)
    if least is not None and bound < least:
        return TRUE
    known = unknown.exceeds
    if bound not in known:
        below = max((other for other in known if other < bound), default=None)
        above = min((other for other in known if other > bound), default=None)
        answer = m.logic.both(m.logic.fact(trust_of(unknown)), TRUE if below is None else known[below])
        known[bound] = answer if above is None else m.logic.either(known[above], answer)
    return known[bound]


def equals(m: Asker, unknown: Unknown, constant: Constant) -> Condition:
    if constant is None:
        return is_none(m, unknown)
    if isinstance(constant, bool):
        return is_true(m, unknown) if constant else m.logic.negate(is_true(m, unknown))
    if isinstance(constant, int):
        if constant > 1 and in_first_pass(unknown):
            return FALSE
        return m.logic.unless(exceeds(m, unknown, constant - 1), exceeds(m, unknown, constant))
    if constant == "":
        return m.logic.unless(m.logic.negate(is_true(m, unknown)), is_none(m, unknown))
    known, key = unknown.answers, ("==", constant)
    if key not in known:
        answer, rest = m.logic.fact(trust_of(unknown)), known.get(_UNMATCHED, TRUE)
        known[key], known[_UNMATCHED] = m.logic.both(rest, answer), m.logic.unless(rest, answer)
    return known[key]


def restrict(m: Asker, unknown: Unknown, choices: list[str]) -> None:
    """It is one of these."""
    known = unknown.answers
    if choices and _UNMATCHED not in known:
        for choice in choices[:-1]:
            equals(m, unknown, choice)
        known["==", choices[-1]], known[_UNMATCHED] = known.get(_UNMATCHED, TRUE), FALSE


def counter(from_zero: bool) -> Unknown:
    """A loop's index, in the first pass.

    Code for later passes counts on the first having run, and code for the last on none following. So the index compares
    as its first value, and notes that it was compared, which gets the loop a second pass.
    """
    index = Unknown("data", role=NUMBER)
    index.first_pass, index.least = FirstPass(), 0 if from_zero else None
    return index


def in_first_pass(unknown: Unknown) -> bool:
    if unknown.first_pass is None or not unknown.first_pass.active:
        return False
    unknown.first_pass.compared = True
    return True


def leave_first_pass(index: Unknown) -> bool:
    """Whether it was compared there."""
    state, index.first_pass = index.first_pass, None
    if state is None:
        return False
    state.active, index.least = False, None
    return state.compared


def renew(index: Unknown, least: int | None = None) -> None:
    """It has another value now, of which nothing has been asked."""
    index.derived, index.answers, index.exceeds, index.least = {}, {}, {}, least
