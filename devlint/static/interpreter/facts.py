"""Questions about unknowns. Each answer is built from the earlier ones, so that they never contradict each other."""

from __future__ import annotations

from collections.abc import Hashable

from devlint.static.interpreter.conditions import DATA, FALSE, FLAG, FREE, OPAQUE, SUSPECT, TRUE, Condition
from devlint.static.interpreter.heap import Role, Source, Unknown
from devlint.static.interpreter.machine import Machine
from devlint.static.interpreter.values import Constant

FIRST_PASS = "#first pass"
_TRUST: dict[Source, int] = {
    "option": FREE,
    "rank": FREE,
    "data": DATA,
    "input": FLAG,
    "setting": FLAG,
    "opaque": OPAQUE,
    "device": SUSPECT,
}


def trust_of(unknown: Unknown) -> int:
    # What type a device has is the one thing about it that is followed exactly.
    return FREE if unknown.role == "device" else _TRUST[unknown.source]


def ask(m: Machine, unknown: Unknown, question: Hashable, trust: int | None = None) -> Condition:
    """A fact with no known bearing on any other."""
    answer: Condition | None = unknown.derived.get(question)
    if answer is None:
        answer = unknown.derived[question] = m.logic.fact(trust_of(unknown) if trust is None else trust)
    return answer


def derive(unknown: Unknown, key: Hashable, name: str = "", role: Role = "") -> Unknown:
    """The unknown that always results from doing `key` to this one."""
    child: Unknown | None = unknown.derived.get(key)
    if child is None:
        child = unknown.derived[key] = Unknown(unknown.source, name or unknown.name, role)
        child.entry, child.site = unknown.entry, unknown.site
    return child


def is_none(m: Machine, unknown: Unknown) -> Condition:
    if unknown.optional:
        return ask(m, unknown, "#none", FREE)
    if unknown is m.gpu_count or unknown.source in ("data", "rank") or unknown.role in ("batch", "shape"):
        return FALSE
    return ask(m, unknown, "#none", FREE if unknown.source == "input" else _TRUST[unknown.source])


def is_true(m: Machine, unknown: Unknown) -> Condition:
    if unknown.role == "number":
        return m.logic.unless(m.logic.negate(equals(m, unknown, 0)), is_none(m, unknown))
    if unknown.role in ("module", "device"):
        return m.logic.negate(is_none(m, unknown))
    answer: Condition | None = unknown.derived.get("#truth")
    if answer is None:
        answer = unknown.derived["#truth"] = m.logic.unless(ask(m, unknown, "#true"), is_none(m, unknown))
    return answer


def exceeds(m: Machine, unknown: Unknown, bound: int) -> Condition:
    """Whether an integer is above the bound."""
    if bound < 0 and (unknown is m.gpu_count or unknown.name == "#len"):
        return TRUE
    # Nobody passes a number below -1, or a world with no processes, so code need not allow for them.
    if unknown.source in ("option", "rank") and bound < (1 if "world" in unknown.name else -1):
        return TRUE
    if in_first_pass(unknown, from_zero=True):
        return int(bound < 0)
    known: dict[int, Condition] = unknown.derived.setdefault("#exceeds", {})
    if bound not in known:
        below = max((other for other in known if other < bound), default=None)
        above = min((other for other in known if other > bound), default=None)
        answer = m.logic.both(m.logic.fact(trust_of(unknown)), TRUE if below is None else known[below])
        known[bound] = answer if above is None else m.logic.either(known[above], answer)
    return known[bound]


def equals(m: Machine, unknown: Unknown, constant: Constant) -> Condition:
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
    known: dict[Constant, Condition] = unknown.derived.setdefault("#equals", {})
    if constant not in known:
        answer = m.logic.fact(trust_of(unknown))
        if isinstance(constant, str) and constant.startswith("cuda:"):
            # "cuda" stands for every CUDA device, since programs compare with it to mean just that.
            known[constant] = m.logic.both(equals(m, unknown, "cuda"), answer)
        else:
            # The entry for None is the condition that it equals none of the constants asked about so far.
            rest = known.get(None, TRUE)
            known[constant], known[None] = m.logic.both(rest, answer), m.logic.unless(rest, answer)
    return known[constant]


def counter(from_zero: bool) -> Unknown:
    """A loop's index, in the first pass.

    Code for later passes counts on the first having run, and code for the last on none following. So the index compares
    as its first value, and notes that it was compared, which gets the loop a second pass.
    """
    index = Unknown("data", role="number")
    index.derived[FIRST_PASS] = {"from zero": from_zero, "compared": False}
    return index


def in_first_pass(unknown: Unknown, from_zero: bool = False) -> bool:
    state = unknown.derived.get(FIRST_PASS)
    if not state or (from_zero and not (state["from zero"] and "#shifted" not in unknown.derived)):
        return False
    state["compared"] = True
    return True


def restrict(m: Machine, unknown: Unknown, choices: list[str]) -> None:
    """It is one of these."""
    if choices and "#equals" not in unknown.derived and not any(choice.startswith("cuda:") for choice in choices):
        for choice in choices[:-1]:
            equals(m, unknown, choice)
        known = unknown.derived.setdefault("#equals", {})
        known[choices[-1]], known[None] = known.get(None, TRUE), FALSE


def has_gpu(m: Machine) -> Condition:
    return exceeds(m, m.gpu_count, 0)


def is_tensor(unknown: Unknown, depth: int = 0) -> bool:
    """Whether use has shown this to be a tensor."""
    if unknown.role:
        return unknown.role in ("tensor", "shaped")
    return depth < 8 and any(parent.role == "tensors" or is_tensor(parent, depth + 1) for parent in unknown.parents)


def learn(unknown: Unknown, role: Role) -> None:
    """Record what use shows an unknown to be. Evidence that it stays on the host outweighs any other."""
    if not unknown.role or (unknown.role == "shaped" and role != "shaped"):
        unknown.role = role
    if role == "host" and unknown.source == "input":
        (unknown.root or unknown).derived["#host"] = True
