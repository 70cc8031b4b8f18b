"""Where each value of a file is, under which condition, and what put it there. An editor shows this."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from devlint.static import entries
from devlint.static.checks.placement import device_text, why
from devlint.static.checks.run import Run
from devlint.static.diagnostic import GpuDefault, Label, Site, Sources
from devlint.static.interpreter.conditions import FALSE, Condition, Logic, TooComplexError
from devlint.static.interpreter.heap import Unit, Unknown
from devlint.static.interpreter.machine import Machine, Program
from devlint.static.interpreter.values import Value
from devlint.static.models.domain import DEVICES
from devlint.static.models.pytorch import reveal
from devlint.static.trace import roles
from devlint.static.trace.evidence import is_tensor
from devlint.static.trace.values import CURRENT, Device, Tensor

UNKNOWN = "unknown"
_MAX_TESTS = 3  # A longer condition explains nothing.


class Test(NamedTuple):
    site: Site | None  # The expression that is tested. None asks whether the host has a GPU.
    holds: bool


class When(NamedTuple):
    """With no tests, the condition cannot be put simply."""

    tests: tuple[Test, ...]
    joined_by: Literal["and", "or"] = "and"


class Whereabout(NamedTuple):
    device: str
    when: When | None  # None for always.
    cause: Label | None


def whereabouts(path: str, sources: Sources, given: GpuDefault = "") -> dict[int, list[Whereabout]]:
    """By node, over all the times that it was evaluated."""
    module = sources.module(path)
    if module is None or not module.body:
        return {}
    program = Program(Unit(path, module, lazy=False), sources, DEVICES)
    visits: list[tuple[int, Condition, list[tuple[Condition, reveal.Sighting]]]] = []

    def observe(m: Machine, site: Site, value: Value) -> None:
        if site.path == path and (seen := list(reveal.sightings(m, value))):
            visits.append((site.node, m.guard, seen))

    program.observer = observe
    entries.run_file(program, given)
    logic = program.logic
    named: dict[Condition, Test] = {}
    for when, site in [(Run(path, program.events, logic).file.has_gpu, None), *program.tests.items()]:
        named.setdefault(when, Test(site, True))
        named.setdefault(logic.negate(when), Test(site, False))
    explain = functools.cache(functools.partial(_explain, logic, named, functools.cache(logic.facts_in)))

    # Only now, since a later line may show what an unknown was.
    found: dict[int, list[dict[str, Whereabout]]] = {}
    logic.renew_budget()
    with contextlib.suppress(TooComplexError):
        for node, guard, seen in visits:
            devices = _by_device(logic, guard, seen)
            if one := {name: Whereabout(name, explain(guard, when), cause) for name, when, cause in devices}:
                found.setdefault(node, []).append(one)
    logic.discard()
    return {node: list(_over_all(ones)) for node, ones in found.items()}


def _over_all(visits: list[dict[str, Whereabout]]) -> Iterator[Whereabout]:
    """A condition stands only if every call and every pass of a loop gave the same."""
    for device in dict.fromkeys(name for visit in visits for name in visit):
        first, *others = (visit[device] for visit in visits if device in visit)
        agree = len(others) + 1 == len(visits) and all(other.when == first.when for other in others)
        yield first if agree else first._replace(when=When(()))


def _by_device(
    logic: Logic, guard: Condition, seen: list[tuple[Condition, reveal.Sighting]]
) -> Iterator[tuple[str, Condition, Label | None]]:
    """Each device once, with the first of its causes. The CPU comes last, as it is mostly the fallback."""
    whens: dict[str, Condition] = {}
    causes: dict[str, Label] = {}
    for when, one in seen:
        if logic.overlap(guard, when) and (device := _device_of(one)):
            whens[device] = logic.either(whens.get(device, FALSE), when)
            site, message = why(one) if isinstance(one, Tensor) and device != UNKNOWN else (None, "")
            if site is not None and message:
                causes.setdefault(device, Label(site, message))
    return ((device, whens[device], causes.get(device)) for device in sorted(whens, key=lambda name: name == "cpu"))


def _device_of(seen: reveal.Sighting) -> str:
    """Empty for what is known to have none."""
    if isinstance(seen, Unknown):
        if seen.role is roles.DEVICE:
            return device_text(Device("symbolic", seen))
        if is_tensor(seen) and seen.source == "input":
            return "the input's device"
        may_have_one = seen.role in (None, roles.TENSOR, roles.SHAPED, roles.MODULE, roles.BATCH)
        return UNKNOWN if may_have_one and seen.source not in ("option", "rank", "data") else ""
    if isinstance(seen, Tensor) and seen.claim is not None and not is_tensor(seen.claim):
        # Whatever was sent to a device is there. Anything else may be no tensor at all.
        return device_text(seen.device) if seen.origin.how == "moved" else UNKNOWN
    return "cuda" if seen.device == Device("cuda", CURRENT) else device_text(seen.device)


def _explain(
    logic: Logic,
    named: dict[Condition, Test],
    facts_in: Callable[[Condition], frozenset[int]],
    guard: Condition,
    when: Condition,
) -> When | None:
    """Facts have no names, so a condition is put in terms of the tests that the program itself makes."""
    if not logic.overlap(guard, logic.negate(when)):
        return None
    bearing = facts_in(logic.given(when, guard))
    related = [one for one in named if not bearing.isdisjoint(facts_in(one))]
    for is_negated, wanted in ((False, when), (True, logic.negate(when))):
        target, reached, tests = logic.both(guard, wanted), guard, []
        implied = [one for one in related if not logic.overlap(target, logic.negate(one))]
        for one in sorted(implied, key=lambda one: logic.both(guard, one) != target):
            if logic.overlap(reached, logic.negate(one)):
                reached = logic.both(reached, one)
                tests.append(named[logic.negate(one) if is_negated else one])
        if reached == target and len(tests) <= _MAX_TESTS:
            return When(tuple(tests), "or" if is_negated else "and")
    return When(())
