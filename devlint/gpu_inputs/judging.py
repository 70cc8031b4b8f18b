"""Which failures are the package's, and which results."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import dataloader

from devlint.gpu_inputs.lending import GPU, INTEGERS, WITHOUT_DEVICE, Loan
from devlint.gpu_inputs.reach import FEEDERS, is_a, reach
from devlint.gpu_inputs.territory import Territory
from devlint.launch import handlers
from devlint.live import calls, causes, frames
from devlint.live.findings import Event, Finding
from devlint.live.frames import Place, Site, Stop
from devlint.live.holdings import running
from devlint.live.origin import How, Origin
from devlint.live.patching import Patches
from devlint.simulator.core.tags import CPU, Tag, tag_of
from devlint.simulator.explain import report
from devlint.simulator.explain.failure import Failure

_LONGEST_CHECK = 4  # In calls into torch, such as those that ask for the other device and word the message.
_passes_device_on = functools.lru_cache(maxsize=1024)(calls.passes_device_on)


class Judge:
    def __init__(self, territory: Territory, on_finding: Callable[[Finding], None]) -> None:
        self._territory, self._on_finding = territory, on_finding
        self._told: set[Hashable] = set()
        # Held until the call ends, since a later line may show that an argument belongs on the CPU.
        self._pending: dict[Hashable, tuple[Finding, list[Tag]]] = {}
        self._for_cpu: list[Origin | None] = []
        self.stray: Origin | None = None  # Of the last CPU tensor whose device the package has asked for.
        self.calls_since_asked = 0

    def failed(self, failure: Failure, stack: list[Stop], loan: Loan) -> None:
        tensors = list(failure.suspects.values())
        tags = list(map(tag_of, tensors))
        own = [stop for stop in stack if self._territory.side_of(stop.frame) in ("package", "tests")]
        if not own or not self._territory.owns([own[0].site]) or any(map(self._is_not_the_packages, tags)):
            return
        if not failure.code and all(tag.device is GPU for tag in tags):
            return  # A gradient, for an input that no loan had reached when the forward pass ran.
        if failure.code == "DVL019" and loan.has_generator:
            return
        if failure.code == "DVL016" and tags and _belongs_on_cpu(failure, tags[0]):
            self._for_cpu.append(tags[0].origin)
            return
        strays = (self._deciding(tag.origin)[-1] for tag in tags if tag.origin and tag.device is not GPU)
        occasion = _occasion(own[0].site, *strays)
        if occasion in self._told or occasion in self._pending or _is_feeding(stack):
            return
        error = TypeError() if failure.message.startswith("NumPy") else RuntimeError()
        if not any(handlers.would_fall_back(error, stop) for stop in own if self._territory.owns([stop.site])):
            self._pending[occasion] = self._explain(failure, stack, tags, own[0].site), tags

    def _is_not_the_packages(self, tag: Tag) -> bool:
        """A tensor that is out of place, but that the test made where no loan could reach it, or that a loader gave."""
        origin = tag.origin
        if tag.device is GPU:
            return False
        return origin is None or origin.how is How.BATCHED or not self._territory.owns(origin.sites)

    def _left_on_cpu(self, tag: Tag) -> Origin | None:
        """Its origin, if the package made it without naming a device."""
        origin = tag.origin
        is_unplaced = origin is not None and tag.device is CPU and origin.how in (*WITHOUT_DEVICE, How.KEPT)
        return origin if origin and is_unplaced and self._territory.owns(origin.sites) else None

    def _deciding(self, origin: Origin) -> list[Site]:
        """The package's line that made a tensor, then each caller up to the one that gave it no device to pass on."""
        own = [site for site in origin.sites if self._territory.owns([site])]
        passing = sum(1 for _ in itertools.takewhile(_passes_device_on, own)) if origin.how is How.DEFAULT else 0
        return own[: passing + 1]

    def _explain(self, failure: Failure, stack: list[Stop], tags: list[Tag], fails_at: Site) -> Finding:
        with Patches() as patches:  # What is on the inputs' GPU is never the misplaced operand.
            patches.wrap(causes, "diagnose", lambda diagnose, scene: diagnose(scene._replace(wanted=GPU)))
            finding = report.build(failure, stack, passed_over=True)
        shown = [*finding.stack, *(event.place for offender in finding.offenders for event in offender.trail)]
        for origin in filter(None, map(self._left_on_cpu, tags)):
            *callees, caller = self._deciding(origin)
            if callees and finding.to_edit and finding.code != "DVL013" and (edit := Place.of(caller)) in shown:
                advice = f"the call of {callees[-1][0].co_name}() leaves its device to the default: pass it on"
                return replace(finding, code="DVL020", help=advice, to_edit=edit, root=repr(edit))
        if self._territory.sides.get((finding.to_edit or finding.stack[0]).filename) == "package":
            return finding
        own = Place.of(fails_at)  # The line to edit is never the test's, or another project's.
        callers = [*itertools.dropwhile(lambda place: place != own, finding.stack)]
        return replace(finding, stack=callers or [own], to_edit=finding.to_edit and own)

    def asked_where(self, tensor: Tensor) -> None:
        if origin := self._left_on_cpu(tag_of(tensor)):
            self.stray, self.calls_since_asked = origin, 0

    def refusal(self, error: BaseException) -> Finding | None:
        """If the package has raised this error itself, just after it found a tensor of its own on the CPU."""
        stack = frames.stack_of(error)
        is_own = isinstance(error, Exception) and bool(stack) and self._territory.side_of(stack[0].frame) == "package"
        if self.stray is None or self.calls_since_asked > _LONGEST_CHECK or not is_own:
            return None
        edit = Place.of(self._deciding(self.stray)[-1])
        message = f"a tensor is {self.stray.how.value}, and the package's own check of devices refuses it"
        first, *callers = (Place.of(stop.site) for stop in report.shown(stack))
        trail = [Event(f"{type(error).__name__} is raised", first), *(Event("  called from", at) for at in callers)]
        return Finding("DVL011", message, "put it on the inputs' device", trail=trail, stack=[edit], root=repr(edit))

    def returned(self, result: Any, site: Site) -> None:
        """For a call that had GPU inputs. A result that is sent to the CPU by name is meant to be there."""
        for item in reach([result]):
            is_result = item.is_handed and not item.movers and is_a(item.value, Tensor) and item.value.is_cpu
            origin = self._left_on_cpu(tag_of(item.value)) if is_result else None
            if origin and (occasion := ("result", _occasion(*(sites := self._deciding(origin))))) not in self._told:
                message = f"{site[0].co_name}() returns a tensor on the CPU for inputs on {GPU}"
                advice = 'make it on the inputs\' device, or say that the CPU is meant with device="cpu"'
                edit = Place.of(sites[-1])
                events = [Event(origin.how.value, Place.of(sites[0])), Event("returned", Place.of(site))]
                trail = [event for event in events if event.place != edit]
                finding = Finding("DVL031", message, advice, (), trail, "warning", stack=[edit], root=repr(edit))
                self._pending[occasion] = finding, []

    def call_ended(self) -> None:
        for occasion, (finding, tags) in self._pending.items():
            if not any(tag.origin is origin for tag in tags for origin in self._for_cpu):
                self._told.add(occasion)
                self._on_finding(finding)
        self._pending.clear()
        self._for_cpu.clear()


def _occasion(*sites: Site) -> Hashable:
    """Python takes the code of a function and of its copy in another file to be equal."""
    return tuple((code.co_filename, code, offset) for code, offset in sites)


def _belongs_on_cpu(failure: Failure, tag: Tag) -> bool:
    """Whether torch itself wants this argument there, as it does lengths, split points and what is to be pinned."""
    if tag.origin is None or tag.origin.how is not How.LENT or failure.message.startswith("NumPy"):
        return False
    return tag.origin.part == INTEGERS or failure.message.startswith(torch.Tensor.pin_memory.__name__)


def _is_feeding(stack: list[Stop]) -> bool:
    return bool(running(stack, (*FEEDERS, dataloader._BaseDataLoaderIter)))
