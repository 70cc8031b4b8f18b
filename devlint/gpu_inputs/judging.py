"""Which failures are the package's, and which results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import dataloader

from devlint.gpu_inputs.lending import GPU, INTEGERS, WITHOUT_DEVICE, Loan
from devlint.gpu_inputs.reach import FEEDERS, is_a, reach
from devlint.gpu_inputs.territory import Territory
from devlint.launch import handlers
from devlint.live import frames
from devlint.live.findings import Event, Finding
from devlint.live.frames import Place, Site, Stop
from devlint.live.holdings import running
from devlint.live.origin import How, Origin
from devlint.simulator.core.tags import CPU, Tag, tag_of
from devlint.simulator.explain import report
from devlint.simulator.explain.failure import Failure

_LONGEST_CHECK = 4  # In calls into torch, such as those that ask for the other device and word the message.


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
        occasion = (own[0].site, *(tag.origin.sites[:1] for tag in tags if tag.origin and tag.device is not GPU))
        if occasion in self._told or occasion in self._pending or _is_feeding(stack):
            return
        error = TypeError() if failure.message.startswith("NumPy") else RuntimeError()
        if not any(handlers.would_fall_back(error, stop) for stop in own if self._territory.owns([stop.site])):
            finding = report.build(failure, stack, passed_over=True)
            if finding.to_edit and self._territory.sides.get(finding.to_edit.filename) != "package":
                finding = replace(finding, to_edit=finding.stack[0])
            self._pending[occasion] = finding, tags

    def _is_not_the_packages(self, tag: Tag) -> bool:
        """A tensor that is out of place, but that the test made where no loan could reach it, or that a loader gave."""
        origin = tag.origin
        if tag.device is GPU:
            return False
        return origin is None or origin.how is How.BATCHED or not self._territory.owns(origin.sites)

    def asked_where(self, tensor: Tensor) -> None:
        tag = tag_of(tensor)
        if tag.device is CPU and tag.origin and tag.origin.how in (*WITHOUT_DEVICE, How.KEPT):
            self.stray, self.calls_since_asked = tag.origin, 0

    def refusal(self, error: BaseException) -> Finding | None:
        """If the package has raised this error itself, just after it found a tensor of its own on the CPU."""
        stack = frames.stack_of(error)
        if self.stray is None or self.calls_since_asked > _LONGEST_CHECK or not self._territory.owns(self.stray.sites):
            return None
        if not stack or self._territory.side_of(stack[0].frame) != "package":
            return None
        made = Place.of(next(each for each in self.stray.sites if self._territory.owns([each])))
        message = f"a tensor is {self.stray.how.value}, and the package's own check of devices refuses it"
        calls = [Place.of(stop.site) for stop in report.shown(stack)]
        trail = [
            Event("  called from" if at else f"{type(error).__name__} is raised", place)
            for at, place in enumerate(calls)
        ]
        return Finding("DVL011", message, "put it on the inputs' device", trail=trail, stack=[made], root=repr(made))

    def returned(self, result: Any, site: Site) -> None:
        """For a call that had tensors on the GPU. A result that is sent to the CPU by name is meant to be there."""
        for origin in self._made_on_cpu(result):
            if (occasion := ("result", origin.sites[0])) not in self._told:
                made = next(each for each in origin.sites if self._territory.owns([each]))
                finding = Finding(
                    "DVL031",
                    f"{site[0].co_name}() returns a tensor on the CPU for inputs on {GPU}",
                    'make it on the inputs\' device, or say that the CPU is meant with device="cpu"',
                    trail=[Event("returned", Place.of(site))] if Place.of(site) != Place.of(made) else [],
                    severity="warning",
                    stack=[Place.of(made)],
                    root=repr(Place.of(made)),
                )
                self._pending[occasion] = finding, []

    def _made_on_cpu(self, result: Any) -> Iterator[Origin]:
        for item in reach([result]):
            if item.is_handed and not item.movers and is_a(item.value, Tensor):
                tag = tag_of(item.value)
                is_unplaced = tag.origin is not None and tag.origin.how in WITHOUT_DEVICE and item.value.is_cpu
                if tag.device is CPU and tag.origin and is_unplaced and self._territory.owns(tag.origin.sites):
                    yield tag.origin

    def call_ended(self) -> None:
        for occasion, (finding, tags) in self._pending.items():
            if not any(tag.origin is origin for tag in tags for origin in self._for_cpu):
                self._told.add(occasion)
                self._on_finding(finding)
        self._pending.clear()
        self._for_cpu.clear()


def _belongs_on_cpu(failure: Failure, tag: Tag) -> bool:
    """Whether torch itself wants this argument there, as it does lengths, split points and what is to be pinned."""
    if tag.origin is None or tag.origin.how is not How.LENT or failure.message.startswith("NumPy"):
        return False
    return tag.origin.part == INTEGERS or failure.message.startswith(torch.Tensor.pin_memory.__name__)


def _is_feeding(stack: list[Stop]) -> bool:
    return bool(running(stack, (*FEEDERS, dataloader._BaseDataLoaderIter)))
