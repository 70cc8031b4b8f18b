"""What the active guards know, and which checks each event calls for. It gives verdicts, and never raises or warns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from devlint.live.findings import Finding
from devlint.live.frames import called_by_user, user_place
from devlint.live.weak import WeakIdMap
from devlint.runtime import objects
from devlint.runtime.census import Census, is_replica
from devlint.runtime.checks import ddp, models, orphans, state, weights
from devlint.runtime.checks.subject import Subject
from devlint.runtime.history import History, Replacement, Seen, StateHistory, look
from devlint.runtime.objects import CPU, Model
from devlint.runtime.scope import Policy, Scope, Verdict

_SETTLING_STEPS = 4


@dataclass
class _Watch:
    """How an optimizer looked when it was last examined."""

    epoch: int = -1
    covered: bool = True
    layout: list[object] | None = None
    examinations: int = 0  # In this epoch.


class Session:
    def __init__(self) -> None:
        self.scopes: list[Scope] = []
        self.history = History()
        self.census = Census()
        self.unhooked: WeakIdMap[DistributedDataParallel, Finding] = WeakIdMap()
        self._watches: WeakIdMap[Optimizer, _Watch] = WeakIdMap()
        self._walked: WeakIdMap[nn.Module, None] = WeakIdMap()
        self._unused_file: list[dict[str, Tensor]] = []  # Samples of the latest, until a model is loaded.
        self._epoch = 0  # Advances when the scopes change, or a model that a step has walked.

    def set_scopes(self, scopes: list[Scope]) -> None:
        self.scopes = scopes
        self._epoch += 1

    def policy(self, target: nn.Module | Optimizer) -> Policy:
        return Policy.of(scope for scope in self.scopes if scope.covers(target))

    def report(self, findings: Iterable[Finding]) -> Verdict:
        """For findings that belong to no guarded object, such as those about a file."""
        return Policy.of(self.scopes).verdict(findings)

    def subject(self, optimizer: Optimizer, policy: Policy) -> Subject:
        return Subject(optimizer, policy.models(), policy.optimizers(), self.history, self.census)

    def enter(self, scope: Scope) -> Verdict:
        scope.take_stock()
        policy = Policy([scope, *Policy.of(s for s in self.scopes if s is not scope and _overlap(s, scope)).scopes])
        own = Policy([scope])
        findings = [each for each in self.survey(own, scope.optimizers()) if each.severity == "error"]
        for wrapper in ddp.wrappers_among(module for _, module in objects.named_modules(scope.models())):
            if wrapper not in self.unhooked and (finding := ddp.check_past(wrapper)):
                self.unhooked.set(wrapper, finding)
        return policy.verdict(findings)

    def survey(self, policy: Policy, optimizers: list[Optimizer]) -> Iterator[Finding]:
        """All that is wrong at a moment between steps, apart from buffers."""
        named = policy.models()
        if policy.device is not None:
            yield from models.check_device(named, policy.device, self.history)
        for optimizer in objects.working_optimizers(*optimizers):
            subject = self.subject(optimizer, policy)
            yield from state.check(subject, "between steps")
            if policy.device is not None:
                yield from models.check_held_device(subject, policy.device, named)
            if named or not policy.knows_intent:
                yield from orphans.check(subject, optimizers, "other")

    def is_unchanged(self, optimizer: Optimizer) -> bool:
        """The path of every sound step."""
        watch = self._watches.get(optimizer)
        if watch is None or watch.epoch != self._epoch:
            return False
        return not watch.covered or (watch.layout is not None and watch.layout == state.layout(optimizer))

    def step(self, optimizer: Optimizer, gradients_pending: bool, moment: state.Moment = "step") -> Verdict:
        watch = self._watches.get(optimizer) or self._watches.set(optimizer, _Watch())
        policy = self.policy(optimizer)
        count = watch.examinations = watch.examinations + 1 if watch.epoch == self._epoch else 1
        watch.epoch, watch.layout = self._epoch, None
        watch.covered = bool(policy.scopes) and isinstance(getattr(optimizer, "state", None), Mapping)
        if not watch.covered:
            return Verdict()
        subject = self.subject(optimizer, policy)
        findings = list(state.check(subject, moment))
        if not any(finding.severity == "error" for finding in findings):
            subject.past.stepped()
        if policy.device is not None:
            findings += models.check_held_device(subject, policy.device, subject.named)
        # Where the gradients come and go, as in a mixture of experts, the models are walked ever more rarely.
        if count <= _SETTLING_STEPS or count.bit_count() == 1:
            findings += self._walk(subject, policy, "other" if gradients_pending else "step")
        verdict = policy.verdict(findings)
        # Before a closure has run, or in the first steps, the gradients that give an orphan away may be yet to come.
        settled = count >= _SETTLING_STEPS or all(tensor.grad is not None for tensor in objects.held_by(optimizer))
        if verdict.error is not None:
            watch.epoch = -1
        elif settled and not state.has_nested_state(optimizer):
            watch.layout = state.layout(optimizer)
        return verdict

    def _walk(self, subject: Subject, policy: Policy, moment: orphans.Moment) -> Iterator[Finding]:
        named = subject.named
        if not named and (policy.knows_intent or not _holds_module_parameters(subject.optimizer)):
            return
        for _, module in objects.named_modules(subject.models):
            self._walked.set(module, None)
        if policy.device is not None:
            yield from models.check_device(named, policy.device, self.history)
        yield from orphans.check(subject, subject.peers, moment)
        yield from models.check_buffers(subject.models)

    def _changed(self, module: nn.Module) -> None:
        if module in self._walked:
            self._epoch += 1

    def _touch_state(self, optimizer: Optimizer) -> StateHistory:
        """The history of a state that is open to change, and so is examined anew at the next step."""
        if watch := self._watches.get(optimizer):
            watch.layout = None
        return self.history.state(optimizer)

    def converted(self, module: nn.Module, before: list[Seen]) -> None:
        """After `.to()` and its like."""
        self.census.add(module)
        changes = self.history.converted(before, look(module))
        for old, new in changes:
            self._changed(new.owner)
            if old.identity != new.identity:
                self._let_go(old.identity)
        if changes and ddp.in_use():
            for wrapper in ddp.wrappers_among(self.census.modules()):
                if wrapper not in self.unhooked and (finding := ddp.check_conversion(wrapper, changes)):
                    self.unhooked.set(wrapper, finding)

    def copied(self, module: nn.Module) -> None:
        self.census.add(module)
        self.history.copies.set(module, user_place())

    def registering(self, module: nn.Module, name: str, new: nn.Module | Tensor | None) -> None:
        """Before a parameter or a submodule is assigned."""
        if is_replica(module):
            return
        self.census.add(module)
        old = objects.member(module, name)
        if old is new:
            return
        self._changed(module)
        for scope in self.scopes:
            scope.note_part(module, name, old, new)
        if isinstance(old, nn.Module):
            replaced = {each.name: each.tensor for each in objects.parameters([Model(old, name)]).values()}
        else:
            replaced = {name: old} if isinstance(old, nn.Parameter) else {}
        place = user_place() if replaced else None
        for path, tensor in replaced.items():
            self.history.replaced(module, path, Replacement(id(tensor), objects.shape_of(tensor), place))
            self._let_go(id(tensor))

    def _let_go(self, identity: int | None) -> None:
        for scope in self.scopes:
            if identity in scope.held:
                scope.may_have_orphans = True

    def registering_buffer(self, module: nn.Module, name: str, new: Tensor | None) -> None:
        """Some models assign to a buffer in every forward pass, which matters only if its device changes."""
        if new is not None and module in self._walked:
            old = objects.member(module, name)
            if not isinstance(old, Tensor) or old.device != new.device:
                self._epoch += 1

    def training_forward(self, wrapper: DistributedDataParallel) -> Verdict:
        finding = self.unhooked.get(wrapper)
        return self.policy(wrapper).verdict([finding]) if finding else Verdict()

    def before_state_load(self, optimizer: Optimizer, saved: object) -> Verdict:
        policy = self.policy(optimizer)
        if not policy.scopes:
            return Verdict()
        subject = self.subject(optimizer, policy)
        findings = list(orphans.check_at_load(subject))
        if policy.device is not None:
            findings += models.check_held_device(subject, policy.device, [])
        if policy.device is None or not objects.is_at(CPU, policy.device):
            findings += state.check_load(subject, saved)
        if not policy.knows_intent:
            # The program may mean to stay on the CPU, or to move the state itself. A trainer library usually does.
            findings = [dataclasses.replace(each, severity="warning") for each in findings if called_by_user()]
        return policy.verdict(findings)

    def after_state_load(self, optimizer: Optimizer) -> None:
        past = self._touch_state(optimizer)
        past.stepped()
        past.loaded, past.loaded_by_library, past.fresh_load = user_place(), not called_by_user(), True
        past.watch(optimizer)

    def state_exposed(self, optimizer: Optimizer) -> None:
        past = self._touch_state(optimizer)
        past.exposed = past.exposed or user_place()
        past.watch(optimizer)

    def state_compiled(self, optimizer: Optimizer) -> None:
        self.history.state(optimizer).compiled = True

    def state_moved(self, optimizer: Optimizer, away: bool) -> None:
        past = self._touch_state(optimizer)
        past.stepped()
        past.moved = user_place() if away else None

    def file_loaded(self, loaded: object) -> None:
        self._unused_file = weights.sample_file(loaded) if called_by_user() else []

    def before_weights_load(self, module: nn.Module, saved: object, assign: bool) -> Verdict:
        if assign or not isinstance(saved, Mapping):
            return Verdict()
        return self.policy(module).verdict(weights.check_crossing(module, saved))

    def after_weights_load(self, module: nn.Module, saved: Any, result: Any) -> Verdict:
        """Looks only at what was loaded, since a large model may be loaded layer by layer."""
        self.census.add(module)
        file, self._unused_file = self._unused_file, []
        policy = self.policy(module)
        if not policy.scopes:
            return Verdict()
        findings = [
            *weights.check_dropped(module, saved, result.missing_keys, result.unexpected_keys),
            *weights.check_meta(module, saved),
            *weights.check_arrival(module, saved),
        ]
        if file and not findings and called_by_user() and weights.is_idle(module, saved):
            findings += weights.check_filtered(module, file)
        if policy.device is not None:
            findings += models.check_device(policy.parts_in(module), policy.device, self.history)
        for scope in policy.scopes:
            if scope.may_have_orphans:
                scope.may_have_orphans = False
                for optimizer in scope.optimizers():
                    findings += orphans.check_at_load(self.subject(optimizer, policy))
        return policy.verdict(findings)

    def weights_refused(self, module: nn.Module, saved: object, error: BaseException) -> Verdict:
        return self.policy(module).verdict(weights.explain_refusal(module, saved, error), error)


def _holds_module_parameters(optimizer: Optimizer) -> bool:
    """False for the throw-away optimizers of inner loops, which are not worth a search for their model."""
    return any(isinstance(tensor, nn.Parameter) for tensor in objects.held_by(optimizer))


def _overlap(outer: Scope, inner: Scope) -> bool:
    targets: list[nn.Module | Optimizer] = [*(model.module for model in inner.models()), *inner.optimizers()]
    return any(map(outer.covers, targets))
