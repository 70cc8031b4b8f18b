"""The layer that gives each storage on a GPU a block of that GPU's memory."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, cast

import torch
from torch import Tensor, UntypedStorage, nn

from devlint.knowledge import gpus
from devlint.live.frames import user_site
from devlint.live.origin import How
from devlint.live.usage import Role, Share, Usage
from devlint.simulator.core.layers import Layer, Step
from devlint.simulator.core.machine import machines, thread
from devlint.simulator.core.options import Options
from devlint.simulator.core.tags import TAG, Tag, storage_of, tag_of, tensors_in
from devlint.simulator.memory import exhaustion, in_place, temporaries
from devlint.simulator.memory.accounts import LEASE, Account, Lease
from devlint.simulator.memory.allocator import Allocator, Full
from devlint.simulator.memory.growth import Trend
from devlint.simulator.memory.temporaries import Scratch
from devlint.simulator.ops.operators import Kind, Operator, describe

_NO_LIMIT = 1 << 49
_NO_SCRATCH = Scratch()
_PLACED: dict[How, Role] = {
    How.MODULE_MOVED: "weights",
    How.LOADED: "loaded checkpoints",
    How.STATE_LOADED: "optimizer state",
}
_real_device = cast(Any, torch._C.StorageBase).device.__get__


def allocator_settings() -> str:
    return os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")


class Gpu(Account):
    """An account, and what it looked like from step to step."""

    def __init__(self, options: Options, physical: int) -> None:
        total = options.model.total_memory
        self.room = total - gpus.context(total).least if options.memory == "limited" else _NO_LIMIT
        super().__init__(Allocator(self.room, "expandable_segments:True" in allocator_settings().replace(" ", "")))
        self.physical = physical
        self.trend = Trend(self)
        self.resting: list[Share] = []
        self.workspaces: dict[tuple[bool, int], Lease] = {}  # By whether it is the backward pass's, and by stream.
        self.recurrences = 0  # The margins of the RNN calls since the last backward pass.
        self.at_failure: Usage | None = None  # If it has been found full since the last step.
        self.is_starting_afresh = False


class Memory(Layer):
    """It must come before any layer that stands in for kernels."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.gpus: dict[int, Gpu] = {}
        self.steps = 0
        self.stepping: torch.optim.Optimizer | None = None
        self.has_run_backward = False  # Since the last step.
        self.on_change: Callable[[], None] = lambda: None  # Called after each step, and when a GPU is found full.

    def gpu(self, index: int) -> Gpu:
        if index not in self.gpus:
            self.gpus.setdefault(index, Gpu(self.options, machines[-1].start_driver()[index]))
        return self.gpus[index]

    def execute(self, step: Step, proceed: Callable[[Step], Any]) -> Any:
        __tracebackhide__ = True
        operator, tag = describe(step.operator), step.tag
        if step.args and type(step.args[0]) is nn.Parameter:
            assign(step.args[:1], "weights")
        if operator is None or operator.kind is Kind.VIEW or tag is None or not tag.on_gpu:
            return proceed(step)
        assign((each for each in step.args[1:] if type(each) is nn.Parameter), "weights")
        donor = in_place.donor(operator, step.args)
        try:
            result = proceed(step)
        except RuntimeError as error:
            # It is too large for the host. If it is for the GPU too, that is the news.
            if asked := re.search(r"DefaultCPUAllocator.* allocate (\d+) bytes", f"{error} {error.__cause__}"):
                self.lease(tag, int(asked[1]), self._role(tag))
            raise
        if donor is not None and in_place.fits(result, step.args[0]):
            setattr(result.untyped_storage(), LEASE, vars(donor).pop(LEASE, None))
        self._account_for(operator, step, tag, result)
        return result

    def _account_for(self, operator: Operator, step: Step, tag: Tag, result: Any) -> None:
        """The leases that are only local are given back on return."""
        __tracebackhide__ = True
        name, role = operator.kernel_name, self._role(tag)
        rule = temporaries.SCRATCH.get(name)
        scratch = rule(*step.args) if rule and step.args[0] is not None and _is_dense(step.args[0]) else _NO_SCRATCH
        held = [self.lease(tag, size, role) for size in scratch.before if size]
        results = list(enumerate(tensors_in(result))) if operator.kind is not Kind.LISTS else []
        for position, tensor in reversed(results) if scratch.is_reversed else results:
            if (storage := storage_of(tensor)) is not None and position not in operator.rule.host_results:
                self._hold(storage, getattr(storage, TAG, tag), role, scratch.results.get(position))
        if scratch.passing:
            self.lease(tag, scratch.passing, role)
        held += [self.lease(tag, size, role) for size in scratch.after if size]
        gpu, activity = self.gpu(tag.device.index), thread.activity
        if activity.in_backward:
            self.has_run_backward, gpu.recurrences = True, 0
        if name in temporaries.PRODUCTS and (user := (activity.in_backward, _stream(tag))) not in gpu.workspaces:
            if size := temporaries.blas_workspace(self.options.model):
                gpu.workspaces[user] = self.lease(tag, size, "cuBLAS workspace")
        elif "convolution" in name:
            gpu.margin = max(gpu.margin, temporaries.convolution_margin(step.args, result))

    def count_recurrence(self, args: tuple[Any, ...]) -> None:
        tag = tag_of(args[0])
        if tag.on_gpu:
            gpu = self.gpu(tag.device.index)
            margin = gpu.recurrences + temporaries.recurrence_margin(args)
            gpu.margin, gpu.recurrences = (
                max(gpu.margin, margin),
                margin if torch.is_grad_enabled() else gpu.recurrences,
            )

    def tagged(self, storage: UntypedStorage, tag: Tag) -> None:
        __tracebackhide__ = True
        lease: Lease | None = getattr(storage, LEASE, None)
        if lease is not None and lease.account is not (tag.on_gpu and self.gpus.get(tag.device.index)):
            delattr(storage, LEASE)
        if tag.on_gpu and not hasattr(storage, LEASE):
            self._hold(storage, tag, self._role(tag, is_placed=tag.computed_at is None and not tag.doubt))

    def resized(self, storage: UntypedStorage, size: int) -> None:
        __tracebackhide__ = True
        tag, old = getattr(storage, TAG, None), getattr(storage, LEASE, None)
        if tag is not None and tag.on_gpu:
            role: Role = old.holder.role if old else "weights"  # FSDP refills what it has emptied.
            setattr(storage, LEASE, self.lease(tag, size, role) if size else None)

    def _hold(self, storage: UntypedStorage, tag: Tag, role: Role, size: int | None = None) -> None:
        """Give the storage a lease, unless it has one that is large enough."""
        __tracebackhide__ = True
        if not tag.on_gpu or _real_device(storage).type != "cpu":
            return
        size, lease = storage.nbytes() if size is None else size, getattr(storage, LEASE, None)
        if lease is None or lease.holder.block.requested < size:
            setattr(storage, LEASE, self.lease(tag, size, role) if size else None)

    def _role(self, tag: Tag, is_placed: bool = False) -> Role:
        activity = thread.activity
        if activity.in_backward:
            return "activations" if torch.is_grad_enabled() else "gradients"
        if self.stepping is not None and not torch.is_grad_enabled():  # A closure has gradients on.
            return "optimizer's temporaries"
        if tag.origin and (is_placed or (activity.call is not None and activity.call[2] is tag)):
            return "weights" if tag.origin.in_layer else _PLACED.get(tag.origin.how, "other tensors")
        return "other tensors" if tag.doubt else "activations"

    def lease(self, tag: Tag, size: int, role: Role) -> Lease:
        __tracebackhide__ = True
        index = tag.device.index
        gpu, site = self.gpu(index), user_site(sys._getframe())
        if gpu.is_starting_afresh:  # The last error was caught. What led up to it says nothing of what follows.
            gpu.is_starting_afresh = False
            gpu.forget_peaks()
        try:
            return gpu.lease(size, _stream(tag), role, site)
        except Full as full:
            wanted = Share(role, None, full.args[0])
        self.assign_state(self.stepping)
        gpu.at_failure = self._usage(gpu)._replace(has_recovered=False)
        self.stepping, gpu.is_starting_afresh = None, True
        self.on_change()
        # With no variable for the error, no cycle keeps the frames' tensors once it has been handled.
        raise exhaustion.error(gpu, index, self.options.model.total_memory, wanted, gpu.trend.growths) from None

    def assign_state(self, optimizer: torch.optim.Optimizer | None) -> None:
        if optimizer is not None:
            assign(tensors_in([group["params"] for group in optimizer.param_groups]), "weights")
            states = [list(state.values()) for state in optimizer.state.values() if isinstance(state, dict)]
            assign(tensors_in(states), "optimizer state")

    def end_step(self) -> None:
        self.steps += 1
        for gpu in list(self.gpus.values()):
            gpu.at_failure = None
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                gpu.trend.step()
            if self.steps & (self.steps - 1) == 0:  # Less and less often, as it takes time in proportion to a leak.
                gpu.resting = gpu.shares_now()
        self.on_change()

    def usage(self) -> list[Usage]:
        usages = [gpu.at_failure or self._usage(gpu) for gpu in list(self.gpus.values())]
        return [each for each in usages if each.allocated or each.failures]

    def _usage(self, gpu: Gpu) -> Usage:
        peaks = gpu.peak_allocated, gpu.peak_reserved, gpu.peak_needed
        shares, growths, failures = gpu.shares_at_peak(), gpu.trend.growths, gpu.allocator.failures
        return Usage(gpu.physical, *peaks, gpu.margin, shares, gpu.resting, self.steps, growths, failures)


def assign(tensors: Iterable[Tensor], role: Role) -> None:
    """Whatever else weights are, they are weights."""
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            lease = getattr(storage_of(tensor), LEASE, None)
            if lease is not None and lease.holder.role != "weights":
                lease.holder.role = role


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _stream(tag: Tag) -> int:
    return int(getattr(thread.activity.streams.get(tag.device.index), "stream_id", 0))
