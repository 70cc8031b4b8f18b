"""Parameters that an optimizer holds but its model no longer uses.

Holding a parameter that is in no model is no fault by itself: it may be a learned temperature, a master copy or an
offloaded one. It is an orphan only if the model has a trainable *heir* in its place that nothing updates, and one of
these shows the link between the two:
- the replacement was seen to happen;
- the heir has the same shape, and has the gradient that the orphan lacks;
- the optimizer holds a like-for-like copy of the whole model;
- it holds all of a named model but one part, and in that part's place the like of it, which is in no module.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.live.findings import Event, Finding, Offender
from devlint.live.frames import Place, user_place
from devlint.runtime.census import live_optimizers
from devlint.runtime.checks.subject import Subject
from devlint.runtime.objects import Model, Owned, held_by, is_sharded, join, named_modules, parameters

# At a plain step the gradients are in. On entry, at a load, or before a closure has run, they prove little.
Moment = Literal["step", "other"]

# A model cannot move to or from these without getting new parameters.
_REPLACING_DEVICES = frozenset({"meta", "lazy", "xla"})


class _Orphan(NamedTuple):
    tensor: Tensor
    heir: Owned
    place: Place | None = None


def check(subject: Subject, peers: Sequence[Optimizer], moment: Moment) -> Iterator[Finding]:
    """What one of the `peers` updates is no heir."""
    named = subject.named
    held = [tensor for tensor in held_by(subject.optimizer) if isinstance(tensor, nn.Parameter) and _trains(tensor)]
    updated = {id(tensor) for optimizer in (subject.optimizer, *peers) for tensor in held_by(optimizer)}
    if not named and all(id(tensor) in subject.owned and tensor.grad is not None for tensor in held):
        return
    models = named or [Model(root) for root in subject.census.roots()]
    owned = parameters(models)
    strangers = [tensor for tensor in held if id(tensor) not in owned]
    heirs = {key: each for key, each in owned.items() if key not in updated and _trains(each.tensor)}

    orphans = _seen_replaced(subject, models, strangers, heirs)
    if not orphans and named:
        orphans = _whole_copy(models, strangers, heirs)
    elif not orphans and all(tensor.grad is None for tensor in held):
        orphans = _copy_in_training(subject, models, held if moment == "step" else strangers, heirs)
    if not orphans and moment == "step":
        # Shapes say nothing about a model that has no link to this optimizer.
        fed = (heir for key, heir in heirs.items() if key in subject.owned and heir.tensor.grad is not None)
        orphans = _pair_by_shape([tensor for tensor in strangers if tensor.grad is None], fed)
    if not orphans and named and len(strangers) < len(held):
        orphans = _swapped_part(subject, strangers, list(heirs.values()))
    # FSDP swaps stand-ins in and out, and hands their gradients to the parameters that the optimizer holds.
    orphans = [each for each in orphans if each.heir.tensor.grad is not None or not is_sharded(each.tensor)]
    if orphans and not (named and len(orphans) == len(held)):
        # A new head with an optimizer of its own is in order, even if the guard was not told of it.
        updated = {id(tensor) for optimizer in live_optimizers() for tensor in held_by(optimizer)}
        orphans = [orphan for orphan in orphans if id(orphan.heir.tensor) not in updated]
    if orphans:
        yield _finding(subject, orphans)


def check_at_load(subject: Subject) -> Iterator[Finding]:
    """A part that was replaced earlier waits for the step, since `add_param_group` may be yet to come."""
    for finding in check(subject, subject.peers, "other") if subject.named else ():
        is_total = len(finding.offenders) == len(held_by(subject.optimizer))
        if is_total or any(event.place == user_place() for event in finding.trail):
            yield finding


def _trains(tensor: Tensor) -> bool:
    return tensor.requires_grad and not nn.parameter.is_lazy(tensor)


def _seen_replaced(
    subject: Subject, models: Sequence[Model], strangers: Sequence[Tensor], heirs: dict[int, Owned]
) -> list[_Orphan]:
    by_identity = {id(tensor): tensor for tensor in strangers}
    orphans = []
    for path, module in named_modules(models) if strangers else ():
        replacements = subject.history.replacements(module)
        current = {each.name: key for key, each in parameters([Model(module, path)]).items()} if replacements else {}
        for name, old in ((name, old) for name, earlier in replacements.items() for old in earlier):
            tensor, heir = by_identity.get(old.identity), heirs.get(current.get(join(path, name), 0))
            if tensor is not None and heir is not None and tensor.shape == old.shape:
                orphans.append(_Orphan(tensor, heir, old.place))
    return orphans


def _whole_copy(models: Sequence[Model], candidates: Sequence[Tensor], heirs: dict[int, Owned]) -> list[_Orphan]:
    for model in models if candidates else ():
        trainable = [each for each in parameters([model]).values() if _trains(each.tensor)]
        if trainable and all(id(each.tensor) in heirs for each in trainable):
            pairs = _pair_by_shape(candidates, trainable)
            if len(pairs) == len(trainable) and all(_same_kind(pair.tensor, pair.heir.tensor) for pair in pairs):
                return pairs
    return []


def _swapped_part(subject: Subject, strangers: Sequence[Tensor], heirs: Sequence[Owned]) -> list[_Orphan]:
    """A layer that was replaced before the guard started, perhaps by one of another size."""
    if len(strangers) != len(heirs):
        return []
    pairs = [_Orphan(tensor, heir) for tensor, heir in zip(strangers, heirs, strict=True)]
    alike = all(old.dim() == new.tensor.dim() and _same_kind(old, new.tensor) for old, new, _ in pairs)
    # Nothing computes with a parameter that was let go of, so a fresh gradient shows that it is in use.
    in_use = any(old.grad is not None and new.tensor.grad is not None for old, new, _ in pairs)
    # A lone vector is as likely a learned scale.
    if not alike or in_use or all(tensor.dim() < 2 for tensor in strangers):
        return []
    return [] if subject.census.models_holding([id(tensor) for tensor in strangers]) else pairs


def _copy_in_training(
    subject: Subject, models: Sequence[Model], idle: Sequence[Tensor], heirs: dict[int, Owned]
) -> list[_Orphan]:
    """With no model named, only its gradients single out the one that this idle optimizer was meant to train."""
    copies = subject.history.copies
    for model in models:
        # If the optimizer's own model lives on, a look-alike counts only if it is known to be a copy.
        if model.module in copies or not subject.models:
            pairs = _whole_copy([model], idle, heirs)
            if len(pairs) == len(idle) and any(pair.heir.tensor.grad is not None for pair in pairs):
                return [pair._replace(place=copies.get(model.module)) for pair in pairs]
    return []


def _same_kind(tensor: Tensor, heir: Tensor) -> bool:
    """False for the copies that are kept on purpose, in another precision or on the CPU."""
    if {tensor.device.type, heir.device.type} & _REPLACING_DEVICES or is_sharded(heir):
        return tensor.dtype == heir.dtype
    return tensor.dtype == heir.dtype and (tensor.device == heir.device or tensor.device.type != "cpu")


def _pair_by_shape(tensors: Sequence[Tensor], heirs: Iterable[Owned]) -> list[_Orphan]:
    waiting = defaultdict(list)
    for heir in heirs:
        waiting[tuple(heir.tensor.shape)].append(heir)
    return [_Orphan(tensor, same.pop(0)) for tensor in tensors if (same := waiting[tuple(tensor.shape)])]


def _finding(subject: Subject, orphans: list[_Orphan]) -> Finding:
    offenders = [
        Offender(
            heir.name,
            tensor.device,
            heir.tensor.device,
            problem=f"is a new tensor on {heir.tensor.device}; the optimizer holds the old one, on {tensor.device}",
        )
        for tensor, heir, _ in orphans
    ]
    return Finding(
        "DVL001",
        f"{subject.title} holds {{count}} {{parameter|parameters}} that the model no longer uses, "
        "so nothing trains {the one|those} that it does use",
        "build the optimizer after whatever replaces parameters: to_empty(), load_state_dict(assign=True), FSDP, "
        "a deep copy, a new layer, or a move to or from meta or XLA",
        offenders,
        [Event("replaced", place) for place in dict.fromkeys(orphan.place for orphan in orphans)],
    )
