"""What one guard covers and how it reacts, and how nested guards combine."""

from __future__ import annotations

import dataclasses
import fnmatch
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from devlint.knowledge import catalog
from devlint.knowledge.state_dicts import without_wrappers
from devlint.live import raised
from devlint.live.findings import Finding, Offender
from devlint.live.frames import Place, user_place
from devlint.live.weak import WeakIdMap
from devlint.runtime import objects
from devlint.runtime.errors import ArgumentError, DeviceMismatchError, DeviceTypeError, DeviceWarning
from devlint.runtime.objects import Model
from devlint.text import harmless_lines

OnMismatch = Literal["raise", "warn"]
WarningHandler = Callable[[DeviceWarning], None]


class Scope:
    """The validated arguments of `guard` or `audit`. It refers to the objects weakly."""

    def __init__(
        self, function: str, given: Sequence[object], device: object, on_mismatch: object, ignore: object
    ) -> None:
        if on_mismatch not in ("raise", "warn"):
            raise ArgumentError(f'{function}: on_mismatch must be "raise" or "warn", not {on_mismatch!r}')
        self.raises = on_mismatch == "raise"
        self.device = None if device is None else objects.as_device(device, function)
        self.codes, self.patterns = _read_ignore(function, ignore)
        self.everything = not given
        self.warned: set[str] = set()
        self.on_warning: WarningHandler | None = None
        self.wants: Callable[[Finding], bool] = lambda finding: True

        found = list({id(value): (key, value) for key, value in _flatten(function, given, "", ())}.values())
        if given and not found:
            raise TypeError(f"{function}: got no module or optimizer. With no arguments at all it covers every one")
        models = objects.labelled([(key, value) for key, value in found if isinstance(value, nn.Module)])
        self._models = [(weakref.ref(model.module), model.label) for model in models]
        self._optimizers = [weakref.ref(value) for _, value in found if not isinstance(value, nn.Module)]
        # The wrappers that Lightning and the like hand out may be gone before the optimizers inside them.
        self._optimizers += [weakref.ref(inner) for inner in self.optimizers()]
        # An inventory, so that the load of one layer need not walk the model or the optimizers.
        self._paths: WeakIdMap[nn.Module, str] = WeakIdMap()
        self.held: set[int] = set()  # The identities of the optimizers' parameters.
        self.may_have_orphans = False  # A model has let go of one of those.

    def take_stock(self) -> None:
        self._paths = WeakIdMap()
        self._add_parts(self.models())
        self.held = {id(parameter) for optimizer in self.optimizers() for parameter in objects.held_by(optimizer)}

    def note_part(self, parent: nn.Module, name: str, old: object, new: object) -> None:
        """Keep the inventory true as a submodule is assigned."""
        if (path := self._paths.get(parent)) is None:
            return
        path = objects.join(path, name)
        if isinstance(old, nn.Module):
            for inner_path, module in objects.named_modules([Model(old, path)]):
                if self._paths.get(module) == inner_path:  # Otherwise the model has it in another place too.
                    self._paths.discard(module)
        if isinstance(new, nn.Module):
            self._add_parts([Model(new, path)])

    def _add_parts(self, models: list[Model]) -> None:
        for path, module in objects.named_modules(models):
            if module not in self._paths:
                self._paths.set(module, path)

    def parts_in(self, target: nn.Module) -> list[Model]:
        """The modules of the guarded models that are in `target`, or are it."""
        return [Model(each, path) for each in objects.modules_in(target) if (path := self._paths.get(each)) is not None]

    def models(self) -> list[Model]:
        return [Model(module, label) for reference, label in self._models if (module := reference()) is not None]

    def optimizers(self) -> list[Optimizer]:
        given = (optimizer for reference in self._optimizers if (optimizer := reference()) is not None)
        return list({id(inner): inner for optimizer in given for inner in objects.with_inner(optimizer)}.values())

    def covers(self, target: nn.Module | Optimizer) -> bool:
        """A part of a guarded model is covered, and so is a wrapper around one."""
        if self.everything:
            return True
        if not isinstance(target, nn.Module):
            return any(optimizer is target for optimizer in self.optimizers())
        return bool(self.parts_in(target))

    def ignores(self, offender: Offender) -> bool:
        labels = [f"{label}." for _, label in self._models if label]
        names = {offender.name, *offender.aliases}
        names |= {name.removeprefix(label) for name in names for label in labels}
        names |= {without_wrappers(name) for name in names}
        return any(
            name == pattern or fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")
            for pattern in self.patterns
            for name in names
        )


class Policy(NamedTuple):
    """The scopes that cover one object. The first decides; what any of them ignores is ignored."""

    scopes: Sequence[Scope]

    @classmethod
    def of(cls, outermost_first: Iterable[Scope]) -> Policy:
        """A guard that names its objects knows more than one that does not, and an inner more than an outer."""
        return cls(sorted(outermost_first, key=lambda scope: not scope.everything)[::-1])

    @property
    def knows_intent(self) -> bool:
        return not self.scopes[0].everything

    @property
    def device(self) -> torch.device | None:
        return next((scope.device for scope in self.scopes if scope.device is not None), None)

    def models(self) -> list[Model]:
        return [model for scope in self.scopes for model in scope.models()]

    def optimizers(self) -> list[Optimizer]:
        return [optimizer for scope in self.scopes for optimizer in scope.optimizers()]

    def parts_in(self, target: nn.Module) -> list[Model]:
        return [part for scope in self.scopes for part in scope.parts_in(target)]

    def kept(self, findings: Iterable[Finding]) -> list[Finding]:
        kept = []
        for finding in findings:
            offenders = [each for each in finding.offenders if not any(scope.ignores(each) for scope in self.scopes)]
            is_wanted = all(finding.code not in scope.codes and scope.wants(finding) for scope in self.scopes)
            if (offenders or not finding.offenders) and is_wanted:
                kept.append(dataclasses.replace(finding, offenders=offenders))
        return kept

    def verdict(self, findings: Iterable[Finding], cause: BaseException | None = None) -> Verdict:
        """`cause` is the error of torch's that the findings explain. Where no scope covers, there are none."""
        if not self.scopes:
            return Verdict()
        chief, kept = self.scopes[0], self.kept(findings)
        errors = [finding for finding in kept if chief.raises and finding.severity == "error"]
        cautions = []
        for finding in kept:
            if finding not in errors and not any(finding.cause in scope.warned for scope in self.scopes):
                for scope in self.scopes:
                    scope.warned.add(finding.cause)
                cautions.append(DeviceWarning(finding.report, [finding]))
        error = _error(errors, cause) if errors else None
        return Verdict(cautions, error, user_place() if cautions else None, chief.on_warning)


class Verdict(NamedTuple):
    """What to tell the user. Telling is a step of its own, so that it is never taken for a fault in devlint."""

    cautions: Sequence[DeviceWarning] = ()
    error: DeviceMismatchError | None = None
    place: Place | None = None
    handler: WarningHandler | None = None

    def warn(self) -> None:
        for caution in self.cautions:
            if self.handler is not None:
                self.handler(caution)
            else:
                warnings.warn_explicit(caution, DeviceWarning, *(self.place or ("<unknown>", 0)))

    def deliver(self) -> None:
        __tracebackhide__ = True
        self.warn()
        if self.error is not None:
            raised.announce(self.error)
            raise self.error


def _error(findings: list[Finding], cause: BaseException | None) -> DeviceMismatchError:
    parts = [finding.report for finding in findings]
    if cause is not None:
        parts.append(harmless_lines(f"torch said: {cause}"))  # Programs and tests match on its words.
    kind = DeviceTypeError if isinstance(cause, TypeError) else DeviceMismatchError
    error = kind("\n\n".join(parts), findings)
    if cause is not None:
        error.__cause__ = cause
    return error


def _flatten(function: str, value: object, key: str, within: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, nn.Module) or objects.is_optimizer(value):
        yield key, value
    elif id(value) in within:
        raise TypeError(f"{function}: got a {type(value).__name__} that contains itself")
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _flatten(function, item, objects.join(key, str(name)), (*within, id(value)))
    elif isinstance(value, list | tuple | set | frozenset | ValuesView):
        for item in value:
            yield from _flatten(function, item, key, (*within, id(value)))
    else:
        where = f" under {key!r}" if key else ""
        raise TypeError(
            f"{function} takes modules and optimizers, or lists or dicts of them, "
            f"not {type(value).__name__}{where}{_hint(value)}"
        )


def _hint(value: object) -> str:
    if isinstance(value, str | torch.device):
        return ": give a device as device=..."
    if isinstance(value, Tensor | Iterator):
        return ": pass the model itself, not its parameters or its state dict"
    if isinstance(value, type):
        return f": pass an instance of {value.__name__}, not the class"
    if isinstance(getattr(value, "optimizer", None), Optimizer):
        return ": pass its optimizer"
    return ": as a decorator it needs parentheses, as in @devlint.guard()" if callable(value) else ""


def _read_ignore(function: str, ignore: object) -> tuple[frozenset[str], tuple[str, ...]]:
    """Split `ignore=` into rule codes and name patterns."""
    if ignore is None:
        ignore = ()
    entries = ignore if isinstance(ignore, Iterable) and not isinstance(ignore, str | bytes) else [ignore]
    codes, patterns = set(), []
    for entry in entries:
        if not isinstance(entry, str):
            raise TypeError(f"{function}: ignore takes rule codes and name patterns, not {type(entry).__name__}")
        if rule := catalog.find(entry):
            codes.add(rule.code)
        elif re.match(r"DVL\d", entry, re.IGNORECASE):
            raise ArgumentError(f"{function}: there is no rule {entry}; `devlint rule` lists them")
        else:
            patterns.append(entry)
    return frozenset(codes), tuple(patterns)
