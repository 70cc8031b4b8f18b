"""Optimizers whose model moves from under them, and edits of their state."""

from __future__ import annotations

from collections.abc import Iterator

from devlint.static.checks.placement import device_text, gpus_differ, on_accelerator, tensors_in
from devlint.static.checks.run import Run
from devlint.static.diagnostic import Diagnostic, FixHint, FixKind
from devlint.static.interpreter.conditions import FALSE, Condition
from devlint.static.interpreter.values import Value
from devlint.static.trace.events import LiveStateEdited, OptimizerUsed, Point, StepCountersMoved
from devlint.static.trace.evidence import is_initial
from devlint.static.trace.values import Tensor

_REPLACEMENTS = {
    "to_empty": "`to_empty` gives a meta model new parameters",
    "assign=True": "`assign=True` replaces the parameters with the loaded tensors",
    "FSDP": "FSDP replaces the parameters with sharded ones",
    "deepcopy": "the copy has parameters of its own",
}
_SNAPSHOT_HELP = "build new inner dicts, or use `devlint.cpu_state_dict(optimizer)`"


def check(run: Run) -> Iterator[Diagnostic | None]:
    used = run.events(OptimizerUsed)
    errors = [(event, _orphaned(run, event) or _stranded(run, event)) for event in used]
    yield from (found for _, found in errors)
    broken = {event.built for event, found in errors if found is not None}
    yield from (_fragile(run, event) for event in used if event.built not in broken)
    yield from (_edited(run, event) for event in run.events(LiveStateEdited))
    yield from (_counters(run, event) for event in run.events(StepCountersMoved))


def _apart(run: Run, point: Point, earlier: Value, later: Value) -> tuple[Tensor, Tensor] | None:
    reach = run.reach(point)
    for when, a in tensors_in(earlier):
        for also, b in tensors_in(later):
            if run.happens(reach, when, also, _differ(run, point, a, b)):
                return a, b
    return None


def _differ(run: Run, point: Point, a: Tensor, b: Tensor) -> Condition:
    if a.device.kind == "cpu" or is_initial(a.device):
        chosen_as_cpu = a.origin.how == "moved" and not a.origin.fixed and b.device.kind == "symbolic"
        return FALSE if chosen_as_cpu or a.device == b.device else on_accelerator(run, point, b.device)
    if b.device.kind == "cpu":
        return on_accelerator(run, point, a.device) if b.origin.fixed or a.device.kind != "symbolic" else FALSE
    return gpus_differ(run, a.device, b.device)


def _names(event: OptimizerUsed) -> tuple[str, str]:
    model, optimizer = event.names
    return f"`{model}`" if model else "the model", f"`{optimizer}`" if optimizer else "the optimizer"


def _hoist(event: OptimizerUsed, weights: Tensor) -> FixHint | None:
    site = weights.origin.site
    return FixHint(FixKind.MOVE_BEFORE, site, anchor=event.built) if site and site.path == event.built.path else None


def _orphaned(run: Run, event: OptimizerUsed) -> Diagnostic | None:
    for _, how in run.markers(event.point, event.replaced):
        model, optimizer = _names(event)
        return run.report(
            "DVL001",
            f"{optimizer} holds parameters that {model} no longer uses, so its steps change nothing",
            event.point,
            _REPLACEMENTS[how.what],
            [(event.built, "the optimizer takes the old parameters here")],
            f"build {optimizer} after this line",
            site=how.site,
            severity="error",
        )
    return None


def _stranded(run: Run, event: OptimizerUsed) -> Diagnostic | None:
    pair = _apart(run, event.point, event.state, event.weights)
    if pair is None:
        return None
    state, weights = pair
    old, new = device_text(state.device), device_text(weights.device)
    model, optimizer = _names(event)
    fails = (event.point.site if event.steps else None, "this step then fails")
    if state.origin.how == "moved":
        if not event.steps:
            return None
        code = "DVL005" if state.origin.fixed else "DVL004"
        message = f"the optimizer's state is moved to {old}, but its parameters stay on {new}"
        label = "`state_dict()` shares its inner dicts with the optimizer" if state.origin.fixed else "moves the state"
        remedy = _SNAPSHOT_HELP if state.origin.fixed else "move it back first: `devlint.move_optimizer(optimizer)`"
        return run.report(
            code, message, event.point, label, [fails], remedy, site=state.origin.site, cause=state.origin.site
        )
    how = state.origin.how
    callers = is_initial(state.device) and state.device.kind == "symbolic"  # It may have been there all along.
    if how == "chosen" and (not event.steps or callers or weights.origin.site in run.explained):
        return None
    if how == "loaded" and not event.steps and (weights.device.kind == "cpu" or not event.handed_on):
        return None  # Nothing shows that it will step.
    made = {"factory": f"{event.kind} makes its state when it is built,", "loaded": "optimizer state is loaded"}
    message = f"{made.get(how, 'the optimizer has state')} on {old}, then {model} moves to {new}"
    remedy = f"move {model} before building {optimizer}"
    if how == "chosen":
        remedy = (
            f"move {model} back before the next step, or call `devlint.move_optimizer({event.names[1] or 'optimizer'})`"
        )
    return run.report(
        "DVL001" if how == "factory" else "DVL004",
        message,
        event.point,
        "moves the parameters, but not the state",
        [(state.origin.site, f"state follows the parameters, which are on {old} here"), fails],
        remedy,
        site=weights.origin.site,
        severity="error",
        fix=None if how == "chosen" else _hoist(event, weights),
    )


def _sent_to_cpu(run: Run, event: OptimizerUsed) -> tuple[Tensor, Tensor] | None:
    """Code that calls `.cpu()` on a model from elsewhere expects it to have been on a GPU."""
    for when, built in tensors_in(event.at_build):
        for also, now in tensors_in(event.weights):
            sent = is_initial(built.device) and now.device.kind == "cpu" and now.origin.fixed
            if sent and run.happens(run.reach(event.point), when, also):
                return built, now
    return None


def _fragile(run: Run, event: OptimizerUsed) -> Diagnostic | None:
    pair = _apart(run, event.point, event.at_build, event.weights) or _sent_to_cpu(run, event)
    if pair is None or pair[1].origin.how != "moved" or pair[1].origin.site in run.explained:
        return None
    model, optimizer = _names(event)
    return run.report(
        "DVL001",
        f"{optimizer} is built before {model} moves to {device_text(pair[1].device)}: "
        "this works while it has no state, and breaks once state is loaded in between",
        event.point,
        "optimizer state would not move with it",
        [(event.built, f"built while the parameters are on {device_text(pair[0].device)}")],
        f"move {model} before building {optimizer}",
        site=pair[1].origin.site,
        fix=_hoist(event, pair[1]),
    )


def _edited(run: Run, event: LiveStateEdited) -> Diagnostic | None:
    """Library code cannot show the next step, which its caller makes."""
    to_cpu = any(tensor.device.kind == "cpu" and tensor.origin.fixed for _, tensor in tensors_in(event.tensor))
    if not event.point.entry.number or run.superseded(event.point) or not to_cpu:
        return None
    message = "this moves the running optimizer's state to cpu, so its next step on a GPU fails"
    label = "`state_dict()` shares its inner dicts with the optimizer"
    return run.report("DVL005", message, event.point, label, [], _SNAPSHOT_HELP)


def _counters(run: Run, event: StepCountersMoved) -> Diagnostic | None:
    reach = run.reach(event.point)
    for when, tensor in tensors_in(event.tensor):
        if run.happens(reach, when, on_accelerator(run, event.point, tensor.device)):
            return run.report(
                "DVL026",
                f"{event.kind}'s `step` counters are moved to {device_text(tensor.device)}, but belong on cpu",
                event.point,
                "each counter then forces a wait for the GPU at every step",
                [(event.optimizer, "neither fused nor capturable")],
                "skip the `step` key, or use `devlint.move_optimizer(optimizer)`",
                cause=event.point.site,
            )
    return None
